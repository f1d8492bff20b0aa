"""The Replay screen, which plays, labels and trims stored episodes."""
