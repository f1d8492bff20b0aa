"""How much of the machine this process may use."""

import os
import sys

_MOST_THREADS = 4
"""The networks are too small to keep more busy."""


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def training_threads() -> int:
    """One core is left free, since torch's threads wait for each other at every small operation.

    On two cores a second thread gains a third, and loses two thirds if anything else is running.
    """
    return max(min(usable_cores() - 1, _MOST_THREADS), 1)
