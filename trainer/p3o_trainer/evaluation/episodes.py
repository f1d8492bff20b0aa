"""Drives the episodes that are scored, one at a time or several in lockstep."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from p3o_teleop.envs.laps import FINISHED_SHARE, GIVE_UP_FRAMES
from p3o_teleop.envs.target import Step, TargetEnv
from p3o_teleop.spec import EPISODE_FRAMES, Actions, Pixels
from p3o_trainer.evaluation.policy import LoadedPolicy
from p3o_trainer.evaluation.video import Shot
from p3o_trainer.nets.agent import Agent, Observation

_ROUNDING_MARGIN = 1e-4
"""A network's outputs for a frame differ by about 2e-6 between a batch and that frame alone."""


@runtime_checkable
class Policy(Protocol):
    def __call__(self, frame: Pixels, /) -> Actions: ...

    def reset(self) -> None: ...


class Result(NamedTuple):
    score: float
    finished: bool | None
    """Whether the lap was finished, or None if the environment cannot tell."""


class ScoredEpisode:
    """A standard episode, and more frames for as long as an unfinished lap gains new tiles."""

    def __init__(self, env: TargetEnv, seed: int, shots: list[Shot] | None = None) -> None:
        """`advance` adds each scored frame to `shots`, if that is given."""
        env.reset(seed)
        self.env, self._shots = env, shots
        self.result: Result | None = None
        self._score = self._share = 0.0
        self._last_gain = 0

    def advance(self, action: Actions) -> None:
        self._count(self.env.advance(action))
        if self._shots is not None and self.env.frame <= EPISODE_FRAMES:
            self._shots.append((self.env.picture(), self._score))

    def hold(self, action: Actions, frames: int) -> None:
        for step in self.env.hold(action, frames):
            self._count(step)
            if self.result is not None:
                return

    def _count(self, step: Step) -> None:
        frame = self.env.frame
        if frame <= EPISODE_FRAMES:
            self._score += step.reward
            if step.reward > 0:
                self._last_gain = frame
            if frame < EPISODE_FRAMES and not step.done:
                return
        if (visited := self.env.visited) is None:
            self.result = Result(self._score, None)
            return
        share = float(visited.mean())
        if frame > EPISODE_FRAMES and share > self._share:
            self._last_gain = frame
        self._share = share
        if share >= FINISHED_SHARE:
            self.result = Result(self._score, True)
        elif step.terminated or frame - self._last_gain > GIVE_UP_FRAMES:
            self.result = Result(self._score, False)
        elif step.truncated:  # The environment has a time limit of its own.
            self.result = Result(self._score, None)


def drive_alone(
    policy: Policy, env: TargetEnv, seed: int, shots: list[Shot] | None = None
) -> Result:
    episode = ScoredEpisode(env, seed, shots)
    policy.reset()
    while episode.result is None:
        if isinstance(policy, LoadedPolicy) and not policy.decides:
            episode.advance(policy.hold())  # The frame is not needed, so it is not drawn.
        else:
            episode.advance(policy(env.observe()))
    return episode.result


def drive_together(
    policy: LoadedPolicy, envs: Sequence[TargetEnv], seeds: Sequence[int]
) -> list[Result]:
    """Do as `drive_alone` for each seed, but with one call of the network for all the cars.

    A batch rounds differently from a single frame. An episode in which that might change an
    action is driven again alone, as is every episode of a policy with continuous actions.
    """
    agent = policy.agent
    driving = episodes = [ScoredEpisode(env, seed) for env, seed in zip(envs, seeds, strict=True)]
    actions, seen = torch.zeros(len(episodes), 3), None
    while driving:
        frames = np.stack([episode.env.observe() for episode in driving])
        with torch.inference_mode():
            seen = agent.observe(frames, actions, torch.full([len(frames)], seen is None), seen)
            actions, certain = _decide(agent, seen.images)
        for episode, action, is_certain in zip(driving, actions.numpy(), certain, strict=True):
            if is_certain:
                episode.hold(action, agent.config.repeat)
        kept = [i for i, episode in enumerate(driving) if certain[i] and episode.result is None]
        if len(kept) < len(driving):
            driving, actions = [driving[i] for i in kept], actions[kept]
            seen = Observation(*(part[kept] for part in seen))
    return [each.result or drive_alone(policy, each.env, each.env.seed) for each in episodes]


def _decide(agent: Agent, images: Tensor) -> tuple[Tensor, list[bool]]:
    """Return the actions, and whether each would survive a small rise in any one output."""
    outputs, _ = agent.forward(agent.perceive(images))
    width = outputs[0].numel()
    rises = _ROUNDING_MARGIN * torch.eye(width + 1, width).view(-1, 1, *outputs.shape[1:])
    actions = agent.likeliest((outputs + rises).flatten(0, 1)).view(width + 1, len(outputs), -1)
    return actions[-1], (actions == actions[-1]).all(2).all(0).tolist()
