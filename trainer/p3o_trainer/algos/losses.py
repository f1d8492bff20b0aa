"""The losses and estimates, as functions of tensors."""

import torch
from torch import Tensor


def advantages_of(
    rewards: Tensor, values: Tensor, ended: Tensor, discount: float, smoothing: float
) -> Tensor:
    """Generalised advantage estimates. `values` has one row more: the value after the last step."""
    carried = discount * ~ended
    errors = rewards + carried * values[1:] - values[:-1]
    advantages = errors.clone()
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += smoothing * carried[step] * advantages[step + 1]
    return advantages


def clipped_policy_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def sliced_wasserstein(points: Tensor, others: Tensor, slices: int = 4) -> Tensor:
    """The earth mover's distance between two equally large sets, along random directions."""
    directions = torch.randn(slices, points.shape[1], device=points.device)
    directions /= directions.norm(dim=1, keepdim=True)
    ours, theirs = (directions @ points.T).sort().values, (directions @ others.T).sort().values
    return (ours - theirs).abs().mean()
