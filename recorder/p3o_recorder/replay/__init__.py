"""`p3o replay`. What it does is here, and what it looks like is in `views`."""
