"""Loads policies and scores them."""
