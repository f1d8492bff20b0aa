"""The fast simulator: CarRacing's tracks, physics and pixels in numba, many cars at once."""
