"""Warps that make one lap's frames look like those of other tracks."""

import math
from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from p3o_teleop.spec import SIZE
from p3o_trainer.nets.road import pixel_centres, project, sample

PIXELS = pixel_centres(SIZE, SIZE)


def random_transforms() -> list[Tensor]:
    """Return each quarter turn and mirror image, then some at random angles, zooms and shifts."""
    exact = [(turn * math.pi / 2, sign, 1, 0, 0) for turn, sign in product(range(4), (1, -1))]
    rough = [
        (math.tau * turn, (-1) ** number, math.exp(0.5 * zoom - 0.15), 0.6 * x - 0.3, 0.6 * y - 0.3)
        for number, (turn, zoom, x, y) in enumerate(torch.rand(24, 4).tolist())
    ]
    transforms = []
    for turn, sign, zoom, x, y in exact + rough:
        cos, sin = zoom * math.cos(turn), zoom * math.sin(turn)
        transforms.append(torch.tensor([[sign * cos, -sin, x], [sign * sin, cos, y], [0, 0, 1]]))
    return transforms


def random_fold() -> Callable[[Tensor], Tensor]:
    """Return a map of the ground that reflects what lies beyond a line beside the car."""
    turn, distance, side = torch.rand(3).tolist()
    angle = 0.8 * turn - 0.15
    normal = torch.tensor([math.copysign(math.cos(angle), side - 0.5), math.sin(angle)])
    limit = 9 + 13 * distance
    return lambda points: points - 2 * (points @ normal - limit).relu()[..., None] * normal


def transformed(frames: Tensor, transform: Tensor) -> Tensor:
    return resampled(frames, project(transform, PIXELS))


def resampled(frames: Tensor, pixels: Tensor) -> Tensor:
    """Return float frames whose pixels are read from the given places."""
    planes = sample(frames.permute(0, 3, 1, 2).flatten(0, 1), pixels)
    return planes.view(-1, 3, SIZE, SIZE).permute(0, 2, 3, 1).contiguous()
