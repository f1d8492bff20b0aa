"""Zarr stores of driven episodes."""
