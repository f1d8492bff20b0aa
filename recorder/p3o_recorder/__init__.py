"""The driving window, its controls and the replay viewer. Never imports torch."""
