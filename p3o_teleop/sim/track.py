"""Generates the same track from a seed as Gymnasium's CarRacing does."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.utils.jit import exact_kernel, noalloc_kernel

Floats = NDArray[np.float64]
Tiles = NDArray[np.float32]
"""Shape (5, tiles). Tile i lies between the cross-sections at columns i - 1 and i."""
X, Y, RIGHT_X, RIGHT_Y, KERB_SIDE = range(5)
Road = tuple[Tiles, NDArray[np.bool_]]
"""The tiles, and which of them have been visited."""

TILE_LENGTH = 21 / 6
KERB_WIDTH = 8 / 6
FIELD = 2000 / 6
"""The ground reaches this far from the origin along each axis."""

_RADIUS = 150.0
_WAYPOINTS = 12
_SHARPEST_TURN = 0.31
_WALK_STEPS = 2500
_KERB_RUN = 4
_START_LINE = 2 * math.pi * -0.5 / _WAYPOINTS
TILE_LIMIT = _WALK_STEPS // 4
"""A lap is one of the four that the generator's walk makes in its steps."""


class Track(NamedTuple):
    centres: Floats
    """Shape (tiles, 2). The car starts at the first."""
    headings: Floats
    """The direction of each tile, measured as `Pose.angle` is."""
    tiles: Tiles
    """The centres, headings and kerbs in the form that the kernels read."""


def make_track(seed: int) -> Track:
    return draw_track(np.random.default_rng(seed))


def draw_track(rng: np.random.Generator) -> Track:
    """Return a generator's next track, taking exactly the numbers that Gymnasium would."""
    while True:
        lap = _walk_a_lap(rng.random((_WAYPOINTS, 2)))
        if 0 < len(lap) <= TILE_LIMIT:
            return track_from(lap)


def track_from(lap: Floats) -> Track:
    """Build a track from Gymnasium's rows of (bearing from the origin, heading, x, y)."""
    return Track(lap[:, 2:], lap[:, 1], _lay_tiles(lap))


@noalloc_kernel
def tiles_within(distance: float) -> int:
    """Return how many of the tiles after a tile are sure to lie within a distance of it."""
    return int(distance * (0.99 / TILE_LENGTH))


@exact_kernel
def _waypoints(draws: Floats) -> Floats:
    """Return one (bearing, x, y) for each sector. The first and the last are at fixed places."""
    points = np.empty((_WAYPOINTS, 3))
    for i in range(_WAYPOINTS):
        bearing, radius = 2 * math.pi * i / _WAYPOINTS, 1.5 * _RADIUS
        if 0 < i < _WAYPOINTS - 1:
            bearing += 2 * math.pi / _WAYPOINTS * draws[i, 0]
            radius = _RADIUS / 3 + (_RADIUS - _RADIUS / 3) * draws[i, 1]
        points[i, 0] = bearing
        points[i, 1] = radius * math.cos(bearing)
        points[i, 2] = radius * math.sin(bearing)
    return points


@exact_kernel
def _walk_a_lap(draws: Floats) -> Floats:
    """Steer round the waypoints and return the last lap, which is empty if it does not close."""
    waypoints = _waypoints(draws)
    path = np.empty((_WALK_STEPS, 4))
    x, y, heading = 1.5 * _RADIUS, 0.0, 0.0
    goal = laps = lap_start = lap_end = 0
    was_below_axis = False
    for step in range(_WALK_STEPS):
        bearing = math.atan2(y, x)
        if bearing < 0:
            was_below_axis = True
            bearing += 2 * math.pi
        elif bearing > 0 and was_below_axis:
            was_below_axis = False
            laps += 1
        while bearing > waypoints[goal, 0]:
            goal = (goal + 1) % _WAYPOINTS
            if goal == 0:
                bearing -= 2 * math.pi
        right_x, right_y = math.cos(heading), math.sin(heading)
        aside = 6.0 * (right_x * (waypoints[goal, 1] - x) + right_y * (waypoints[goal, 2] - y))
        while abs(heading - bearing) > 1.5 * math.pi:
            heading -= math.copysign(2 * math.pi, heading - bearing)
        before = heading
        if abs(aside) > 0.3:
            heading -= math.copysign(min(_SHARPEST_TURN, abs(0.001 * aside)), aside)
        x -= right_y * TILE_LENGTH
        y += right_x * TILE_LENGTH
        path[step, 0], path[step, 1] = bearing, before * 0.5 + heading * 0.5
        path[step, 2], path[step, 3] = x, y
        if step > 0 and path[step - 1, 0] <= _START_LINE < bearing:
            lap_start, lap_end = lap_end, step
        if laps > 4:
            break
    if lap_start == 0:
        return path[:0].copy()
    first, last = path[lap_start], path[lap_end - 2]
    gap = math.hypot(
        math.cos(first[1]) * (first[2] - last[2]), math.sin(first[1]) * (first[3] - last[3])
    )
    return path[lap_start : lap_end - 1 if gap <= TILE_LENGTH else lap_start].copy()


@exact_kernel
def _lay_tiles(lap: Floats) -> Tiles:
    count = len(lap)
    tiles = np.zeros((5, count), np.float32)
    turns = np.empty(count)
    for i in range(count):
        turns[i] = lap[i, 1] - lap[i - 1, 1]
        tiles[X, i], tiles[Y, i] = lap[i, 2], lap[i, 3]
        tiles[RIGHT_X, i], tiles[RIGHT_Y, i] = math.cos(lap[i, 1]), math.sin(lap[i, 1])

    # A kerb lines the inside of each run of sharp turns to one side.
    has_kerb = np.ones(count, np.bool_)
    for i in range(count):
        for back in range(_KERB_RUN):
            has_kerb[i] &= turns[i - back] * np.sign(turns[i]) > 0.2 * _SHARPEST_TURN
    for i in range(count):
        for back in range(_KERB_RUN):
            has_kerb[i - back] |= has_kerb[i]
    for i in range(count):
        tiles[KERB_SIDE, i] = -np.sign(turns[i]) * has_kerb[i]
    return tiles
