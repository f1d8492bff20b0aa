"""Keeps a run within its frames and seconds, with enough in hand to score its last policy."""

import math

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import EPISODE_FRAMES
from p3o_trainer.algos.stage import Stage
from p3o_trainer.config import RunConfig
from p3o_trainer.methods import Method
from p3o_trainer.runner.checkpoint import TrainState

_PROBE_FRAMES = 500
"""In hand for a stage's first look at the target."""
_CLOSING_SECONDS = 1.0


class Budget:
    def __init__(self, config: RunConfig, method: Method, repeat: int) -> None:
        self.frames, self.seconds = config.frames or math.inf, config.seconds or math.inf
        self._method, self._repeat = method, repeat
        # Scores then take about a fifth of a small budget, and grow surer with a larger one.
        self.tracks = max(round(min(math.sqrt(self.frames) / 50, method.selection_tracks)), 1)
        self.scoring_seconds = self.update_seconds = 0.0
        """The longest that each has lately taken."""

    def require_room(self, demonstration_frames: int) -> None:
        if demonstration_frames + 2 * self._frames_in_hand > self.frames:
            raise BadInputError(
                f"{self.frames:,} frames are too few: the demonstrations have "
                f"{demonstration_frames:,}, and scoring takes {2 * self._frames_in_hand:,}; "
                "raise --frames"
            )

    def progress(self, stage: Stage, state: TrainState) -> float:
        """How much of a stage is over, by whichever of its limits is nearest. 1 ends it.

        Patience is one of them, so the learning rate falls while scores stop gaining.
        """
        spent, before = state.spent, state.spent_before_stage
        next_update = stage.decisions_per_update * self._repeat * stage.drives_in_target
        last_frame = self.frames - self._frames_in_hand - next_update
        last_second = state.seconds_renewed_at + self.seconds - self._seconds_in_hand
        if spent.frames > last_frame or spent.seconds > last_second:
            return 1.0
        return max(
            state.updates / max(stage.updates, 1),
            (state.scores - state.last_gain) / max(stage.patience or math.inf, state.scores / 2),
            (spent.frames - before.frames) / (last_frame + next_update + 1 - before.frames),
            (spent.seconds - before.seconds) / (last_second + 1e-9 - before.seconds),
        )

    def is_score_due(self, stage: Stage, updates: int) -> bool:
        if stage.score_every is None:
            return False
        every = stage.score_every * self.tracks // self._method.selection_tracks
        return updates % max(every, 1) == 0

    @property
    def _frames_in_hand(self) -> int:
        return self.tracks * EPISODE_FRAMES + _PROBE_FRAMES

    @property
    def _seconds_in_hand(self) -> float:
        return 1.5 * (self.scoring_seconds + self.update_seconds) + _CLOSING_SECONDS
