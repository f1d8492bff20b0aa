"""Turns the outlines of patches, road and kerbs into coloured pixels, in one pass.

The casts keep the arithmetic in 16 bits, where numba would widen it to 64, and the indices
unsigned, so that they need no check for wrapping round.
"""

from typing import NamedTuple

import numpy as np
from numpy import int16, uint16, uint64
from numpy.typing import NDArray

from p3o_teleop.sim.coverage import WHOLE, Changes
from p3o_teleop.spec import Pixels
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants.look import (
    EVEN_KERB,
    GROUND,
    GROUND_MASK,
    ODD_KERB,
    PATCHES,
    ROAD,
    ROAD_MASK,
    Masks,
    Palette,
)

PATCH_LAYER, ROAD_LAYER, SHADE_LAYER, KERB_LAYER = range(4)
"""The kerbs take two layers, one for each colour."""
SHADE_LEVELS = 8
"""How much lighter a whole share of the shade layer makes a pixel."""

_LAYERS = 5
_SHARE_BITS = 7
_FULL = 1 << _SHARE_BITS
_COARSER = WHOLE // _FULL

Five = tuple[int16, int16, int16, int16, int16]


class Canvas(NamedTuple):
    """Scratch space for one thread and one size of image."""

    changes: Changes
    covered: NDArray[int16]
    masks: Masks


def make_canvas(width: int, rows: int) -> Canvas:
    changes = np.zeros((rows + 2, _LAYERS, width), int16)
    return Canvas(changes, np.zeros(_LAYERS * width, int16), np.zeros((2, rows, width), np.uint8))


@kernel
def fill(image: Pixels, canvas: Canvas, colours: Palette) -> None:
    """Sum the layers down the image, clearing them, and mix the colours that they cover."""
    rows, width = uint64(canvas.masks.shape[1]), uint64(image.shape[1])
    levels = image.reshape(-1)
    ground, paved = canvas.masks[GROUND_MASK].reshape(-1), canvas.masks[ROAD_MASK].reshape(-1)
    changes, covered = canvas.changes.reshape(-1), canvas.covered
    reds, greens, blues = _channel(colours, 0), _channel(colours, 1), _channel(colours, 2)
    covered[:] = 0
    for y in range(rows):
        start = y * uint64(_LAYERS) * width
        for i in range(uint64(_LAYERS) * width):
            covered[i] += changes[start + i]
            changes[start + i] = 0
        for x in range(width):
            even = _share(covered[uint64(KERB_LAYER) * width + x], int16(_FULL))
            odd = _share(covered[uint64(KERB_LAYER + 1) * width + x], int16(_FULL - even))
            road = _share(covered[uint64(ROAD_LAYER) * width + x], int16(_FULL - even - odd))
            bare = int16(_FULL - even - odd - road)
            patch = _share(covered[uint64(PATCH_LAYER) * width + x], int16(_FULL))
            patch = int16(int16(patch * bare) >> _SHARE_BITS)
            shares = int16(bare - patch), patch, road, even, odd
            shade = int16(covered[uint64(SHADE_LAYER) * width + x] // (_COARSER // SHADE_LEVELS))
            pixel = uint64(y * width + x)
            levels[uint64(3) * pixel] = _mix(shares, reds, shade)
            levels[uint64(3) * pixel + uint64(1)] = _mix(shares, greens, shade)
            levels[uint64(3) * pixel + uint64(2)] = _mix(shares, blues, shade)
            ground[pixel] = min(int16(2 * bare), int16(255))
            paved[pixel] = min(int16(2 * road), int16(255))


@kernel
def _channel(colours: Palette, channel: int) -> Five:
    level = colours[:, channel].astype(int16)
    return level[GROUND], level[PATCHES], level[ROAD], level[EVEN_KERB], level[ODD_KERB]


@kernel
def _share(covered: int16, most: int16) -> int16:
    return min(max(int16(int16(covered + _COARSER // 2) // _COARSER), int16(0)), most)


@kernel
def _mix(a: Five, b: Five, shade: int16) -> uint16:
    total = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + shade
    return min(uint16(uint16(total + _FULL // 2) >> _SHARE_BITS), uint16(255))
