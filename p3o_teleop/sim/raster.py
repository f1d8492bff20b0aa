"""Turns polygons into antialiased pixels.

An edge only records, in each column that it crosses, how the covered share changes going down.
Summing the rows then gives smooth edges at a cost that follows the outlines, not the areas.

The casts keep the arithmetic in 16 bits, where numba would widen it to 64, and keep the indices
unsigned, so that they need no check for wrapping round.
"""

from typing import NamedTuple

import numpy as np
from numpy import int16, uint16, uint64
from numpy.typing import NDArray

from p3o_teleop.spec import SIZE, Pixels
from p3o_teleop.utils.jit import inline_kernel, kernel
from p3o_teleop.variants.effects import (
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

SCALING_LOSS = 2.0
"""The number of levels by which Gymnasium's scaling down darkens every colour."""
WHOLE = 4096
"""The coverage of a whole pixel. A vector instruction takes twice as many int16s as floats."""
Changes = NDArray[np.int16]
"""Shape (rows + 2, layers, width), all zero between images. Nothing reads the last two rows."""
Point = tuple[float, float]
Quad = tuple[Point, Point, Point, Point]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""
Rgb = tuple[float, float, float]

PATCH_LAYER, ROAD_LAYER, SHADE_LAYER, KERB_LAYER = range(4)
"""The kerbs take two layers, one for each colour."""
SHADE_LEVELS = 8
"""How much lighter a whole share of the shade layer makes a pixel."""

_LAYERS = 5
_SHARE_BITS = 7
_FULL = 1 << _SHARE_BITS
_COARSER_BITS = 5  # from `WHOLE` to `_FULL`
_COARSER = 1 << _COARSER_BITS
_SHADE_BITS = 2  # from `WHOLE` to `_FULL × SHADE_LEVELS`

Five = tuple[int16, int16, int16, int16, int16]


@kernel
def add_edge(changes: Changes, layer: int, start: Point, end: Point, weight: float) -> None:
    """Add an edge of a polygon that runs anticlockwise on the screen."""
    (x0, y0), (x1, y1) = start, end
    if x0 > x1:
        x0, y0, x1, y1 = x1, y1, x0, y0
    else:
        weight = -weight
    rows = len(changes) - 2.0
    left, right = max(x0, 0.0), min(x1, changes.shape[2] * 1.0)
    if left >= right or weight == 0 or min(y0, y1) >= rows:
        return
    slope = (y1 - y0) / (x1 - x0)
    pieces = int(min(abs(slope), abs(y1 - y0), 2 * rows)) + 1  # so that none spans over a row
    share = 1.0 / pieces
    for column in range(np.uint64(left), np.uint64(np.ceil(right))):
        x = max(left, column)
        span = (min(right, column + 1.0) - x) * share
        given = 0  # rounding the running total keeps errors from adding up
        for piece in range(pieces):
            y = min(max(y0 + slope * (x - x0 + (piece + 0.5) * span), 0.0), rows)
            amount = int(WHOLE * weight * span * (piece + 1)) - given
            given += amount
            row, lower = np.uint64(int(y)), int(amount * (y - int(y)))
            changes[row, np.uint64(layer), column] += amount - lower
            changes[row + np.uint64(1), np.uint64(layer), column] += lower


@kernel
def paint(
    image: Pixels, masks: Masks, changes: Changes, box: Box, colour: Rgb, opacity: float
) -> None:
    """Paint what the first layer covers, all of which lies in `box`, and clear the layer."""
    top, bottom = max(int(box[1]), 0), min(int(box[3]) + 2, len(changes) - 2)
    for x in range(max(int(box[0]), 0), min(int(box[2]) + 1, image.shape[1])):
        covered = 0
        for y in range(top, bottom):
            covered += changes[y, 0, x]
            changes[y, 0, x] = 0
            if covered > WHOLE // 256:
                share = opacity * min(covered / WHOLE, 1.0)
                _blend(image, y, x, colour, share)
                for mask in range(2 if masks.shape[1] else 0):
                    masks[mask, y, x] = int(masks[mask, y, x] * (1 - share) + 0.5)


@kernel
def paint_box(image: Pixels, box: Box, colour: Rgb) -> None:
    """Paint an upright rectangle, which needs no layer."""
    left, top, right, bottom = box
    for y in range(max(int(top), 0), min(int(bottom) + 1, image.shape[0])):
        tall = min(bottom, y + 1) - max(top, y)
        for x in range(max(int(left), 0), min(int(right) + 1, image.shape[1])):
            _blend(image, y, x, colour, tall * (min(right, x + 1) - max(left, x)))


@inline_kernel
def _blend(image: Pixels, y: int, x: int, colour: Rgb, share: float) -> None:
    for channel in range(3):
        level = image[y, x, channel]
        image[y, x, channel] = int(level + share * (colour[channel] - level) + 0.5)


class Buffers(NamedTuple):
    """Scratch space for one thread and one size of image."""

    changes: Changes
    covered: NDArray[int16]
    masks: Masks
    """Only a variant with textures needs them. In the others they have no rows."""
    line: Pixels
    """One row of a texture, for `compose`."""


def make_buffers(width: int, rows: int, *, masked: bool) -> Buffers:
    return Buffers(
        np.zeros((rows + 2, _LAYERS, width), int16),
        np.zeros(_LAYERS * width, int16),
        np.zeros((2, rows if masked else 0, width), np.uint8),
        np.zeros(3 * width, np.uint8),
    )


@kernel
def fill(image: Pixels, buffers: Buffers, palette: Palette) -> None:
    """Sum the layers down the image, clearing them, and mix the colours that they cover."""
    if image.shape[1] == SIZE:  # With a constant width, the loops compile to straight vector code.
        _fill(image, buffers, palette, uint64(SIZE))
    else:
        _fill(image, buffers, palette, uint64(image.shape[1]))


@inline_kernel
def _fill(image: Pixels, buffers: Buffers, palette: Palette, width: uint64) -> None:
    levels, masks = image.reshape(-1), buffers.masks
    changes, covered = buffers.changes.reshape(-1), buffers.covered
    colours = _channel(palette, 0), _channel(palette, 1), _channel(palette, 2)
    for i in range(uint64(_LAYERS) * width):
        covered[i] = 0
    for y in range(uint64(len(buffers.changes) - 2)):
        start = uint64(y * uint64(_LAYERS) * width)
        for i in range(uint64(_LAYERS) * width):
            covered[i] += changes[start + i]
            changes[start + i] = 0
        kerb = int16(0)
        for i in range(uint64(KERB_LAYER) * width, uint64(_LAYERS) * width):
            kerb = max(kerb, covered[i])
        if kerb >= _COARSER // 2:
            _mix_row(levels, covered, uint64(y), width, colours, True)
        else:
            _mix_row(levels, covered, uint64(y), width, colours, False)
        if masks.shape[1]:
            for x in range(width):
                ground, patch, road, _, _ = _shares(covered, uint64(x), width, True)
                masks[GROUND_MASK, y, x] = min(int16(2 * (ground + patch)), int16(255))
                masks[ROAD_MASK, y, x] = min(int16(2 * road), int16(255))


@inline_kernel
def _mix_row(
    levels: Pixels,
    covered: NDArray[int16],
    y: uint64,
    width: uint64,
    colours: tuple[Five, Five, Five],
    kerbs: bool,
) -> None:
    for x in range(width):
        shares = _shares(covered, uint64(x), width, kerbs)
        shade = int16(covered[uint64(SHADE_LAYER) * width + x] >> _SHADE_BITS)
        pixel = uint64(3) * (y * width + x)
        levels[pixel] = _mix(shares, colours[0], shade)
        levels[pixel + uint64(1)] = _mix(shares, colours[1], shade)
        levels[pixel + uint64(2)] = _mix(shares, colours[2], shade)


@inline_kernel
def _shares(covered: NDArray[int16], x: uint64, width: uint64, kerbs: bool) -> Five:
    """Return how much of a pixel is ground, patch, road and each kerb, out of `_FULL`."""
    even = odd = int16(0)
    if kerbs:
        even = _share(covered[uint64(KERB_LAYER) * width + x], int16(_FULL))
        odd = _share(covered[uint64(KERB_LAYER + 1) * width + x], int16(_FULL - even))
    road = _share(covered[uint64(ROAD_LAYER) * width + x], int16(_FULL - even - odd))
    bare = int16(_FULL - even - odd - road)
    patch = _share(covered[uint64(PATCH_LAYER) * width + x], int16(_FULL))
    patch = int16(int16(patch * bare) >> _SHARE_BITS)
    return int16(bare - patch), patch, road, even, odd


@kernel
def drawn_level(palette: Palette, colour: int, channel: int) -> float:
    """Return a level of the palette as it appears in Gymnasium's frames."""
    return float(max(palette[colour, channel] - np.float32(SCALING_LOSS), np.float32(0)))


@kernel
def _channel(palette: Palette, channel: int) -> Five:
    return (
        int16(drawn_level(palette, GROUND, channel)),
        int16(drawn_level(palette, PATCHES, channel)),
        int16(drawn_level(palette, ROAD, channel)),
        int16(drawn_level(palette, EVEN_KERB, channel)),
        int16(drawn_level(palette, ODD_KERB, channel)),
    )


@kernel
def _share(covered: int16, most: int16) -> int16:
    return min(max(int16(int16(covered + _COARSER // 2) >> _COARSER_BITS), int16(0)), most)


@inline_kernel
def _mix(a: Five, b: Five, shade: int16) -> uint16:
    total = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + shade
    return min(uint16(uint16(total + _FULL // 2) >> _SHARE_BITS), uint16(255))
