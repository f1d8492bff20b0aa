"""The window, its application loop and the widgets that screens share."""
