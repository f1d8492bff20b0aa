"""Where torch computes."""

import torch

from p3o_teleop.cores import usable_cores

MOST_THREADS = 8
"""The networks are too small to keep more busy."""


def use_cores(cores: int | None = None) -> None:
    """`None` means the cores that this process may use."""
    torch.set_num_threads(min(cores or usable_cores(), MOST_THREADS))
