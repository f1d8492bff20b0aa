"""Draws a `Review`. Nothing here changes it."""
