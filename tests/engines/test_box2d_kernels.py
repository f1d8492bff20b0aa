"""The compiled drawing calls give pygame's pixels."""

import numpy as np
import pygame
import pytest
from pygame import gfxdraw

from p3o_teleop.envs.box2d_kernels import draw_quads, shrink_across


def pixels_of(surface):
    return np.ascontiguousarray(pygame.surfarray.array2d(surface).T, np.uint32) & 0xFFFFFF


@pytest.mark.parametrize("reach", [3, 40, 3900])
def test_any_quadrilateral_is_drawn_as_pygame_draws_it(reach):
    rng = np.random.default_rng(reach)
    theirs, ours = pygame.Surface((80, 60), depth=32), np.zeros((60, 80), np.uint32)
    for _ in range(1000):
        quad = rng.integers(0, (80, 60)) + rng.integers(-reach, reach, (4, 2))
        colour = rng.integers(0, 256, 3).tolist()
        gfxdraw.aapolygon(theirs, quad.tolist(), colour)
        gfxdraw.filled_polygon(theirs, quad.tolist(), colour)
        draw_quads(ours, quad[None], np.uint32([theirs.map_rgb(colour) & 0xFFFFFF]))
        assert np.array_equal(ours, pixels_of(theirs)), quad


def test_rows_shrink_as_pygame_shrinks_them():
    if pygame.transform.get_smoothscale_backend() == "GENERIC":
        pytest.skip("pygame rounds differently on this processor, so the kernel is not used")
    rng = np.random.default_rng(0)
    screen = np.tile(rng.integers(0, 2**24, 1000, np.uint32), (1001, 1))
    for x in range(1000):  # Each row differs from the one above in one pixel.
        screen[x + 1 :, x] = rng.integers(2**24)
    surface = pygame.Surface((1000, 1001), depth=32)
    pygame.surfarray.blit_array(surface, screen.T)
    narrow = np.zeros((1001, 96), np.uint32)
    shrink_across(screen, narrow)
    assert np.array_equal(narrow, pixels_of(pygame.transform.smoothscale(surface, (96, 1001))))
