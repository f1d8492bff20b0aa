"""The agent and the unprompted source on one track, a frame at a time."""

import random
from pathlib import Path

import numpy as np

from p3o_datasets import Episode, open_store
from p3o_teleop.protocol.messages import Preview, Sight
from p3o_teleop.sim.batch import Simulator
from p3o_teleop.spec import (
    EPISODE_FRAMES,
    FPS,
    TRAINING_SEEDS,
    Pose,
)
from p3o_trainer import load_policy
from p3o_trainer.runs import Run
from p3o_trainer.service.orders import Show
from p3o_trainer.service.reports import stamp
from p3o_trainer.service.sight import sight_of

AGENT, SOURCE = range(2)
LOST_FRAMES = 2 * FPS
"""An agent that finds no new tile for this long starts again, rather than show an empty field."""


class Race:
    """Every other track is the latest lap's, and a new lap's track comes at once."""

    def __init__(self, run: str) -> None:
        self.run, self._files = run, Run.open(Path(run))
        self._simulator = Simulator(self._files.variant, 2)
        self._policies = [load_policy(self._files.source) for _ in (AGENT, SOURCE)]
        self._weights = ""
        self._lap: Episode | None = None
        self._on_lap = self._over = False
        self._frame = self._barren = 0
        self._start()

    def advance(self, show: Show) -> Preview:
        if show.lap != (self._lap.id if self._lap else ""):
            self._lap, self._on_lap = open_store(show.store)[show.lap] if show.lap else None, False
            self._start()
        elif self._over:
            self._start()
        if self._frame % (FPS // 2) == 0:
            self._take_weights(self._files.latest if show.latest else self._files.best)

        simulator, frames = self._simulator, self._simulator.observe()
        decides = self._policies[AGENT].decides
        actions = [policy(frame) for policy, frame in zip(self._policies, frames, strict=True)]
        agent, source = simulator.pose(AGENT), simulator.pose(SOURCE)
        sight = sight_of(self._policies[AGENT]) if decides else Sight()
        preview = Preview(*self._seeds, self._frame, agent, source, self._ghost(), sight)

        rewards, terminated = simulator.step(np.stack(actions))
        self._frame += 1
        self._barren = 0 if rewards[AGENT] > 0 else self._barren + 1
        self._over = terminated[AGENT] or self._barren > LOST_FRAMES or self._frame > EPISODE_FRAMES
        return preview

    def _start(self) -> None:
        self._on_lap = self._lap is not None and not self._on_lap
        if self._lap and self._on_lap:
            self._seeds = int(self._lap.seed or 0), self._lap.look_seed
        else:
            self._seeds = (random.choice(TRAINING_SEEDS),) * 2
        for car, policy in enumerate(self._policies):
            self._simulator.start(car, *self._seeds)
            policy.reset()
        self._frame, self._barren, self._over = 0, 0, False

    def _take_weights(self, path: Path) -> None:
        if (weights := stamp(path)) != self._weights:
            self._policies[AGENT], self._weights = load_policy(path), weights

    def _ghost(self) -> Pose | None:
        poses = self._lap.poses if self._lap and self._on_lap else None
        return None if poses is None else Pose(*poses[min(self._frame, len(poses) - 1)].tolist())
