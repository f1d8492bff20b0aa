"""A variant's camera as a homography, which both engines draw through."""

import math

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.spec import CAR_POSITION, SCENE_HEIGHT, SIZE
from p3o_teleop.variants.definition import Variant

SCREEN_WIDTH, SCREEN_HEIGHT = 1000, 800
"""Gymnasium draws at this size, then scales down."""
SCREEN_SCALE = 16.2
"""Screen pixels for each world unit, once the camera has zoomed in."""
_CAMERA_DISTANCE = 1000  # from the car, in screen pixels


def projection_of(variant: Variant) -> NDArray[np.float64]:
    """Return the 3×3 matrix that takes (right, ahead, 1) to (x × depth, y × depth, depth).

    `right` and `ahead` are measured from the car, in screen pixels as an overhead camera would
    see them. `x` and `y` are shares of the frame from its top left. The car is at depth 1.
    """
    tilt, turn = math.radians(variant.tilt), math.radians(variant.rotation)
    tilted = [
        [-1 if variant.mirror else 1, 0, 0],
        [0, -math.cos(tilt), 0],
        [0, math.sin(tilt) / _CAMERA_DISTANCE, 1],
    ]
    screen, centre = np.array([SCREEN_WIDTH, SCREEN_HEIGHT]), np.array([0.5, SCENE_HEIGHT / 2])
    placed = np.eye(3)
    placed[:2, :2] = [[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]]
    car = placed[:2, :2] @ ((CAR_POSITION - centre) * screen)
    placed[:2, 2] = car + (centre + np.divide(variant.shift, SIZE)) * screen
    projection: NDArray[np.float64] = (
        placed @ np.array(tilted) / [[SCREEN_WIDTH], [SCREEN_HEIGHT], [1]]
    )
    return projection
