"""Draws the ground, the road and the cars through a variant's camera, at any size."""

import math
from typing import NamedTuple

import numpy as np

from p3o_teleop.sim.physics import WHEEL_HALF_WIDTH, WHEEL_RADIUS, WHEELS
from p3o_teleop.sim.raster import (
    KERB_LAYER,
    PATCH_LAYER,
    ROAD_LAYER,
    SHADE_LAYER,
    SHADE_LEVELS,
    Buffers,
    Changes,
    Point,
    Quad,
    Rgb,
    add_edge,
    drawn_level,
    fill,
    paint,
)
from p3o_teleop.sim.track import (
    FIELD,
    KERB_SIDE,
    KERB_WIDTH,
    RIGHT_X,
    RIGHT_Y,
    Road,
    Tiles,
    X,
    Y,
    tiles_within,
)
from p3o_teleop.spec import HALF_WIDTH, ZOOM_IN_FRAMES, Pixels, Pose
from p3o_teleop.utils.jit import inline_kernel, noalloc_kernel
from p3o_teleop.variants import Variant
from p3o_teleop.variants.definition import SCREEN_HEIGHT, SCREEN_SCALE, SCREEN_WIDTH, projection_of
from p3o_teleop.variants.effects import CAR, Palette

Line = tuple[float, float, float]
"""The function (right, ahead) → line[0] × right + line[1] × ahead + line[2]."""
_NEAREST_DEPTH = 0.05  # nearer than anything that a camera can have in its frame
_EVERYWHERE = 1e6 * np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])

PATCH = FIELD / 20
_TILE_REACH, _FIRST_TILE_REACH = 9.5, 20.0
"""The distance from a tile's cross-section to its furthest corner. The first tile is longer."""

SHADED, FLAT, OUTLINED = range(3)
"""How the road is drawn: with lighter tiles ahead of the car, in one colour, or as its edges."""
EDGE_WIDTH = 1.2
"""The width of an outlined road's edges, in world units."""

_TILE_SHADES = (0.0, 2 / SHADE_LEVELS, 5 / SHADE_LEVELS)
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


class Camera(NamedTuple):
    """A variant's camera for one size of image. It takes points as `projection_of` does."""

    width: int
    height: int
    zoom: float
    upright: bool
    """Whether it is neither mirrored, rotated nor tilted."""
    column: Line
    row: Line
    depth: Line
    sides: tuple[Line, Line, Line, Line]
    """A point's distance inside each side of the scene."""
    corners: Quad
    """Four points that enclose all that the scene shows."""
    sight: float
    """How far the furthest of them is from the car."""
    winding: float
    """-1 if the image is mirrored, which turns polygons inside out, and otherwise 1."""


def camera_of(variant: Variant, width: int, height: int) -> Camera:
    projection, bottom = projection_of(variant), variant.scene_height
    x, y, depth = projection
    sides = np.array([x, depth - x, y, bottom * depth - y])
    sides /= np.hypot(sides[:, :1], sides[:, 1:2])
    rays = np.linalg.inv(projection) @ np.array([[0, 1, 1, 0], [0, 0, bottom, bottom], [1] * 4])
    corners = (rays[:2] / rays[2]).T if rays[2].min() > 0 else _EVERYWHERE
    column, row, depth, *lines = map(
        tuple, np.array([width * x, height * y, depth, *sides]).tolist()
    )
    quad = tuple(map(tuple, corners.tolist()))
    winding = -1.0 if variant.mirror else 1.0
    upright = not (variant.mirror or variant.rotation or variant.tilt)
    geometry = column, row, depth, tuple(lines), quad, float(np.hypot(*corners.T).max()), winding
    return Camera._make([width, height, float(variant.zoom), upright, *geometry])


class Viewpoint(NamedTuple):
    """The camera at one moment."""

    x: float
    y: float
    cos: float
    sin: float
    scale: float
    """Screen pixels for each world unit."""
    scale_x: float
    scale_y: float
    """The image's pixels for each world unit, through an upright camera."""
    camera: Camera


@noalloc_kernel
def view_of(camera: Camera, pose: Pose, frame: int) -> Viewpoint:
    arrived = min((frame + 1) / ZOOM_IN_FRAMES, 1.0)
    scale = camera.zoom * (0.6 * (1 - arrived) + SCREEN_SCALE * arrived)
    scale_x, scale_y = scale * camera.width / SCREEN_WIDTH, scale * camera.height / SCREEN_HEIGHT
    cos, sin = math.cos(pose.angle), math.sin(pose.angle)
    return Viewpoint(pose.x, pose.y, cos, sin, scale, scale_x, scale_y, camera)


@inline_kernel
def from_car(view: Viewpoint, x: float, y: float) -> Point:
    """Return how far a point of the world is right of the car and ahead of it."""
    x, y = x - view.x, y - view.y
    return x * view.cos + y * view.sin, y * view.cos - x * view.sin


@inline_kernel
def _at(view: Viewpoint, line: Line, point: Point) -> float:
    return view.scale * (line[0] * point[0] + line[1] * point[1]) + line[2]


@inline_kernel
def project(view: Viewpoint, point: Point) -> Point:
    """Return the column and row of a point that `from_car` gave."""
    camera = view.camera
    if camera.upright:  # Stored episodes were drawn with exactly this arithmetic.
        return camera.column[2] + view.scale_x * point[0], camera.row[2] - view.scale_y * point[1]
    if camera.depth[1] == 0:
        return _at(view, camera.column, point), _at(view, camera.row, point)
    point = point[0], max(point[1], _furthest_behind(view))
    depth = _at(view, camera.depth, point)
    return _at(view, camera.column, point) / depth, _at(view, camera.row, point) / depth


@inline_kernel
def _furthest_behind(view: Viewpoint) -> float:
    """Points behind this are behind a tilted camera too, so `project` moves them up to it."""
    return (_NEAREST_DEPTH - 1) / (view.camera.depth[1] * view.scale)


@inline_kernel
def add_line(
    changes: Changes, layer: int, view: Viewpoint, start: Point, end: Point, weight: float
) -> None:
    """Add an edge of a polygon that runs anticlockwise on the ground."""
    if weight == 0:
        return
    weight *= view.camera.winding
    first = project(view, start)
    if view.camera.depth[1] != 0:
        limit = _furthest_behind(view)
        if (start[1] < limit) != (end[1] < limit):
            right = start[0] + (end[0] - start[0]) * (limit - start[1]) / (end[1] - start[1])
            crossing = project(view, (right, limit))
            add_edge(changes, layer, first, crossing, weight)
            first = crossing
    add_edge(changes, layer, first, project(view, end), weight)


@noalloc_kernel
def add_quad(changes: Changes, layer: int, view: Viewpoint, corners: Quad, weight: float) -> None:
    for side in range(4):
        add_line(changes, layer, view, corners[side], corners[(side + 1) & 3], weight)


@inline_kernel
def _distance_outside(view: Viewpoint, x: float, y: float) -> float:
    """Return how far a point of the world is beyond the scene's sides, or less than 0 inside."""
    point, (left, right, top, bottom) = from_car(view, x, y), view.camera.sides
    across = min(_at(view, left, point), _at(view, right, point))
    return -min(across, _at(view, top, point), _at(view, bottom, point)) / view.scale


@noalloc_kernel
def sees_beyond(view: Viewpoint, limit: float) -> bool:
    """Return whether the scene shows a point further than `limit` from the origin along an axis."""
    for right, ahead in view.camera.corners:
        x = view.x + (right * view.cos - ahead * view.sin) / view.scale
        y = view.y + (right * view.sin + ahead * view.cos) / view.scale
        if max(abs(x), abs(y)) > limit:
            return True
    return False


@noalloc_kernel
def draw_world(
    image: Pixels,
    buffers: Buffers,
    view: Viewpoint,
    road: Road,
    pose: Pose,
    palette: Palette,
    style: int,
) -> None:
    """Draw the scene into `image`, and fill `buffers.masks`."""
    _outline_patches(buffers.changes, view)
    _outline_road(buffers.changes, view, road, style)
    fill(image, buffers, palette)
    _darken_beyond_field(image, buffers, view)
    hull = drawn_level(palette, CAR, 0), drawn_level(palette, CAR, 1), drawn_level(palette, CAR, 2)
    draw_car(image, buffers, view, pose, hull, 1.0)


@inline_kernel
def _square(view: Viewpoint, x: float, y: float, side: float) -> Quad:
    return (
        from_car(view, x, y),
        from_car(view, x + side, y),
        from_car(view, x + side, y + side),
        from_car(view, x, y + side),
    )


@noalloc_kernel
def _outline_patches(changes: Changes, view: Viewpoint) -> None:
    sight, period = view.camera.sight / view.scale, 2 * PATCH
    first_x, last_x = math.floor((view.x - sight) / period), math.floor((view.x + sight) / period)
    first_y, last_y = math.floor((view.y - sight) / period), math.floor((view.y + sight) / period)
    for i in range(max(first_x, -10), min(last_x + 1, 10)):
        for j in range(max(first_y, -10), min(last_y + 1, 10)):
            x, y = i * period, j * period
            if _distance_outside(view, x + PATCH / 2, y + PATCH / 2) < 0.71 * PATCH:
                add_quad(changes, PATCH_LAYER, view, _square(view, x, y, PATCH), 1.0)


@inline_kernel
def _beside(view: Viewpoint, tiles: Tiles, section: int, aside: float) -> Point:
    x = tiles[X, section] + aside * tiles[RIGHT_X, section]
    return from_car(view, x, tiles[Y, section] + aside * tiles[RIGHT_Y, section])


@inline_kernel
def _strip(view: Viewpoint, tiles: Tiles, tile: int, left: float, right: float) -> Quad:
    """Return the part of a tile between two offsets from its centre line, from the rear left."""
    return (
        _beside(view, tiles, tile - 1, left),
        _beside(view, tiles, tile - 1, right),
        _beside(view, tiles, tile, right),
        _beside(view, tiles, tile, left),
    )


@noalloc_kernel
def _outline_road(changes: Changes, view: Viewpoint, road: Road, style: int) -> None:
    """Neighbouring tiles share a cross-section, which is drawn once or not at all."""
    tiles, visited = road
    count = tiles.shape[1]
    half_edge = (EDGE_WIDTH + 1 / view.scale) / 2  # pygame's polygons are a pixel wider
    shade_behind, last_shown, tile = 0.0, -2, -1
    while (tile := tile + 1) < count:
        gap = _distance_outside(view, tiles[X, tile], tiles[Y, tile]) - _TILE_REACH
        if gap >= (0 if tile else _FIRST_TILE_REACH - _TILE_REACH):
            tile += tiles_within(gap)
            continue
        joined_behind, last_shown = last_shown == tile - 1, tile
        joined_ahead = (
            tile + 1 < count
            and _distance_outside(view, tiles[X, tile + 1], tiles[Y, tile + 1]) < _TILE_REACH
        )
        if style == OUTLINED:
            for middle in (-HALF_WIDTH, HALF_WIDTH):
                edge = _strip(view, tiles, tile, middle - half_edge, middle + half_edge)
                for side in range(4):
                    if not (side == 0 and joined_behind) and not (side == 2 and joined_ahead):
                        add_line(changes, ROAD_LAYER, view, edge[side], edge[(side + 1) & 3], 1.0)
            continue
        corners = _strip(view, tiles, tile, -HALF_WIDTH, HALF_WIDTH)
        shade = 0.0 if visited[tile] or style == FLAT else _TILE_SHADES[tile % 3]
        for side in range(4):
            road_weight, shade_weight = 1.0, shade
            if side == 0:
                road_weight, shade_weight = (
                    1.0 - joined_behind,
                    shade - shade_behind * joined_behind,
                )
            elif side == 2 and joined_ahead:
                continue
            start, end = corners[side], corners[(side + 1) & 3]
            add_line(changes, ROAD_LAYER, view, start, end, road_weight)
            add_line(changes, SHADE_LAYER, view, start, end, shade_weight)
        shade_behind = shade
        kerb = float(tiles[KERB_SIDE, tile])
        if kerb != 0:
            corners = _strip(view, tiles, tile, kerb * HALF_WIDTH, kerb * (HALF_WIDTH + KERB_WIDTH))
            add_quad(changes, KERB_LAYER + tile % 2, view, corners, kerb)


@noalloc_kernel
def _darken_beyond_field(image: Pixels, buffers: Buffers, view: Viewpoint) -> None:
    if sees_beyond(view, FIELD):
        width, height = float(image.shape[1]), float(image.shape[0])
        add_edge(buffers.changes, 0, (width, 0.0), (0.0, 0.0), 1.0)
        add_quad(buffers.changes, 0, view, _square(view, -FIELD, -FIELD, 2 * FIELD), -1.0)
        everything = 0.0, 0.0, width, height
        paint(image, buffers.masks, buffers.changes, everything, (0.0, 0.0, 0.0), 1.0)


@inline_kernel
def _on_body(view: Viewpoint, body: tuple[float, float, float, float], x: float, y: float) -> Point:
    """Apply `from_car` to a point of a body that lies at (x, y, cos, sin)."""
    x += math.copysign(_OUTLINE, x)
    y += math.copysign(_OUTLINE, y)
    return from_car(view, body[0] + x * body[2] - y * body[3], body[1] + x * body[3] + y * body[2])


@noalloc_kernel
def draw_car(
    image: Pixels, buffers: Buffers, view: Viewpoint, pose: Pose, colour: Rgb, opacity: float
) -> None:
    if _distance_outside(view, pose.x, pose.y) >= _CAR_REACH:
        return
    box = 1e9, 1e9, -1e9, -1e9
    for point in _square(view, pose.x - _CAR_REACH, pose.y - _CAR_REACH, 2 * _CAR_REACH):
        column, row = project(view, point)
        box = min(box[0], column), min(box[1], row), max(box[2], column), max(box[3], row)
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
        add_quad(buffers.changes, 0, view, corners, 1.0)
    paint(image, buffers.masks, buffers.changes, box, _TYRE, opacity)

    hull = pose.x, pose.y, cos, sin
    start = _on_body(view, hull, _HULL[-1, 0], _HULL[-1, 1])
    for corner in range(len(_HULL)):
        end = _on_body(view, hull, _HULL[corner, 0], _HULL[corner, 1])
        add_line(buffers.changes, 0, view, start, end, 1.0)
        start = end
    paint(image, buffers.masks, buffers.changes, box, colour, opacity)
