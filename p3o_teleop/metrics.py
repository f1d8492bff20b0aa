"""A point on a run's learning curve: a line of `metrics.jsonl`, and what watchers are sent."""

from msgspec import Struct


class Metric(Struct, frozen=True, kw_only=True, omit_defaults=True):
    index: int
    """Counts from 0 without gaps, so a watcher can ask for what it has missed."""
    stage: str
    """For people to read: "source", "step 1", "step 2", "pre-train"."""
    seconds: float
    target_frames: int
    decisions_per_second: float = 0.0
    loss: float | None = None
    score: float | None = None
    """Mean unshaped score on the fast engine's selection tracks, where this point measured it."""
    ci95: float | None = None
    """Half the width of the score's 95% interval."""
    best: float | None = None
    """The score of the policy that the run keeps."""
    worst_tracks: tuple[int, ...] = ()
    """Seeds of the training tracks where the agent lately did worst, worst first."""
