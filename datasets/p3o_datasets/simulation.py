"""Drives a recorded episode again on Gymnasium's engine, from its seeds and actions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from p3o_datasets.episode import Episode
from p3o_datasets.schema import Setup
from p3o_datasets.wire import episode_from_bytes, episode_to_bytes
from p3o_teleop.actions import Actions
from p3o_teleop.cores import usable_cores
from p3o_teleop.processes import spread
from p3o_teleop.variants import Variant

if TYPE_CHECKING:
    from p3o_teleop.envs.box2d import VariantCarRacing

Made = TypeVar("Made")

REWARD_TOLERANCE = 1e-4
"""Other tools round rewards to float32."""
_LEAST_FRAMES_A_PROCESS = 1000
"""Fewer would not repay its start."""
_MOST_FRAMES_TO_SEND = 30_000
"""Another process is sent an episode whole. Here it is read a chunk at a time."""


def simulate(
    setup: Setup, actions: Actions, variant: Variant | None = None
) -> Iterator[tuple["VariantCarRacing", float]]:
    """The environment and its last reward, at reset and after each action.

    Nothing is drawn unless the caller asks the environment to `observe()`.
    """
    from p3o_teleop.envs.box2d import VariantCarRacing

    env = VariantCarRacing(variant or setup.variant)
    env.reset(seed=setup.seed, options={"look_seed": setup.look_seed})
    yield env, 0.0
    for action in actions:
        reward, _ = env.advance(action)
        yield env, reward


def on_every_core(work: Callable[[Episode], Made], episodes: Sequence[Episode]) -> Iterator[Made]:
    """`map`, for work that simulates each episode. `work` and its results must pickle."""
    repaying = sum(each.frames for each in episodes) // _LEAST_FRAMES_A_PROCESS
    width = min(usable_cores(), len(episodes), repaying)
    if width < 2 or any(each.frames > _MOST_FRAMES_TO_SEND for each in episodes):
        return (work(each.copy()) for each in episodes)
    return spread(partial(_unpacked, work), map(episode_to_bytes, episodes), width)


def _unpacked(work: Callable[[Episode], Made], data: bytes) -> Made:
    return work(episode_from_bytes(data))
