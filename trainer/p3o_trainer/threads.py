"""Sets how many threads torch computes on, and lets it reuse its memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from p3o_teleop.utils.processes import training_threads

# glibc returns large blocks to the system as soon as they are freed, so every batch of images
# would fault its pages in again. Freeing one larger block raises that threshold (see mallopt(3)).
np.empty(30 * 2**20, np.uint8)


def use_threads(count: int | None = None) -> None:
    """Set the count for the rest of a worker process. The default suits training."""
    torch.set_num_threads(count or training_threads())


@contextmanager
def at_most_threads(count: int | None = None) -> Iterator[None]:
    """Limit the count temporarily, in a process that may be the user's."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, count or training_threads()))
    try:
        yield
    finally:
        torch.set_num_threads(before)
