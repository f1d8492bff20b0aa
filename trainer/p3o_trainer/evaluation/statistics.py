"""Scores with their uncertainty."""

import math
from collections.abc import Iterable

import numpy as np
from msgspec import Struct


class Scores(Struct, frozen=True):
    mean: float
    std: float | None
    """The sample standard deviation, or None for a single score."""
    ci95: float | None
    """Half the width of Student's 95% interval for the mean, or None for a single score."""
    scores: tuple[float, ...]


def summarise(scores: Iterable[float]) -> Scores:
    values = np.fromiter(scores, float)
    if len(values) == 1:
        return Scores(float(values[0]), None, None, tuple(values.tolist()))
    std = float(values.std(ddof=1))
    ci95 = student_t(len(values) - 1) * std / math.sqrt(len(values))
    return Scores(float(values.mean()), std, ci95, tuple(values.tolist()))


def student_t(freedom: int) -> float:
    """Return the t beyond which 5% of the distribution lies, counting both tails."""
    # With t = sqrt(freedom) tan(angle), the density is a power of cos(angle).
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
