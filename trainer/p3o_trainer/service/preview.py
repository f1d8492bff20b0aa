"""The preview process: it drives a run's policy in real time for the watchers."""

import random
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from p3o_datasets import DamagedError, Episode, open_store
from p3o_teleop.envs.target import load_target, play
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Decision, Failure, Preview, PreviewRequest
from p3o_teleop.spec import FPS, TRAINING_SEEDS, Pose
from p3o_teleop.utils.processes import Parent
from p3o_trainer.runs import Run
from p3o_trainer.service.inference import decision_of, load
from p3o_trainer.service.jobs import file_version

if TYPE_CHECKING:
    from p3o_trainer.evaluation.policy import LoadedPolicy

CATCH_UP_SECONDS = 0.2
"""Frames that are later than this are given up, instead of being sent in a burst."""


class PreviewRollout:
    """Drives the agent and its rival on one track, a frame at a time.

    Every other track is that of the latest episode, and a new episode's track starts at once.
    """

    def __init__(self, run: str, code: str) -> None:
        self.run, self._code, files = run, code, Run.open(Path(run))
        target = load_target(files.variant)
        self._agent_env, self._rival_env = target.make_env("fast"), target.make_env("fast")
        self._agent = load(str(files.source), code)
        self._rival: LoadedPolicy | None = None
        self._rival_name = ""
        self._weights = "", ""
        self._lap_id = ""
        self._lap: Episode | None = None
        self._previews = self._episodes()

    def advance(self, request: PreviewRequest) -> Preview:
        if request.lap != self._lap_id:
            self._lap_id, self._lap = request.lap, None
            with suppress(KeyError, DamagedError):  # The episode may just have been removed.
                lap = open_store(request.store)[request.lap] if request.lap else None
                self._lap = lap if lap and lap.poses is not None else None
            self._previews = self._episodes()
        if request.rival_name != self._rival_name:
            self._rival = load(request.rival, self._code) if request.rival else None
            self._rival_name, self._previews = request.rival_name, self._episodes()
        if request.policy != self._weights[0] or self._agent_env.frame % (FPS // 2) == 0:
            weights = request.policy, file_version(Path(request.policy))
            if weights != self._weights:
                self._agent.replace_agent(load(request.policy, self._code).agent)
                self._weights = weights
        return next(self._previews)

    def _episodes(self) -> Iterator[Preview]:
        for index in count():
            yield from self._episode(None if index % 2 else self._lap)

    def _episode(self, lap: Episode | None) -> Iterator[Preview]:
        from p3o_trainer.runner.selection import STALL_FRAMES

        seeds = (int(lap.seed or 0), lap.look_seed) if lap else (random.choice(TRAINING_SEEDS),) * 2
        env, ghost, policy = self._agent_env, lap.poses if lap else None, self._rival
        rival_env = self._rival_env if policy else env
        env.reset(*seeds)
        rival_env.reset(*seeds)
        self._agent.reset()
        if policy:
            policy.reset()
        steps = play(env, lambda env: self._agent(env.observe()))
        rival_steps = play(rival_env, lambda env: policy(env.observe()) if policy else None)
        last_gain = 0
        while env.frame - last_gain <= STALL_FRAMES:
            frame, agent, rival, decides = env.frame, env.pose, rival_env.pose, self._agent.decides
            if agent is None or rival is None:
                raise P3OError("this environment does not expose the car's pose")
            if (step := next(steps, None)) is None:
                return
            next(rival_steps, None)
            last_gain = env.frame if step.reward > 0 else last_gain
            pose = None if ghost is None else Pose(*ghost[min(frame, len(ghost) - 1)].tolist())
            decision = decision_of(self._agent) if decides else Decision()
            yield Preview(*seeds, frame, agent, rival, pose, decision, decides, self._rival_name)


def main() -> None:
    parent = Parent(PreviewRequest)
    from p3o_trainer.threads import use_threads

    use_threads(1)
    request, rollout, due = PreviewRequest(), None, 0.0
    while True:
        request = [request, *parent.receive(wait=not request.run)][-1]
        if not request.run:
            continue
        try:
            if rollout is None or rollout.run != request.run:
                rollout = PreviewRollout(request.run, sys.argv[1])
            parent.send(rollout.advance(request))
        except (P3OError, OSError) as error:
            parent.send(Failure(str(error)))
            request, rollout = PreviewRequest(), None
        due = max(due + 1 / FPS, time.monotonic() - CATCH_UP_SECONDS)
        time.sleep(max(due - time.monotonic(), 0))


if __name__ == "__main__":
    main()
