"""Draws the dashboard: the score, speed, wheel speeds, steering and spin."""

from functools import cache, lru_cache

import numpy as np
import pygame
from numpy.typing import NDArray

from p3o_teleop.sim.coverage import Rgb, paint_box
from p3o_teleop.sim.raster import SCALING_LOSS
from p3o_teleop.spec import SCENE_HEIGHT, Pixels, Pose
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants.projection import SCREEN_HEIGHT, SCREEN_WIDTH

Digits = NDArray[np.uint8]
"""Shape (4 places, 11 glyphs, rows, columns): each glyph alone in the dashboard's left corner."""
NO_DIGITS = np.zeros((4, 11, 0, 0), np.uint8)

_GLYPHS = "0123456789-"
_FULL = 255 - SCALING_LOSS
_GRID = 40  # the gauges are laid out on a grid of this many cells each way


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
    return digits


@kernel
def draw_dashboard(image: Pixels, top: int, pose: Pose, digits: Digits) -> None:
    levels = image[top:].reshape(-1)
    for i in range(len(levels)):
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
            for x in range(digits.shape[3]):
                level = digits[place, glyph, y, x]
                if level > 0:
                    for channel in range(3):
                        image[top + y, x, channel] = min(image[top + y, x, channel] + level, 255)


@kernel
def _gauge(image: Pixels, x: float, y: float, width: float, height: float, colour: Rgb) -> None:
    """A bar from (x, y), in grid cells. Like pygame's, it includes its far edges' pixels."""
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
