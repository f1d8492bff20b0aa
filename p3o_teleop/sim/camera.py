"""CarRacing's camera, which follows the car and zooms in as an episode opens."""

import math
from typing import NamedTuple

from p3o_teleop.sim.coverage import Point
from p3o_teleop.spec import CAR_POSITION, SCENE_HEIGHT, ZOOM_IN_FRAMES, Pose
from p3o_teleop.utils.jit import kernel

SCREEN_WIDTH, SCREEN_HEIGHT = 1000, 800
"""Gymnasium draws at this size, then scales down."""


class View(NamedTuple):
    """The camera, from the world to pixels."""

    x: float
    y: float
    cos: float
    sin: float
    scale_x: float
    scale_y: float
    width: float
    height: float


@kernel
def view_of(pose: Pose, frame: int, zoom: float, width: int, height: int) -> View:
    arrived = min((frame + 1) / ZOOM_IN_FRAMES, 1.0)
    scale = zoom * (0.6 * (1 - arrived) + 16.2 * arrived)
    return View(
        pose.x,
        pose.y,
        math.cos(pose.angle),
        math.sin(pose.angle),
        scale * width / SCREEN_WIDTH,
        scale * height / SCREEN_HEIGHT,
        float(width),
        float(height),
    )


@kernel
def project(view: View, x: float, y: float) -> Point:
    x, y = x - view.x, y - view.y
    return (
        CAR_POSITION[0] * view.width + view.scale_x * (x * view.cos + y * view.sin),
        CAR_POSITION[1] * view.height - view.scale_y * (y * view.cos - x * view.sin),
    )


@kernel
def in_view(view: View, x: float, y: float, reach: float) -> bool:
    """Whether something within `reach` of the point may show above the dashboard."""
    column, row = project(view, x, y)
    half_width, half_height = view.width / 2, SCENE_HEIGHT * view.height / 2
    return (abs(column - half_width) < half_width + reach * view.scale_x) & (
        abs(row - half_height) < half_height + reach * view.scale_y
    )


@kernel
def sight_of(view: View) -> float:
    """How far from the car the camera sees at most."""
    return math.hypot(view.width / 2 / view.scale_x, CAR_POSITION[1] * view.height / view.scale_y)
