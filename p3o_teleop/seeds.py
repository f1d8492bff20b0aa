"""Track seeds by purpose. The ranges are disjoint, so nothing learns from a test track."""

TEST = range(1_000)
SELECTION = range(10_000, 11_000)
TRAINING = range(20_000, 1_000_000)
DRIVING = range(1_000_000, 2**31)
