"""Keyboards, pads, wheels and pedals."""
