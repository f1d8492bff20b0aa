"""Draws what is above the dashboard, at any size, as Gymnasium's scaled-down frame looks."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.jit import kernel
from p3o_teleop.observation import CAR_POSITION, SCENE_HEIGHT, ZOOM_IN_FRAMES, Pixels
from p3o_teleop.pose import Pose
from p3o_teleop.sim.coverage import Changes, Point, Quad, Rgb, add_edge, add_quad, paint
from p3o_teleop.sim.physics import WHEEL_HALF_WIDTH, WHEEL_RADIUS, WHEELS
from p3o_teleop.sim.track import (
    FIELD,
    HALF_WIDTH,
    KERB_SIDE,
    KERB_WIDTH,
    RIGHT_X,
    RIGHT_Y,
    Road,
    Tiles,
    X,
    Y,
)
from p3o_teleop.variants.look import CAR, EVEN_KERB, GROUND, ODD_KERB, PATCHES, ROAD, Mask, Palette

SCREEN_WIDTH, SCREEN_HEIGHT = 1000, 800
"""Gymnasium draws at this size, then scales down."""
SCALING_LOSS = 2.0
"""Levels by which that scaling darkens every colour."""
PATCH = FIELD / 20
TILE_REACH = 17.0
"""No part of a tile or its kerb is further than this from the middle of its cross-section."""

_PATCH_LAYER, _ROAD_LAYER, _SHADE_LAYER, _KERB_LAYER, _LAYERS = 0, 1, 2, 3, 5
_TILE_SHADES = (0.0, 2.0, 5.0)
_HULL_HALF = np.array(  # the right half of its outline, tail to nose
    [
        (1.0, -2.4), (1.0, -1.8), (0.4, -1.8), (1.0, -0.8), (1.0, -0.2), (0.5, 0.4),
        (0.4, 0.4), (0.31, 2.2), (1.2, 2.2), (1.2, 2.6),
    ]
)  # fmt: skip
_HULL = np.concatenate([_HULL_HALF, _HULL_HALF[::-1] * (-1, 1)])
_OUTLINE = 0.03  # pygame draws a polygon's outline too, which widens the car by this much
_CAR_REACH = 3.0
_TYRE = (10.0, 10.0, 10.0)  # black, with the grey tread mark averaged in


class Canvas(NamedTuple):
    """Scratch space for one thread and one size of image."""

    changes: Changes
    covered: NDArray[np.float32]
    ground: Mask


def make_canvas(width: int, height: int) -> Canvas:
    rows = round(height * SCENE_HEIGHT)
    changes = np.zeros((rows + 2, _LAYERS, width), np.float32)
    return Canvas(changes, np.zeros((_LAYERS, width), np.float32), np.zeros((rows, width), "u1"))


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
def draw_world(
    image: Pixels, canvas: Canvas, view: View, road: Road, pose: Pose, palette: Palette
) -> None:
    """Also fills `canvas.ground`."""
    colours = np.maximum(palette - np.float32(SCALING_LOSS), np.float32(0))
    _outline_patches(canvas.changes, view)
    _outline_road(canvas.changes, view, road)
    _fill(image, canvas, colours)
    _darken_beyond_field(image, canvas, view)
    hull = float(colours[CAR, 0]), float(colours[CAR, 1]), float(colours[CAR, 2])
    draw_car(image, canvas, view, pose, hull, 1.0)


@kernel
def _sight(view: View) -> float:
    """How far from the car the camera sees at most."""
    return math.hypot(view.width / 2 / view.scale_x, CAR_POSITION[1] * view.height / view.scale_y)


@kernel
def _square(view: View, x: float, y: float, side: float) -> Quad:
    return (
        project(view, x, y),
        project(view, x + side, y),
        project(view, x + side, y + side),
        project(view, x, y + side),
    )


@kernel
def _outline_patches(changes: Changes, view: View) -> None:
    sight, period = _sight(view), 2 * PATCH
    first_x, last_x = math.floor((view.x - sight) / period), math.floor((view.x + sight) / period)
    first_y, last_y = math.floor((view.y - sight) / period), math.floor((view.y + sight) / period)
    for i in range(max(first_x, -10), min(last_x + 1, 10)):
        for j in range(max(first_y, -10), min(last_y + 1, 10)):
            x, y = i * period, j * period
            if in_view(view, x + PATCH / 2, y + PATCH / 2, 0.71 * PATCH):
                add_quad(changes, _PATCH_LAYER, _square(view, x, y, PATCH), 1.0)


@kernel
def _beside(view: View, tiles: Tiles, section: int, aside: float) -> Point:
    x = tiles[X, section] + aside * tiles[RIGHT_X, section]
    return project(view, x, tiles[Y, section] + aside * tiles[RIGHT_Y, section])


@kernel
def _strip(view: View, tiles: Tiles, tile: int, left: float, right: float) -> Quad:
    """The part of a tile between two offsets from its centre line, starting at the rear left."""
    return (
        _beside(view, tiles, tile - 1, left),
        _beside(view, tiles, tile - 1, right),
        _beside(view, tiles, tile, right),
        _beside(view, tiles, tile, left),
    )


@kernel
def _outline_road(changes: Changes, view: View, road: Road) -> None:
    """Neighbouring tiles share a cross-section, which is drawn once or not at all."""
    tiles, visited = road
    count = tiles.shape[1]
    shown = np.zeros(count + 2, np.bool_)  # tile i at i + 1
    for tile in range(count):
        reach = TILE_REACH if tile == 0 else 9.5
        shown[tile + 1] = in_view(view, tiles[X, tile], tiles[Y, tile], reach)
    shade_behind = 0.0
    for tile in range(count):
        if not shown[tile + 1]:
            continue
        corners = _strip(view, tiles, tile, -HALF_WIDTH, HALF_WIDTH)
        shade = 0.0 if visited[tile] else _TILE_SHADES[tile % 3]
        for side in range(4):
            road_weight, shade_weight = 1.0, shade
            if side == 0:
                road_weight, shade_weight = 1.0 - shown[tile], shade - shade_behind * shown[tile]
            elif side == 2 and shown[tile + 2]:
                continue
            add_edge(changes, _ROAD_LAYER, corners[side], corners[(side + 1) & 3], road_weight)
            add_edge(changes, _SHADE_LAYER, corners[side], corners[(side + 1) & 3], shade_weight)
        shade_behind = shade
        kerb = float(tiles[KERB_SIDE, tile])
        if kerb != 0:
            corners = _strip(view, tiles, tile, kerb * HALF_WIDTH, kerb * (HALF_WIDTH + KERB_WIDTH))
            add_quad(changes, _KERB_LAYER + tile % 2, corners, kerb)


@kernel
def _fill(image: Pixels, canvas: Canvas, colours: Palette) -> None:
    """Sum the layers down the image, clearing them, and mix the colours that they cover."""
    covered, sums = canvas.covered, canvas.covered.reshape(-1)
    sums[:] = 0
    for y in range(len(canvas.ground)):
        changes = canvas.changes[y].reshape(-1)
        for i in range(len(sums)):
            sums[i] += changes[i]
            changes[i] = 0
        _mix_row(image[y].reshape(-1), canvas.ground[y], covered, colours)


@kernel
def _mix_row(row: Pixels, ground: Mask, covered: NDArray[np.float32], colours: Palette) -> None:
    zero, half, one, top = np.float32(0), np.float32(0.5), np.float32(1), np.float32(255)
    reds, greens, blues = _levels(colours, 0), _levels(colours, 1), _levels(colours, 2)
    for x in range(len(ground)):
        even = min(covered[_KERB_LAYER, x], one)
        odd = min(covered[_KERB_LAYER + 1, x], one - even)
        road = min(covered[_ROAD_LAYER, x], one - even - odd)
        bare = one - even - odd - road
        shares = bare, bare * covered[_PATCH_LAYER, x], road, even, odd
        shade = covered[_SHADE_LAYER, x] + half
        row[3 * x] = np.int32(min(max(_mix(shares, reds) + shade, zero), top))
        row[3 * x + 1] = np.int32(min(max(_mix(shares, greens) + shade, zero), top))
        row[3 * x + 2] = np.int32(min(max(_mix(shares, blues) + shade, zero), top))
        ground[x] = np.int32(bare * top + half)


Five = tuple[np.float32, np.float32, np.float32, np.float32, np.float32]


@kernel
def _levels(colours: Palette, channel: int) -> Five:
    level = colours[:, channel]
    return (
        level[GROUND],
        level[PATCHES] - level[GROUND],
        level[ROAD],
        level[EVEN_KERB],
        level[ODD_KERB],
    )


@kernel
def _mix(a: Five, b: Five) -> np.float32:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4]


@kernel
def _darken_beyond_field(image: Pixels, canvas: Canvas, view: View) -> None:
    if max(abs(view.x), abs(view.y)) + _sight(view) > FIELD:
        add_edge(canvas.changes, 0, (view.width, 0.0), (0.0, 0.0), 1.0)
        add_quad(canvas.changes, 0, _square(view, -FIELD, -FIELD, 2 * FIELD), -1.0)
        everything = 0.0, 0.0, view.width, view.height
        paint(image, canvas.ground, canvas.changes, everything, (0.0, 0.0, 0.0), 1.0)


@kernel
def _on_body(view: View, body: tuple[float, float, float, float], x: float, y: float) -> Point:
    """Project a point of a body that lies at (x, y, cos, sin)."""
    x += math.copysign(_OUTLINE, x)
    y += math.copysign(_OUTLINE, y)
    return project(view, body[0] + x * body[2] - y * body[3], body[1] + x * body[3] + y * body[2])


@kernel
def draw_car(
    image: Pixels, canvas: Canvas, view: View, pose: Pose, colour: Rgb, opacity: float
) -> None:
    if not in_view(view, pose.x, pose.y, _CAR_REACH):
        return
    column, row = project(view, pose.x, pose.y)
    across, down = _CAR_REACH * view.scale_x, _CAR_REACH * view.scale_y
    box = column - across, row - down, column + across, row + down
    cos, sin = math.cos(pose.angle), math.sin(pose.angle)
    steered = math.cos(pose.angle + pose.steer), math.sin(pose.angle + pose.steer)
    for right, forward in WHEELS:
        axis = steered if forward > 0 else (cos, sin)
        wheel = pose.x + right * cos - forward * sin, pose.y + right * sin + forward * cos, *axis
        corners = (
            _on_body(view, wheel, -WHEEL_HALF_WIDTH, -WHEEL_RADIUS),
            _on_body(view, wheel, WHEEL_HALF_WIDTH, -WHEEL_RADIUS),
            _on_body(view, wheel, WHEEL_HALF_WIDTH, WHEEL_RADIUS),
            _on_body(view, wheel, -WHEEL_HALF_WIDTH, WHEEL_RADIUS),
        )
        add_quad(canvas.changes, 0, corners, 1.0)
    paint(image, canvas.ground, canvas.changes, box, _TYRE, opacity)

    hull = pose.x, pose.y, cos, sin
    start = _on_body(view, hull, _HULL[-1, 0], _HULL[-1, 1])
    for corner in range(len(_HULL)):
        end = _on_body(view, hull, _HULL[corner, 0], _HULL[corner, 1])
        add_edge(canvas.changes, 0, start, end, 1.0)
        start = end
    paint(image, canvas.ground, canvas.changes, box, colour, opacity)
