"""CarRacing's action: float32 (steer, gas, brake), with steer -1 for left and +1 for right."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from p3o_teleop.errors import BadInputError

Actions = NDArray[np.float32]
"""Shape (..., 3)."""

STEER, GAS, BRAKE = range(3)
LOW = np.array([-1, 0, 0], np.float32)
HIGH = np.array([1, 1, 1], np.float32)
STEERING_LOCK = 0.4
"""Steer is a wheel angle in radians, and the wheels turn no further than this."""


def as_actions(values: ArrayLike, shape: tuple[int, ...] = (3,)) -> Actions:
    """Cast to float32, on which replay depends, and refuse what Box2D would swallow silently."""
    actions = np.ascontiguousarray(values, np.float32)
    if actions.shape != shape:
        raise BadInputError(
            f"actions have shape {actions.shape}; give (steer, gas, brake) in shape {shape}"
        )
    if not np.isfinite(actions).all():
        raise BadInputError("an action is NaN or infinite; give finite (steer, gas, brake)")
    return actions
