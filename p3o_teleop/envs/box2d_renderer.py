"""Draws a Box2D episode as Gymnasium does, through a variant's camera."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pygame
from gymnasium.envs.box2d.car_dynamics import SIZE as CAR_UNIT
from gymnasium.envs.box2d.car_dynamics import WHEEL_R, WHEEL_W, WHEEL_WHITE
from gymnasium.envs.box2d.car_racing import GRASS_DIM, PLAYFIELD, SCALE, WINDOW_H, WINDOW_W, ZOOM
from numpy.typing import NDArray
from pygame import gfxdraw

from p3o_teleop.envs.box2d_kernels import Screen, draw_quads, shrink_across
from p3o_teleop.sim.scene import score_font
from p3o_teleop.sim.track import HALF_WIDTH, Floats
from p3o_teleop.sim.world import EDGE_WIDTH
from p3o_teleop.spec import SCENE_HEIGHT, SIZE, Pixels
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
_FAR_OFF_SCREEN = 4000  # pygame's coordinates have 16 bits, and long edges are slow to draw


class Box2DRenderer:
    """Gives Gymnasium's pixels for the stock camera, and skips what is out of sight."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self._scene, self._scene_pixels = _surface(WINDOW_W)
        self._screen, self._screen_pixels = _surface(WINDOW_W)
        self._narrow, self._narrow_pixels = _surface(SIZE)
        bottom = WINDOW_H * (1 - variant.scene_height)
        sides = [(1, 0, 0), (-1, 0, WINDOW_W), (0, 1, -bottom), (0, -1, WINDOW_H)]
        self._sides = np.add(sides, (0, 0, _MARGIN))
        """Each gives a positive product with the points on the inner side of the scene's edge."""
        projection = projection_of(variant)
        self._warp: Floats | None = None
        """From the stock camera's screen to this camera's, unless they are the same."""
        if not np.array_equal(projection, _STOCK_PROJECTION):
            self._warp = _TO_SCREEN @ projection @ np.linalg.inv(_TO_SCREEN @ _STOCK_PROJECTION)
            self._corner_rays = np.linalg.solve(self._warp, _SCREEN_CORNERS)

    def set_track(self, env: "VariantCarRacing", palette: Palette) -> None:
        self._palette = levels = palette.astype(int)
        kerbs = {(255, 255, 255): levels[EVEN_KERB], (255, 0, 0): levels[ODD_KERB]}
        if self._variant.outline:
            road = _road_edges(env.track_layout.centres, env.track_layout.headings)
            colours = [levels[ROAD]] * len(road)
        else:
            road = np.array([corners for corners, _ in env.road_poly])
            colours = [
                # Box2D's contacts recolour a tile through this very array, so it is not copied.
                kerbs[colour]
                if isinstance(colour, tuple)
                else (levels[ROAD] if self._variant.stripes else colour)
                for _, colour in env.road_poly
            ]
        self._colours = [levels[PATCHES]] * len(_PATCHES) + colours
        self._corners = np.concatenate([_PATCHES, road]).T.copy()  # (x or y, corner, polygon)
        self._car_parts: list[tuple[Any, list[Any]]] = []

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

        hidden = _DASHBOARD_ROWS if self._variant.dashboard else 0
        top, scene = WINDOW_H - hidden, self._scene_pixels[hidden:]
        # pygame scales across and then down, so the scene can be turned upright in between, when
        # it is small. `shrink_across` rounds as pygame's code for x86 and ARM does.
        shortcut = (
            size[0] == SIZE
            and max(wheel.omega for wheel in env.car.wheels) < _TALL_GAUGE
            and pygame.transform.get_smoothscale_backend() != "GENERIC"
        )
        if not shortcut:
            self._screen_pixels[:top] = scene[::-1]
        if hidden:
            self._draw_dashboard(env, score)
        if shortcut:
            shrink_across(scene, self._narrow_pixels[:top])
            self._narrow_pixels[:top] = self._narrow_pixels[:top][::-1]
            shrink_across(self._screen_pixels[top:], self._narrow_pixels[top:])
        scaled = pygame.transform.smoothscale(self._narrow if shortcut else self._screen, size)
        levels = np.frombuffer(bytearray(pygame.image.tobytes(scaled, "RGB")), np.uint8)
        return levels.reshape(size[1], size[0], 3)

    def _aim(self, env: "VariantCarRacing") -> None:
        """Place the stock camera, with Gymnasium's arithmetic."""
        self._angle, (x, y) = -env.car.hull.angle, env.car.hull.position
        self._zoom = self._variant.zoom * (
            0.1 * SCALE * max(1 - env.t, 0) + ZOOM * SCALE * min(env.t, 1)
        )
        shift = pygame.Vector2(-x * self._zoom, -y * self._zoom).rotate_rad(self._angle)
        self._shift = WINDOW_W / 2 + shift[0], WINDOW_H / 4 + shift[1]
        self._cos, self._sin = pygame.Vector2(1, 0).rotate_rad(self._angle)

    def _project(self, x: Floats, y: Floats) -> Floats:
        """Return (column × depth, row × depth, depth) for points of the world."""
        points = np.ones((3, *x.shape))
        points[0] = (self._cos * x - self._sin * y) * self._zoom + self._shift[0]
        points[1] = (self._sin * x + self._cos * y) * self._zoom + self._shift[1]
        if self._warp is None:
            return points
        return (self._warp @ points.reshape(3, -1)).reshape(points.shape)

    def _draw_ground(self, env: "VariantCarRacing") -> None:
        ground = self._palette[GROUND]
        if self._warp is None:
            inside = max(map(abs, env.car.hull.position)) + WINDOW_W / self._zoom < PLAYFIELD
        else:
            x, y, nearness = self._corner_rays
            x, y = x - self._shift[0] * nearness, y - self._shift[1] * nearness
            reach = np.abs([self._cos * x + self._sin * y, self._cos * y - self._sin * x])
            inside = (reach < PLAYFIELD * self._zoom * nearness).all()
        self._scene_pixels.fill(ground @ _PACKING if inside else 0)
        if not inside:
            self._draw_with_pygame(self._project(*_FIELD.T), ground)

    def _draw_polygons(self) -> None:
        """Draw the patches, tiles and kerbs that are in sight."""
        points = self._project(*self._corners)
        inside = (self._sides @ points.reshape(3, -1)).reshape(4, 4, -1)
        shown = np.flatnonzero(inside.max(1).min(0) > 0)
        colours = np.minimum([self._colours[i] for i in shown.tolist()], 255).astype(int)
        points, colours = points[..., shown], colours.reshape(-1, 3)
        if (np.abs(points[:2]) < _FAR_OFF_SCREEN * points[2]).all():
            quads = np.ascontiguousarray((points[:2] / points[2]).T, np.int64)
            draw_quads(self._scene_pixels, quads, (colours @ _PACKING).astype(np.uint32))
        else:
            for quad, colour in zip(np.moveaxis(points, 2, 0), colours, strict=True):
                self._draw_with_pygame(quad, colour)

    def _draw_with_pygame(self, points: Floats, colour: NDArray[np.int64]) -> None:
        """Draw a polygon of projected points, which may reach far off the screen."""
        corners = points[:2].T.tolist() if self._warp is None else _clipped(points.T, self._sides)
        if len(corners) > 2:
            gfxdraw.aapolygon(self._scene, corners, colour.tolist())
            gfxdraw.filled_polygon(self._scene, corners, colour.tolist())

    def _draw_skid_marks(self, car: Any) -> None:
        for mark in car.particles:
            points = self._project(*np.array(mark.poly).T)
            if points[2].min() > 0.1:  # Otherwise it passes behind a tilted camera.
                line = (points[:2] / points[2]).T.tolist()
                pygame.draw.lines(self._scene, mark.color, False, line, width=2)

    def _draw_car(self, car: Any) -> None:
        """Do as `Car.draw`, which knows only the stock camera."""
        if not self._car_parts:
            car.hull.color = (self._palette[CAR] + 0.5) / 255
            self._car_parts = [
                (body, [fixture.shape.vertices for fixture in body.fixtures])
                for body in car.drawlist
            ]
        points, ends, colours = [], [], []
        for body, shapes in self._car_parts:
            transform, colour = body.transform, [int(level * 255) for level in body.color]
            parts = [(shape, colour) for shape in shapes]
            if body is not car.hull:
                parts += [(mark, list(WHEEL_WHITE)) for mark in _tread_mark(body.phase)]
            for shape, colour in parts:
                points += [(transform * corner).tuple for corner in shape]
                ends.append(len(points))
                colours.append(colour)
        projected = self._project(*np.array(points).T)
        corners = (projected[:2] / projected[2]).T.tolist()
        for start, end, colour in zip([0, *ends], ends, colours, strict=False):
            pygame.draw.polygon(self._scene, colour, corners[start:end])

    def _draw_dashboard(self, env: "VariantCarRacing", score: float) -> None:
        env.surf = self._screen
        env._render_indicators(WINDOW_W, WINDOW_H)
        text = score_font().render(f"{score:04.0f}", True, "white", "black")
        self._screen.blit(text, text.get_rect(center=(60, WINDOW_H * 37.5 / 40)))


def _surface(width: int) -> tuple[pygame.Surface, Screen]:
    """Return a surface of the screen's height, and an array that shares its pixels."""
    pixels = np.zeros((WINDOW_H, width), np.uint32)
    return pygame.image.frombuffer(pixels.data, (width, WINDOW_H), "RGBX"), pixels


def _road_edges(centres: Floats, headings: Floats) -> Floats:
    """Return a thin quadrilateral along each side of each tile."""
    right = np.stack([np.cos(headings), np.sin(headings)], 1)
    quads = []
    for middle in (-HALF_WIDTH, HALF_WIDTH):
        left, other = (centres + (middle + side * EDGE_WIDTH / 2) * right for side in (-1, 1))
        quads.append(np.stack([left, other, np.roll(other, 1, 0), np.roll(left, 1, 0)], 1))
    return np.concatenate(quads)


def _tread_mark(phase: float) -> Iterator[list[tuple[float, float]]]:
    """Yield the mark that shows a wheel turning, unless it is underneath the wheel."""
    angles = phase, phase + 1.2
    if min(map(math.sin, angles)) <= 0:
        front, back = (
            WHEEL_R * (math.copysign(1, math.cos(a)) if math.sin(a) > 0 else math.cos(a)) * CAR_UNIT
            for a in angles
        )
        side = WHEEL_W * CAR_UNIT
        yield [(-side, front), (side, front), (side, back), (-side, back)]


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
