"""What every part of the package agrees on: frames, actions, poses and track seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from p3o_teleop.errors import BadInputError

Pixels = NDArray[np.uint8]
"""RGB, shape (..., height, width, 3)."""

SIZE = 96
FRAME_SHAPE = (SIZE, SIZE, 3)
SCENE_HEIGHT = 7 / 8
"""The share of a frame's rows above the dashboard."""
CAR_POSITION = (1 / 2, 3 / 4)
"""Where the camera holds the car, as shares of the width and height from the top left."""
SCORE_WIDTH = 1 / 8
"""The share of the dashboard, from the left, that shows the score."""

HALF_WIDTH = 40 / 6
"""Half of the road's width, in world units."""

FPS = 50
ZOOM_IN_FRAMES = 50
"""An episode opens with the camera zooming in for this long."""
EPISODE_FRAMES = 1000
"""The standard episode's limit."""


Actions = NDArray[np.float32]
"""Shape (..., 3)."""

STEER, GAS, BRAKE = range(3)
LOW = np.array([-1, 0, 0], np.float32)
HIGH = np.array([1, 1, 1], np.float32)
DISCRETE_ACTIONS = np.array(
    [(0, 0, 0), (0.6, 0, 0), (-0.6, 0, 0), (0, 0.2, 0), (0, 0, 0.8)], np.float32
)
"""CarRacing's discrete actions: nothing, right, left, gas and brake."""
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


class Pose(NamedTuple):
    """With the track, all that it takes to draw a frame. Stores keep it as a row of float32."""

    x: float
    y: float
    angle: float
    """Radians, anticlockwise. The car points along (-sin angle, cos angle)."""
    steer: float
    """The front wheels' angle to the car, anticlockwise."""
    speed: float
    """World units a second, 100 at most."""
    spin: float
    """Radians a second, as are the four wheels."""
    front_left: float
    front_right: float
    rear_left: float
    rear_right: float
    score: float


# The seed ranges are disjoint, so nothing learns from a test track.
TEST_SEEDS = range(1_000)
SELECTION_SEEDS = range(10_000, 11_000)
TRAINING_SEEDS = range(20_000, 1_000_000)
DRIVING_SEEDS = range(1_000_000, 2**31)
