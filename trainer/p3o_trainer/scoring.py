"""Drives a policy through standard episodes in this process, and adds up the unshaped reward."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

from p3o_teleop.actions import Actions
from p3o_teleop.observation import EPISODE_FRAMES, Pixels
from p3o_teleop.variants import Variant
from p3o_trainer.cars import drive_tracks
from p3o_trainer.config import Engine
from p3o_trainer.loaded_policy import LoadedPolicy

_FAST_BATCH = 32


@runtime_checkable
class Policy(Protocol):
    def __call__(self, frame: Pixels, /) -> Actions: ...

    def reset(self) -> None: ...


def score_tracks(
    policy: Policy, variant: Variant, engine: Engine, tracks: Sequence[int]
) -> Iterator[tuple[int, float]]:
    """Each track's seed and score."""
    if isinstance(policy, LoadedPolicy) and engine == "fast":
        for first in range(0, len(tracks), _FAST_BATCH):
            batch = tracks[first : first + _FAST_BATCH]
            yield from zip(batch, drive_tracks(policy.agent, variant, batch)[0], strict=True)
        return
    from p3o_teleop.envs.box2d import VariantCarRacing
    from p3o_teleop.envs.fast import FastCarRacing

    environment = (VariantCarRacing if engine == "gymnasium" else FastCarRacing)(variant)
    for seed in tracks:
        frame, _ = environment.reset(seed=seed)
        policy.reset()
        score = 0.0
        for _ in range(EPISODE_FRAMES):
            reward, terminated = environment.advance(policy(frame))
            score += reward
            if terminated:
                break
            if not isinstance(policy, LoadedPolicy) or policy.decides:
                frame = environment.observe()
        yield seed, score
