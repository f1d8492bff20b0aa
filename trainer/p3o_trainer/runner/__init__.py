"""Runs a method's stages, with its budget, checkpoints and logs."""
