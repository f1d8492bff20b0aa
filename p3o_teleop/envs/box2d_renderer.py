"""Draws a Box2D episode with Gymnasium's own pygame calls, through a variant's camera."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pygame
from gymnasium.envs.box2d.car_dynamics import SIZE as CAR_UNIT
from gymnasium.envs.box2d.car_dynamics import WHEEL_R, WHEEL_W, WHEEL_WHITE
from gymnasium.envs.box2d.car_racing import GRASS_DIM, PLAYFIELD, SCALE, WINDOW_H, WINDOW_W, ZOOM
from pygame import gfxdraw

from p3o_teleop.sim.dashboard import score_font
from p3o_teleop.sim.raster import EDGE_WIDTH
from p3o_teleop.sim.track import HALF_WIDTH, Floats
from p3o_teleop.spec import SCENE_HEIGHT, Pixels
from p3o_teleop.variants import Variant
from p3o_teleop.variants.look import CAR, EVEN_KERB, GROUND, ODD_KERB, PATCHES, ROAD, Palette
from p3o_teleop.variants.projection import projection_of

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
_FAR_OFF_SCREEN = 4000  # pygame's coordinates have 16 bits, and long edges are slow to draw


class Box2DRenderer:
    """Gives Gymnasium's pixels for the stock camera, and skips what is out of sight."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self._scene, self._screen = (pygame.Surface((WINDOW_W, WINDOW_H)) for _ in range(2))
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
            road = _road_edges(env.course.centres, env.course.headings)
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

    def draw(self, env: "VariantCarRacing", score: float, width: int, height: int) -> Pixels:
        """Return the frame without the variant's effects."""
        self._aim(env)
        self._draw_ground(env)
        self._draw_polygons()
        self._draw_car(env.car)

        # pygame scales across and then down, so the scene can be turned upright in between, when
        # it is small. Only the rows that the dashboard reaches are turned at full size.
        top = self._draw_dashboard(env, score) if self._variant.dashboard else WINDOW_H
        narrow = pygame.Surface((width, WINDOW_H))
        scene = self._scene.subsurface(0, WINDOW_H - top, WINDOW_W, top)
        scene = pygame.transform.smoothscale(scene, (width, top))
        narrow.blit(pygame.transform.flip(scene, False, True))
        if top < WINDOW_H:
            dashboard = self._screen.subsurface(0, top, WINDOW_W, WINDOW_H - top)
            narrow.blit(pygame.transform.smoothscale(dashboard, (width, WINDOW_H - top)), (0, top))
        scaled = pygame.transform.smoothscale(narrow, (width, height))
        levels = np.frombuffer(bytearray(pygame.image.tobytes(scaled, "RGB")), np.uint8)
        return levels.reshape(height, width, 3)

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
        ground = self._palette[GROUND].tolist()
        if self._warp is None:
            inside = max(map(abs, env.car.hull.position)) + WINDOW_W / self._zoom < PLAYFIELD
        else:
            x, y, nearness = self._corner_rays
            x, y = x - self._shift[0] * nearness, y - self._shift[1] * nearness
            reach = np.abs([self._cos * x + self._sin * y, self._cos * y - self._sin * x])
            inside = (reach < PLAYFIELD * self._zoom * nearness).all()
        self._scene.fill(ground if inside else "black")
        if not inside:
            self._fill(self._on_screen(self._project(*_FIELD.T[..., None]))[0], ground)

    def _draw_polygons(self) -> None:
        """Draw the patches, tiles and kerbs that are in sight."""
        points = self._project(*self._corners)
        inside = (self._sides @ points.reshape(3, -1)).reshape(4, 4, -1)
        shown = np.flatnonzero(inside.max(1).min(0) > 0)
        colours = np.minimum([self._colours[i] for i in shown], 255).astype(int).tolist()
        for corners, colour in zip(self._on_screen(points[..., shown]), colours, strict=True):
            self._fill(corners, colour)

    def _on_screen(self, points: Floats) -> list[list[list[float]]]:
        """Turn projected points of shape (3, corners, polygons) into lists of corners."""
        polygons: list[list[list[float]]] = (points[:2] / np.maximum(points[2], 1e-9)).T.tolist()
        if self._warp is None:
            return polygons
        for i in np.flatnonzero((np.abs(points[:2]) > _FAR_OFF_SCREEN * points[2]).any((0, 1))):
            polygons[i] = _clipped(points[..., i].T, self._sides)
        return polygons

    def _fill(self, corners: list[list[float]], colour: list[int]) -> None:
        if len(corners) > 2:
            gfxdraw.aapolygon(self._scene, corners, colour)
            gfxdraw.filled_polygon(self._scene, corners, colour)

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

    def _draw_dashboard(self, env: "VariantCarRacing", score: float) -> int:
        """Draw it upright, and return its top row. A spinning wheel's gauge enters the scene."""
        edge = round(WINDOW_H * SCENE_HEIGHT)
        tallest = max(wheel.omega for wheel in env.car.wheels) * 0.01
        top = min(max(int(WINDOW_H * (39 - tallest) / 40) - _MARGIN, 1), edge)
        if top < edge:
            scene = pygame.surfarray.pixels2d(self._scene)[:, ::-1]
            pygame.surfarray.pixels2d(self._screen)[:, top:edge] = scene[:, top:edge]
        env.surf = self._screen
        env._render_indicators(WINDOW_W, WINDOW_H)
        text = score_font().render(f"{score:04.0f}", True, "white", "black")
        self._screen.blit(text, text.get_rect(center=(60, WINDOW_H * 37.5 / 40)))
        return top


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
