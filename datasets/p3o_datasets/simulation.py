"""Drives a recorded episode again on Gymnasium's engine, from its seeds and actions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from p3o_datasets.schema import Setup
from p3o_teleop.actions import Actions
from p3o_teleop.variants import Variant

if TYPE_CHECKING:
    from p3o_teleop.envs.box2d import VariantCarRacing

REWARD_TOLERANCE = 1e-4
"""Other tools round rewards to float32."""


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
