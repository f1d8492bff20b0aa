"""Tracks how far a run has come, and keeps it within its frames and seconds."""

import math

from msgspec import Struct, field
from msgspec.structs import replace

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import EPISODE_FRAMES
from p3o_trainer.algos.stage import Stage
from p3o_trainer.config import RunConfig
from p3o_trainer.methods import Method

_PROBE_FRAMES = 500
"""Reserved for the frames that a stage simulates when it starts."""
_CLOSING_SECONDS = 1.0
_TRACKS_PER_SECOND = 0.8
EXTERNAL_SECONDS = 600
"""The default budget in a user's own environment, which may take only 130 steps a second."""
_EXTERNAL_TRACKS, _SECONDS_PER_TRACK = 8, 40


class Spent(Struct):
    seconds: float = 0.0
    frames: int = 0


class TrainState(Struct):
    """The counters that a checkpoint stores."""

    spent: Spent = field(default_factory=Spent)
    snapshots: int = field(default=0, name="lessons")
    """Number of the run's dataset snapshots that training has taken up."""
    stage: int = -1
    """Index of the current stage. At -1, the untrained agent is yet to be scored."""
    spent_before_stage: Spent = field(default_factory=Spent)
    seconds_renewed_at: float = 0.0
    """The budget of seconds counts from here. New data renews it for a finished run."""
    frames_renewed_at: int = 0
    """The budget of frames counts from here. It is renewed only if the policy is discarded."""
    updates: int = 0
    updates_scored: int = 0
    """The value of `updates` when this stage was last scored."""
    scores: int = 0
    last_gain: int = 0
    """The value of `scores` when this stage last improved."""
    fit: float | None = None
    """In an offline run, how well the kept policy fits held-out frames, if it fits them well."""
    problem: str | None = None
    """In an offline run, the likely cause of the latest poor fit."""
    laps_finished: float = 0.0
    """For a method that only imitates, the share of laps that the kept policy finishes."""
    is_restored: bool = False
    """Whether the user chose the kept policy from an earlier round. It then never fails."""
    best_scores: list[float] = []
    """The best policy's score on each selection track."""
    standard_reward: bool = True
    """Whether scores are on CarRacing's scale. A user's own environment may have another."""
    format: int = 1
    """The format of the run that wrote these counters."""

    def enter(self, stage: int) -> None:
        self.stage, self.spent_before_stage = stage, replace(self.spent)
        self.updates = self.updates_scored = self.scores = self.last_gain = 0


class Budget:
    """Always reserves enough frames and seconds to score the last policy."""

    def __init__(
        self, config: RunConfig, method: Method, repeat: int, *, external: bool = False
    ) -> None:
        """`external` is whether the target is a user's own environment."""
        self.frames, self.seconds = config.frames or math.inf, config.seconds or math.inf
        self._method, self._repeat = method, repeat
        # Scoring then takes about a fifth of a small budget, and is more precise with a large one.
        by_frames, by_seconds = math.sqrt(self.frames) / 50, _TRACKS_PER_SECOND * self.seconds
        self.tracks = max(round(min(by_frames, by_seconds, method.selection_tracks)), 1)
        self.scores = not config.offline or method.scores_in_source
        """Whether policies are scored. An offline run never steps the target."""
        self._is_slow = external and not (config.offline or method.scores_in_source)
        if self._is_slow:
            self.seconds = config.seconds or (math.inf if config.frames else EXTERNAL_SECONDS)
            affordable = max(self.seconds / _SECONDS_PER_TRACK, 1)
            self.tracks = int(min(self.tracks, _EXTERNAL_TRACKS, affordable))
        self.scoring_seconds = self.update_seconds = 0.0
        """How long each has recently taken."""

    def require_room(self, demonstration_frames: int) -> None:
        if demonstration_frames + 2 * self._reserved_frames > self.frames:
            raise BadInputError(
                f"{self.frames:,} frames are too few: the demonstrations have "
                f"{demonstration_frames:,}, and scoring takes {2 * self._reserved_frames:,}; "
                "raise --frames"
            )

    def progress(self, stage: Stage, state: TrainState, best_score: float | None = None) -> float:
        """Return the share of a stage that is over, by its nearest limit. At 1 the stage ends.

        Patience is one of the limits, so the learning rate falls while scores stop improving.
        """
        spent, before = state.spent, state.spent_before_stage
        next_update = stage.decisions_per_update * self._repeat * stage.drives_in_target
        last_frame = state.frames_renewed_at + self.frames - self._reserved_frames - next_update
        last_second = state.seconds_renewed_at + self.seconds - self._reserved_seconds
        if spent.frames > last_frame or spent.seconds > last_second:
            return 1.0
        patience = stage.patience or math.inf
        if best_score is not None and best_score < stage.patience_from:
            patience = math.inf
        return max(
            state.updates / max(stage.updates, 1),
            (state.scores - state.last_gain) / max(patience, state.scores / 2),
            (spent.frames - before.frames) / (last_frame + next_update + 1 - before.frames),
            (spent.seconds - before.seconds) / (last_second + 1e-9 - before.seconds),
        )

    def is_score_due(self, stage: Stage, updates: int) -> bool:
        if stage.score_every is None or not self.scores:
            return False
        every = stage.score_every * self.tracks // self._method.selection_tracks
        if (
            self._is_slow and stage.drives_in_target
        ):  # Scoring gets at most a quarter of the frames.
            every = 3 * self.tracks * EPISODE_FRAMES // (stage.decisions_per_update * self._repeat)
        return updates % max(every, 1) == 0

    @property
    def _reserved_frames(self) -> int:
        return (self.tracks * EPISODE_FRAMES + _PROBE_FRAMES) * self.scores

    @property
    def _reserved_seconds(self) -> float:
        return 1.5 * (self.scoring_seconds + self.update_seconds) + _CLOSING_SECONDS
