"""The preview process: it drives a run's policy in real time for the watchers."""

import random
import time
from pathlib import Path

import numpy as np

from p3o_datasets import Episode, open_store
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Decision, Failure, Preview, PreviewRequest
from p3o_teleop.sim.batch import Simulator
from p3o_teleop.spec import (
    EPISODE_FRAMES,
    FPS,
    TRAINING_SEEDS,
    Pose,
)
from p3o_teleop.utils.processes import Parent
from p3o_trainer import load_policy
from p3o_trainer.runs import Run
from p3o_trainer.service.inference import decision_of
from p3o_trainer.service.jobs import file_version
from p3o_trainer.threads import use_threads

AGENT, SOURCE = range(2)
LOST_FRAMES = 2 * FPS
"""An agent that finds no new tile for this long starts again, rather than show an empty field."""


class PreviewRollout:
    """Drives the agent and the unprompted source on one track, a frame at a time.

    Every other track is that of the latest episode, and a new episode's track starts at once.
    """

    def __init__(self, run: str) -> None:
        self.run, self._files = run, Run.open(Path(run))
        self._simulator = Simulator(self._files.variant, 2)
        self._policies = [load_policy(self._files.source) for _ in (AGENT, SOURCE)]
        self._weights = ""
        self._lap: Episode | None = None
        self._on_lap = self._over = False
        self._frame = self._stalled_frames = 0
        self._start()

    def advance(self, request: PreviewRequest) -> Preview:
        if request.lap != (self._lap.id if self._lap else ""):
            self._lap, self._on_lap = (
                open_store(request.store)[request.lap] if request.lap else None,
                False,
            )
            self._start()
        elif self._over:
            self._start()
        if self._frame % (FPS // 2) == 0:
            self._take_weights(self._files.latest if request.latest else self._files.best)

        simulator, frames = self._simulator, self._simulator.observe()
        decides = self._policies[AGENT].decides
        actions = [policy(frame) for policy, frame in zip(self._policies, frames, strict=True)]
        agent, source = simulator.pose(AGENT), simulator.pose(SOURCE)
        decision = decision_of(self._policies[AGENT]) if decides else Decision()
        preview = Preview(*self._seeds, self._frame, agent, source, self._ghost(), decision)

        rewards, terminated = simulator.step(np.stack(actions))
        self._frame += 1
        self._stalled_frames = 0 if rewards[AGENT] > 0 else self._stalled_frames + 1
        self._over = (
            terminated[AGENT] or self._stalled_frames > LOST_FRAMES or self._frame > EPISODE_FRAMES
        )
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
        self._frame, self._stalled_frames, self._over = 0, 0, False

    def _take_weights(self, path: Path) -> None:
        if (weights := file_version(path)) != self._weights:
            self._policies[AGENT], self._weights = load_policy(path), weights

    def _ghost(self) -> Pose | None:
        poses = self._lap.poses if self._lap and self._on_lap else None
        return None if poses is None else Pose(*poses[min(self._frame, len(poses) - 1)].tolist())


CATCH_UP_SECONDS = 0.2
"""Frames that are later than this are given up, instead of being sent in a burst."""


def main() -> None:
    parent = Parent(PreviewRequest)
    use_threads(1)
    request, rollout, due = PreviewRequest(), None, 0.0
    while True:
        request = [request, *parent.receive(wait=not request.run)][-1]
        if not request.run:
            continue
        try:
            if rollout is None or rollout.run != request.run:
                rollout = PreviewRollout(request.run)
            parent.send(rollout.advance(request))
        except (P3OError, OSError) as error:
            parent.send(Failure(str(error)))
            request, rollout = PreviewRequest(), None
        due = max(due + 1 / FPS, time.monotonic() - CATCH_UP_SECONDS)
        time.sleep(max(due - time.monotonic(), 0))


if __name__ == "__main__":
    main()
