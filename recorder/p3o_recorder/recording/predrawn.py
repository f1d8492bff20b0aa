"""Draws scripted laps ahead of the recorder, in other processes.

Drawing is most of a headless lap, and a scripted lap depends only on its seed. The recorder still
drives and stores each lap itself, so its episodes are the same as without this.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from p3o_datasets import FRAME_LIMIT
from p3o_recorder.recording.autopilots import ScriptedAutopilot
from p3o_teleop.envs.laps import Progress
from p3o_teleop.envs.target import Box2DEnv, Engine, Step, Target, TargetEnv, VariantTarget, play
from p3o_teleop.spec import Actions, Pixels
from p3o_teleop.utils.processes import spread, usable_cores
from p3o_teleop.variants import Variant

_LAPS_PER_PROCESS = 2
"""With fewer laps than this, starting a process costs more than it saves."""
_MAX_PROCESSES = 4
"""The recorder cannot store the frames of more."""


class _Lap(NamedTuple):
    seed: int
    actions: list[Actions]
    frames: list[Pixels]
    """The frame after each action."""


@contextmanager
def predrawn(target: Target, seeds: range, *, analog: bool) -> Iterator[Target]:
    """Give a target that has the frames ready if the scripted driver takes the seeds in order."""
    processes = min(usable_cores(), len(seeds) // _LAPS_PER_PROCESS, _MAX_PROCESSES)
    if processes < 2 or target.variant.environment:
        yield target
        return
    with closing(spread(partial(_draw_lap, target.variant, analog), seeds, processes)) as laps:
        yield _PredrawnTarget(target.variant, laps)


def _draw_lap(variant: Variant, analog: bool, seed: int) -> _Lap:
    env, autopilot, lap = Box2DEnv(variant), ScriptedAutopilot(analog=analog), _Lap(seed, [], [])
    env.reset(seed)
    autopilot.begin(seed)
    progress = Progress(env.track)
    for step in play(env, autopilot.act, FRAME_LIMIT):
        lap.actions.append(step.action)
        lap.frames.append(env.observe())
        progress.update(env.pose)
        if progress.finished:
            break
    return lap


@dataclass(frozen=True)
class _PredrawnTarget(VariantTarget):
    laps: Iterator[_Lap]

    def make_env(self, engine: Engine = "gymnasium", *, timed: bool = True) -> TargetEnv:
        return _PredrawnEnv(self.variant, self.laps)


class _PredrawnEnv(Box2DEnv):
    """Draws an episode itself from the first action that differs from the prepared lap's."""

    def __init__(self, variant: Variant, laps: Iterator[_Lap]) -> None:
        super().__init__(variant)
        self._laps = laps
        self._lap: _Lap | None = None

    def _advance(self, action: Actions) -> Step:
        if self.frame == 1:
            self._lap = next(self._laps, None)
        if (lap := self._lap) and not (
            lap.seed == self.seed == self.look_seed
            and np.array_equal(lap.actions[self.frame - 1 : self.frame], [action])
        ):
            self._lap = None
        return super()._advance(action)

    def _draw(self) -> Pixels:
        return self._lap.frames[self.frame - 1] if self._lap else super()._draw()
