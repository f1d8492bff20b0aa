"""`p3o bench`: our speed and our peers', in one run on the same cores."""
