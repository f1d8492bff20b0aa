"""The camera, which follows the car and zooms in as an episode opens."""

import math
from typing import NamedTuple

import numpy as np

from p3o_teleop.sim.coverage import Changes, Point, Quad, add_edge
from p3o_teleop.spec import ZOOM_IN_FRAMES, Pose
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants import Variant
from p3o_teleop.variants.projection import SCREEN_HEIGHT, SCREEN_SCALE, SCREEN_WIDTH, projection_of

Line = tuple[float, float, float]
"""The function (right, ahead) → line[0] × right + line[1] × ahead + line[2]."""
_NEAREST_DEPTH = 0.05  # nearer than anything that a camera can have in its frame
_EVERYWHERE = 1e6 * np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])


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


class View(NamedTuple):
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


@kernel
def view_of(camera: Camera, pose: Pose, frame: int) -> View:
    arrived = min((frame + 1) / ZOOM_IN_FRAMES, 1.0)
    scale = camera.zoom * (0.6 * (1 - arrived) + SCREEN_SCALE * arrived)
    scale_x, scale_y = scale * camera.width / SCREEN_WIDTH, scale * camera.height / SCREEN_HEIGHT
    cos, sin = math.cos(pose.angle), math.sin(pose.angle)
    return View(pose.x, pose.y, cos, sin, scale, scale_x, scale_y, camera)


@kernel
def from_car(view: View, x: float, y: float) -> Point:
    """Return how far a point of the world is right of the car and ahead of it."""
    x, y = x - view.x, y - view.y
    return x * view.cos + y * view.sin, y * view.cos - x * view.sin


@kernel
def _at(view: View, line: Line, point: Point) -> float:
    return view.scale * (line[0] * point[0] + line[1] * point[1]) + line[2]


@kernel
def project(view: View, point: Point) -> Point:
    """Return the column and row of a point that `from_car` gave."""
    camera = view.camera
    if camera.upright:  # Stored episodes were drawn with exactly this arithmetic.
        return camera.column[2] + view.scale_x * point[0], camera.row[2] - view.scale_y * point[1]
    if camera.depth[1] == 0:
        return _at(view, camera.column, point), _at(view, camera.row, point)
    point = point[0], max(point[1], _furthest_behind(view))
    depth = _at(view, camera.depth, point)
    return _at(view, camera.column, point) / depth, _at(view, camera.row, point) / depth


@kernel
def _furthest_behind(view: View) -> float:
    """Points behind this are behind a tilted camera too, so `project` moves them up to it."""
    return (_NEAREST_DEPTH - 1) / (view.camera.depth[1] * view.scale)


@kernel
def add_line(
    changes: Changes, layer: int, view: View, start: Point, end: Point, weight: float
) -> None:
    """Add an edge of a polygon that runs anticlockwise on the ground."""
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


@kernel
def add_quad(changes: Changes, layer: int, view: View, corners: Quad, weight: float) -> None:
    for side in range(4):
        add_line(changes, layer, view, corners[side], corners[(side + 1) & 3], weight)


@kernel
def in_view(view: View, x: float, y: float, reach: float) -> bool:
    """Return whether something within `reach` of a point of the world may show in the scene."""
    point, (left, right, top, bottom) = from_car(view, x, y), view.camera.sides
    across = min(_at(view, left, point), _at(view, right, point))
    return min(across, _at(view, top, point), _at(view, bottom, point)) > -reach * view.scale


@kernel
def sees_beyond(view: View, limit: float) -> bool:
    """Return whether the scene shows a point further than `limit` from the origin along an axis."""
    for right, ahead in view.camera.corners:
        x = view.x + (right * view.cos - ahead * view.sin) / view.scale
        y = view.y + (right * view.sin + ahead * view.cos) / view.scale
        if max(abs(x), abs(y)) > limit:
            return True
    return False
