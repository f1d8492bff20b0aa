"""The store: its format, and how episodes and labels are written, read and checked."""
