"""How many threads torch computes on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from p3o_teleop.utils.processes import training_threads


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
