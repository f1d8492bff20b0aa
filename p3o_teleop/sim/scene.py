"""Draws a whole frame of a variant, dashboard included, from a track and a pose."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pygame
from numpy.typing import NDArray

from p3o_teleop.sim.raster import SCALING_LOSS, Buffers, Rgb, make_buffers, paint_box
from p3o_teleop.sim.track import KERB_SIDE, Road, Track, make_track
from p3o_teleop.sim.world import (
    FLAT,
    OUTLINED,
    SHADED,
    Camera,
    camera_of,
    draw_car,
    draw_world,
    view_of,
)
from p3o_teleop.spec import SCENE_HEIGHT, SIZE, ZOOM_IN_FRAMES, Pixels, Pose
from p3o_teleop.utils.jit import noalloc_kernel
from p3o_teleop.variants import Colour, Variant
from p3o_teleop.variants.definition import SCREEN_HEIGHT, SCREEN_WIDTH
from p3o_teleop.variants.effects import Effects, Palette, compose, effects_of, palette_of

_GHOST_OPACITY = 0.6
_SAMPLE_TRACK = 1_000_000

Digits = NDArray[np.uint8]
"""Shape (4 places, 11 glyphs, rows, levels of a row): each glyph alone in the score's corner."""
NO_DIGITS = np.zeros((4, 11, 0, 0), np.uint8)

_GLYPHS = "0123456789-"
_FULL = 255 - SCALING_LOSS
_GRID = 40  # the gauges are laid out on a grid of this many cells each way


class Renderer(NamedTuple):
    """The state for drawing one variant at one size. Only one thread may use it at a time."""

    buffers: Buffers
    effects: Effects
    digits: Digits
    camera: Camera
    road_style: int


def make_renderer(
    variant: Variant, width: int, height: int, *, show_score: bool = True
) -> Renderer:
    digits = digits_of(width, height) if show_score else NO_DIGITS
    effects = effects_of(variant, width, height)
    buffers = make_buffers(width, effects.rows, masked=variant.textured)
    road_style = OUTLINED if variant.outline else FLAT if variant.stripes else SHADED
    return Renderer(buffers, effects, digits, camera_of(variant, width, height), road_style)


@noalloc_kernel
def draw_frame(
    image: Pixels,
    renderer: Renderer,
    road: Road,
    pose: Pose,
    palette: Palette,
    frame: int,
    look_seed: int,
) -> None:
    buffers, effects = renderer.buffers, renderer.effects
    view = view_of(renderer.camera, pose, frame)
    draw_world(image, buffers, view, road, pose, palette, renderer.road_style)
    if effects.rows < len(image):
        draw_dashboard(image, effects.rows, pose, renderer.digits)
    compose(image, buffers.masks, buffers.line, effects, frame, look_seed)


class Scene:
    """Draws frames of a variant at any size, from a track and a pose."""

    def __init__(self, variant: Variant, size: tuple[int, int] = (SIZE, SIZE)) -> None:
        """`size` is (width, height). At 5:4 the world is not stretched."""
        self.variant, self.size = variant, size
        self._renderers = [
            make_renderer(variant.for_episode(season), *size)
            for season in range(len(variant.seasons) or 1)
        ]

    def _renderer_for(self, look_seed: int) -> Renderer:
        return self._renderers[look_seed % len(self._renderers)]

    def add_effects(
        self, image: Pixels, track: Track, pose: Pose, frame: int, look_seed: int
    ) -> None:
        """Add the variant's effects to a frame that another renderer drew, in place."""
        if self.variant.for_episode(look_seed).textured:
            self.draw(track, pose, frame, look_seed)  # This finds where the textures show.
        buffers, effects, *_ = self._renderer_for(look_seed)
        compose(image, buffers.masks, buffers.line, effects, frame, look_seed)

    def draw(
        self,
        track: Track,
        pose: Pose,
        frame: int,
        look_seed: int,
        ghosts: Iterable[tuple[Pose, Colour]] = (),
    ) -> Pixels:
        """`frame` counts from 0 at the start. Ghosts are other cars, drawn see-through."""
        (width, height), renderer = self.size, self._renderer_for(look_seed)
        image = np.empty((height, width, 3), np.uint8)
        pose, frame, look_seed = _plain(pose), int(frame), int(look_seed)
        palette = palette_of(self.variant, look_seed)
        nearest = np.linalg.norm(track.centres - pose[:2], axis=1).argmin()
        road = track.tiles, np.arange(len(track.centres)) <= nearest + 1
        draw_frame(image, renderer, road, pose, palette, frame, look_seed)
        for ghost, (red, green, blue) in ghosts:
            view = view_of(renderer.camera, pose, frame)
            colour: Rgb = float(red), float(green), float(blue)
            draw_car(image, renderer.buffers, view, _plain(ghost), colour, _GHOST_OPACITY)
        return image


def _plain(pose: Pose) -> Pose:
    """Convert to Python's floats, because another type would compile the kernels again."""
    return Pose(*map(float, pose))


def sample_frame(variant: Variant, size: tuple[int, int]) -> Pixels:
    """Draw a car coming to a kerbed corner, which shows every colour of the variant."""
    track = make_track(_SAMPLE_TRACK)
    tile = np.flatnonzero(track.tiles[KERB_SIDE, 20:])[0] + 18
    pose = Pose._make([*track.centres[tile], track.headings[tile], *[0.0] * 8])
    return Scene(variant, size).draw(track, pose, ZOOM_IN_FRAMES, look_seed=0)


@cache
def score_font() -> pygame.font.Font:
    pygame.font.init()
    pygame.register_quit(score_font.cache_clear)  # closing another CarRacing may quit pygame
    return pygame.font.Font(pygame.font.get_default_font(), 42)


@lru_cache(maxsize=8)
def digits_of(width: int, height: int) -> Digits:
    size = max(width // 8, 1), height - round(height * SCENE_HEIGHT)
    digits = np.zeros((4, len(_GLYPHS), size[1], size[0]), np.uint8)
    for place, glyph in np.ndindex(digits.shape[:2]):
        corner = pygame.Surface((SCREEN_WIDTH // 8, SCREEN_HEIGHT // 8))
        text = score_font().render(_GLYPHS[glyph], True, "white")
        corner.blit(text, text.get_rect(center=(25 + 23.5 * place, 50)))
        scaled = pygame.transform.smoothscale(corner, size)
        digits[place, glyph] = pygame.surfarray.array_red(scaled).T
    return digits.repeat(3, axis=3)


@noalloc_kernel
def draw_dashboard(image: Pixels, top: int, pose: Pose, digits: Digits) -> None:
    levels = image.reshape(-1)
    for i in range(np.uint64(top * image.shape[1] * 3), np.uint64(len(levels))):
        levels[i] = 0
    front, rear = (0.0, 0.0, _FULL), (51 - SCALING_LOSS, 0.0, _FULL)
    _gauge(image, 5.0, 39.0, 1.0, -0.02 * pose.speed, (_FULL, _FULL, _FULL))
    _gauge(image, 7.0, 39.0, 1.0, -0.01 * pose.front_left, front)
    _gauge(image, 8.0, 39.0, 1.0, -0.01 * pose.front_right, front)
    _gauge(image, 9.0, 39.0, 1.0, -0.01 * pose.rear_left, rear)
    _gauge(image, 10.0, 39.0, 1.0, -0.01 * pose.rear_right, rear)
    _gauge(image, 20.0, 36.0, -10 * pose.steer, 2.0, (0.0, _FULL, 0.0))
    _gauge(image, 30.0, 36.0, -0.8 * pose.spin, 2.0, (_FULL, 0.0, 0.0))

    score = round(pose.score)
    for place in range(4):
        glyph = 10 if place == 0 and score < 0 else abs(score) // (1000, 100, 10, 1)[place] % 10
        for y in range(digits.shape[2]):
            row = np.uint64((top + y) * image.shape[1] * 3)
            for i in range(np.uint64(digits.shape[3])):
                level = np.uint16(levels[row + i] + digits[place, glyph, y, i])
                levels[row + i] = min(level, np.uint16(255))


@noalloc_kernel
def _gauge(image: Pixels, x: float, y: float, width: float, height: float, colour: Rgb) -> None:
    """Draw a bar from (x, y), in grid cells. As in pygame, it includes its far edges' pixels."""
    if min(abs(width), abs(height)) < 1e-5:
        return
    across, down = image.shape[1] / SCREEN_WIDTH, image.shape[0] / SCREEN_HEIGHT
    cell_width, cell_height = SCREEN_WIDTH / _GRID, SCREEN_HEIGHT / _GRID
    box = (
        across * np.floor(cell_width * min(x, x + width)),
        down * np.floor(cell_height * min(y, y + height)),
        across * (np.floor(cell_width * max(x, x + width)) + 1),
        down * (np.floor(cell_height * max(y, y + height)) + 1),
    )
    paint_box(image, box, colour)
