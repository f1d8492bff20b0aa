"""Look seeds, which stay apart from the track's generator so that a look never changes a track."""

from typing import Any

_LOOK_SEEDS = 2**63


def look_seed_for(seed: int | None, options: dict[str, Any] | None, last: int) -> int:
    """The one in `options`, or else the reset's seed, or else one that follows from the last."""
    following = last + 0x9E3779B97F4A7C15 if seed is None else seed
    return int((options or {}).get("look_seed", following)) % _LOOK_SEEDS
