"""Draws a Box2D episode as Gymnasium does, through a variant's camera."""

import math
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pygame
from Box2D import b2Vec2
from gymnasium.envs.box2d.car_dynamics import SIZE as CAR_UNIT
from gymnasium.envs.box2d.car_dynamics import WHEEL_R, WHEEL_W, WHEEL_WHITE
from gymnasium.envs.box2d.car_racing import GRASS_DIM, PLAYFIELD, SCALE, WINDOW_H, WINDOW_W, ZOOM
from numpy.typing import ArrayLike
from pygame import gfxdraw

from p3o_teleop.envs.box2d_kernels import Screen, draw_projected, in_sight, project, shrink_across
from p3o_teleop.sim.scene import score_font
from p3o_teleop.sim.track import Floats
from p3o_teleop.sim.world import EDGE_WIDTH
from p3o_teleop.spec import HALF_WIDTH, SCENE_HEIGHT, SIZE, Pixels
from p3o_teleop.variants import Variant
from p3o_teleop.variants.definition import projection_of
from p3o_teleop.variants.effects import CAR, EVEN_KERB, GROUND, ODD_KERB, PATCHES, ROAD, Palette

if TYPE_CHECKING:
    from p3o_teleop.envs.box2d import VariantCarRacing

_MARGIN = 3  # pixels beyond a polygon's corners that its outline might reach
_FIELD = PLAYFIELD * np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
_PATCHES = GRASS_DIM * 2 * np.mgrid[-10:10, -10:10].reshape(2, -1, 1).transpose(1, 2, 0) + (
    GRASS_DIM * np.array([(1, 0), (0, 0), (0, 1), (1, 1)])
)
_TO_SCREEN = np.array([[WINDOW_W, 0, 0], [0, -WINDOW_H, WINDOW_H], [0, 0, 1]])
"""From shares of the frame to Gymnasium's screen, on which the scene is drawn upside down."""
_STOCK_PROJECTION = projection_of(Variant("stock"))
_SCREEN_CORNERS = np.array([[0, WINDOW_W, WINDOW_W, 0], [0, 0, WINDOW_H, WINDOW_H], [1, 1, 1, 1]])
_DASHBOARD_ROWS = round(WINDOW_H * (1 - SCENE_HEIGHT))
_TALL_GAUGE = 390  # a wheel's spin beyond which its gauge may reach into the scene
_PACKING = np.array([1, 1 << 8, 1 << 16])
_NO_WARP = np.eye(3)

_Shape = tuple[list[Any], Sequence[int]]
"""A polygon of the car, in its body's coordinates, and its colour."""


class _Surfaces(threading.local):
    """All renderers of a thread draw on these, so that they stay in the processor's cache."""

    def __init__(self) -> None:
        self.scene, self.scene_pixels = _surface(WINDOW_W)
        self.screen, self.screen_pixels = _surface(WINDOW_W)
        self.narrow, self.narrow_pixels = _surface(SIZE)


def _surface(width: int) -> tuple[pygame.Surface, Screen]:
    """Return a surface of the screen's height, and an array that shares its pixels."""
    pixels = np.zeros((WINDOW_H, width), np.uint32)
    return pygame.image.frombuffer(pixels.data, (width, WINDOW_H), "RGBX"), pixels


_surfaces = _Surfaces()


class Box2DRenderer:
    """Gives Gymnasium's pixels for the stock camera, and skips what is out of sight."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self._hidden_rows = _DASHBOARD_ROWS if variant.dashboard else 0
        bottom = WINDOW_H * (1 - variant.scene_height)
        sides = [(1, 0, 0), (-1, 0, WINDOW_W), (0, 1, -bottom), (0, -1, WINDOW_H)]
        self._sides = np.add(sides, (0, 0, _MARGIN), dtype=float)
        """Each gives a positive product with the points on the inner side of the scene's edge."""
        projection = projection_of(variant)
        self._warp = _NO_WARP
        """From the stock camera's screen to this camera's."""
        if not np.array_equal(projection, _STOCK_PROJECTION):
            self._warp = _TO_SCREEN @ projection @ np.linalg.inv(_TO_SCREEN @ _STOCK_PROJECTION)
            self._corner_rays = np.linalg.solve(self._warp, _SCREEN_CORNERS).T.tolist()

    def set_track(self, env: "VariantCarRacing", palette: Palette) -> None:
        self._palette = levels = palette.astype(int)
        kerbs = {(255, 255, 255): levels[EVEN_KERB], (255, 0, 0): levels[ODD_KERB]}
        if self._variant.outline:
            road = _road_edges(env.track_layout.centres, env.track_layout.headings)
            colours = [levels[ROAD]] * len(road)
        else:
            road = np.array([corners for corners, _ in env.road_poly])
            colours = [
                kerbs[colour]
                if isinstance(colour, tuple)
                else (levels[ROAD] if self._variant.stripes else colour)
                for _, colour in env.road_poly
            ]
        self._colours = np.array([levels[PATCHES]] * len(_PATCHES) + colours, float)
        self._corners = np.concatenate([_PATCHES, road]).reshape(-1, 2)
        if not (self._variant.outline or self._variant.stripes):
            # Box2D's contacts recolour a tile in place, so give each tile its row of the table.
            is_tile = [not isinstance(colour, tuple) for _, colour in env.road_poly]
            for tile, row in zip(env.road, np.flatnonzero(is_tile), strict=True):
                tile.color = self._colours[len(_PATCHES) + row]
        self._car_parts: list[tuple[Any, list[_Shape]]] = []

    def draw(
        self, env: "VariantCarRacing", score: float, size: tuple[int, int], *, skid_marks: bool
    ) -> Pixels:
        """Return the frame without the variant's effects."""
        self._aim(env)
        self._draw_ground(env)
        self._draw_polygons()
        if skid_marks:
            self._draw_skid_marks(env.car)
        self._draw_car(env.car)

        hidden = self._hidden_rows
        top, scene = WINDOW_H - hidden, _surfaces.scene_pixels[hidden:]
        # pygame scales across and then down, so the scene can be turned upright in between, when
        # it is small. `shrink_across` rounds as pygame's code for x86 and ARM does.
        shortcut = (
            size[0] == SIZE
            and max(wheel.omega for wheel in env.car.wheels) < _TALL_GAUGE
            and pygame.transform.get_smoothscale_backend() != "GENERIC"
        )
        if not shortcut:
            _surfaces.screen_pixels[:top] = scene[::-1]
        if hidden:
            self._draw_dashboard(env, score)
        if shortcut:
            shrink_across(scene, _surfaces.narrow_pixels[:top])
            _surfaces.narrow_pixels[:top] = _surfaces.narrow_pixels[:top][::-1]
            shrink_across(_surfaces.screen_pixels[top:], _surfaces.narrow_pixels[top:])
        scaled = pygame.transform.smoothscale(
            _surfaces.narrow if shortcut else _surfaces.screen, size
        )
        levels = np.frombuffer(bytearray(pygame.image.tobytes(scaled, "RGB")), np.uint8)
        return levels.reshape(size[1], size[0], 3)

    def _aim(self, env: "VariantCarRacing") -> None:
        """Place the stock camera, with Gymnasium's arithmetic."""
        angle, (x, y) = -env.car.hull.angle, env.car.hull.position.tuple
        zoom = self._variant.zoom * (0.1 * SCALE * max(1 - env.t, 0) + ZOOM * SCALE * min(env.t, 1))
        shift = pygame.Vector2(-x * zoom, -y * zoom).rotate_rad(angle)
        cos, sin = pygame.Vector2(1, 0).rotate_rad(angle)
        self._view = cos, sin, zoom, WINDOW_W / 2 + shift[0], WINDOW_H / 4 + shift[1]

    def _project(self, points: ArrayLike) -> Floats:
        return project(np.asarray(points, float), self._view, self._warp)

    def _draw_ground(self, env: "VariantCarRacing") -> None:
        ground, (cos, sin, zoom, right, up) = self._palette[GROUND], self._view
        if self._warp is _NO_WARP:
            inside = max(map(abs, env.car.hull.position.tuple)) + WINDOW_W / zoom < PLAYFIELD
        else:
            inside = True
            for column, row, nearness in self._corner_rays:
                x, y = column - right * nearness, row - up * nearness
                reach = max(abs(cos * x + sin * y), abs(cos * y - sin * x))
                inside &= reach < PLAYFIELD * zoom * nearness
        _surfaces.scene_pixels[self._hidden_rows :].fill(ground @ _PACKING if inside else 0)
        if not inside:
            self._draw_with_pygame(self._project(_FIELD), ground)

    def _draw_polygons(self) -> None:
        """Draw the patches, tiles and kerbs that are in sight."""
        quads = self._project(self._corners).reshape(-1, 4, 3)
        shown = in_sight(quads, self._sides)
        if not draw_projected(_surfaces.scene_pixels, quads, self._colours, shown):
            for index in shown:
                self._draw_with_pygame(quads[index], self._colours[index])

    def _draw_with_pygame(self, points: Floats, colour: ArrayLike) -> None:
        """Draw a polygon of projected points, which may reach far off the screen."""
        stock = self._warp is _NO_WARP
        corners = points[:, :2].tolist() if stock else _clipped(points, self._sides)
        if len(corners) > 2:
            levels = np.minimum(colour, 255).astype(int).tolist()
            gfxdraw.aapolygon(_surfaces.scene, corners, levels)
            gfxdraw.filled_polygon(_surfaces.scene, corners, levels)

    def _draw_skid_marks(self, car: Any) -> None:
        for mark in car.particles:
            points = self._project(mark.poly)
            if points[:, 2].min() > 0.1:  # Otherwise it passes behind a tilted camera.
                line = (points[:, :2] / points[:, 2:]).tolist()
                pygame.draw.lines(_surfaces.scene, mark.color, False, line, width=2)

    def _draw_car(self, car: Any) -> None:
        """Do as `Car.draw`, which knows only the stock camera."""
        if not self._car_parts:
            car.hull.color = (self._palette[CAR] + 0.5) / 255
            self._car_parts = [(body, _shapes_of(body)) for body in car.drawlist]
        points: list[float] = []
        ends, colours = [], []
        for body, shapes in self._car_parts:
            for shape, colour in shapes if body is car.hull else shapes + _tread_marks(body.phase):
                for corner in shape:
                    points += body.GetWorldPoint(corner).tuple
                ends.append(len(points) // 2)
                colours.append(colour)
        projected = self._project(np.array(points).reshape(-1, 2))
        corners = (projected[:, :2] / projected[:, 2:]).tolist()
        for start, end, colour in zip([0, *ends], ends, colours, strict=False):
            pygame.draw.polygon(_surfaces.scene, colour, corners[start:end])

    def _draw_dashboard(self, env: "VariantCarRacing", score: float) -> None:
        env.surf = _surfaces.screen
        env._render_indicators(WINDOW_W, WINDOW_H)
        text = score_font().render(f"{score:04.0f}", True, "white", "black")
        _surfaces.screen.blit(text, text.get_rect(center=(60, WINDOW_H * 37.5 / 40)))


def _road_edges(centres: Floats, headings: Floats) -> Floats:
    """Return a thin quadrilateral along each side of each tile."""
    right = np.stack([np.cos(headings), np.sin(headings)], 1)
    quads = []
    for middle in (-HALF_WIDTH, HALF_WIDTH):
        left, other = (centres + (middle + side * EDGE_WIDTH / 2) * right for side in (-1, 1))
        quads.append(np.stack([left, other, np.roll(other, 1, 0), np.roll(left, 1, 0)], 1))
    return np.concatenate(quads)


def _shapes_of(body: Any) -> list[_Shape]:
    colour = [int(level * 255) for level in body.color]
    return [(list(map(b2Vec2, fixture.shape.vertices)), colour) for fixture in body.fixtures]


def _tread_marks(phase: float) -> list[_Shape]:
    """Return the mark that shows a wheel turning, unless it is underneath the wheel."""
    angles = phase, phase + 1.2
    if min(map(math.sin, angles)) > 0:
        return []
    front, back = (
        WHEEL_R * (math.copysign(1, math.cos(a)) if math.sin(a) > 0 else math.cos(a)) * CAR_UNIT
        for a in angles
    )
    side = WHEEL_W * CAR_UNIT
    return [([(-side, front), (side, front), (side, back), (-side, back)], WHEEL_WHITE)]


def _clipped(corners: Floats, sides: Floats) -> list[list[float]]:
    """Cut a polygon of projected points to the scene, by the Sutherland-Hodgman algorithm."""
    polygon = list(corners)
    for side in sides:
        kept = []
        for start, end in zip(polygon, polygon[1:] + polygon[:1], strict=True):
            before, after = side @ start, side @ end
            if before > 0:
                kept.append(start)
            if (before > 0) != (after > 0):
                kept.append(start + (end - start) * before / (before - after))
        polygon = kept
    return [[x / depth, y / depth] for x, y, depth in polygon]
