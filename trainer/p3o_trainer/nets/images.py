"""Converts 96×96 frames to a network's input."""

import numpy as np
import torch
from torch import Tensor

from p3o_teleop.spec import SCENE_HEIGHT, SCORE_WIDTH, SIZE, Pixels
from p3o_teleop.utils.jit import kernel
from p3o_trainer.config import PolicyConfig


def to_images(frames: Pixels | Tensor, config: PolicyConfig) -> Tensor:
    """Convert frames of shape (N, 96, 96, 3) to uint8 images of shape (N, size, size, 3).

    An array is converted faster, but only a tensor can be exported to ONNX.
    """
    size = config.size
    if size == SIZE:
        images = to_tensor(frames)
    elif isinstance(frames, Tensor):
        images = (frames.float().view(-1, size, 2, size, 2, 3).mean((2, 4)) + 0.5).byte()
    else:
        images = torch.empty(len(frames), size, size, 3, dtype=torch.uint8)
        row_pairs = np.require(frames, requirements=["C", "W"]).reshape(-1, 2, 3 * SIZE)
        _halve(row_pairs, images.numpy())
    if not config.sees_score:
        images[:, scene_rows(size) :, : int(size * SCORE_WIDTH)] = 0
    return images


def to_tensor(frames: Pixels | Tensor) -> Tensor:
    """Return a copy of the frames."""
    return frames.clone() if isinstance(frames, Tensor) else torch.from_numpy(frames.copy())


def stack_onto(earlier: Tensor | None, images: Tensor, first: Tensor, depth: int) -> Tensor:
    """Return each car's last `depth` images. An episode's `first` image fills its stack."""
    if depth == 1:
        return images
    filled = images.repeat(1, 1, 1, depth)
    if earlier is None:
        return filled
    return torch.where(first[:, None, None, None], filled, torch.cat([earlier[..., 3:], images], 3))


def scene_rows(size: int) -> int:
    return int(size * SCENE_HEIGHT)


def gauge_count(size: int) -> int:
    return (size - scene_rows(size)) * size * 3


def gauges_of(floats: Tensor) -> Tensor:
    """Return the dashboard's pixels as one row for each image, with black as 0."""
    return floats[:, scene_rows(floats.shape[1]) :, :, :3].flatten(1) + 1


def as_float(images: Tensor) -> Tensor:
    """Return a float32 copy. torch converts bytes three times as fast by way of int16."""
    return images.short().float() if images.dtype == torch.uint8 else images.clone()


def to_floats(images: Tensor) -> Tensor:
    """Scale levels of 0 to 255 to the range -1 to 1."""
    return as_float(images).mul_(2 / 255).sub_(1)


def to_levels(floats: Tensor) -> Tensor:
    return ((floats + 1) * 127.5).round().clamp(0, 255).byte()


@kernel
def _halve(row_pairs: Pixels, images: Pixels) -> None:
    rows = images.reshape(len(row_pairs), 3 * SIZE // 2)
    means = np.empty(3 * SIZE, np.uint8)
    for y in range(len(rows)):
        upper, lower, row = row_pairs[y, 0], row_pairs[y, 1], rows[y]
        for i in range(3 * SIZE - 3):  # every 2×2 window, since that loop vectorises
            means[i] = np.uint16(upper[i] + upper[i + 3] + lower[i] + lower[i + 3] + 2) >> 2
        for x in range(SIZE // 2):
            for channel in range(3):
                row[3 * x + channel] = means[6 * x + channel]
