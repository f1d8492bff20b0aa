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
from p3o_teleop.utils.jit import inline_kernel, noalloc_kernel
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
_BLOCK = 8
_SHARE_BITS = 7
_FULL = 1 << _SHARE_BITS
_COARSER_BITS = 5  # from `WHOLE` to `_FULL`
_COARSER = 1 << _COARSER_BITS
_SHADE_BITS = 2  # from `WHOLE` to `_FULL × SHADE_LEVELS`

Five = tuple[int16, int16, int16, int16, int16]


class Changes(NamedTuple):
    """How the covered share of each layer changes from each row to the next."""

    cells: NDArray[int16]
    """Flattened (rows + 2, layers, width), all zero between images. The last two rows are spare."""
    rows: int
    width: int
    pieces: NDArray[np.int32]
    """Scratch space for `add_edge`."""
    kerb_rows: NDArray[np.float64]
    """The least and greatest y of the kerbs' edges. Most rows have none, and skip those layers."""


@noalloc_kernel
def add_edge(changes: Changes, layer: int, start: Point, end: Point, weight: float) -> None:
    """Add an edge of a polygon that runs anticlockwise on the screen.

    The edge is cut into pieces that span at most a column and a row. Their places and amounts
    are computed a block at a time, in vector code, and then added one by one.
    """
    (x0, y0), (x1, y1) = start, end
    if x0 > x1:
        x0, y0, x1, y1 = x1, y1, x0, y0
    else:
        weight = -weight
    rows = float(changes.rows)
    left, right = max(x0, 0.0), min(x1, float(changes.width))
    if left >= right or weight == 0 or min(y0, y1) >= rows:
        return
    if layer >= KERB_LAYER:
        changes.kerb_rows[0] = min(changes.kerb_rows[0], y0, y1)
        changes.kerb_rows[1] = max(changes.kerb_rows[1], y0, y1, 0.0)
    slope = (y1 - y0) / (x1 - x0)
    each = np.floor(min(abs(slope), abs(y1 - y0), 2 * rows)) + 1  # pieces in each column
    share, first_column = 1.0 / each, np.floor(left)
    count = (np.ceil(right) - first_column) * each
    cells, pieces, stride = changes.cells, changes.pieces, _LAYERS * changes.width
    for block in range(0, int(count), _BLOCK):
        for i in range(_BLOCK):
            number = float(np.int32(block) + np.int32(i))
            passed = np.floor((number + 0.5) * share)
            column, piece = first_column + passed, number - passed * each
            x = max(left, column)
            span = (min(right, column + 1.0) - x) * share
            y = min(max(y0 + slope * (x - x0 + (piece + 0.5) * span), 0.0), rows)
            # Rounding the running total keeps errors from adding up.
            unit = WHOLE * weight * span
            amount = np.trunc(unit * (piece + 1)) - np.trunc(unit * piece)
            if number >= count:  # Filling the last block is faster than stopping within it.
                amount, column = 0.0, first_column
            lower = np.trunc(amount * (y - np.floor(y)))
            pieces[i] = np.int32(np.floor(y) * stride + layer * changes.width + column)
            pieces[_BLOCK + i], pieces[2 * _BLOCK + i] = np.int32(amount - lower), np.int32(lower)
        for j in range(uint64(_BLOCK)):
            cell = uint64(np.uint32(pieces[j]))
            cells[cell] += pieces[uint64(_BLOCK) + j]
            cells[cell + uint64(stride)] += pieces[uint64(2 * _BLOCK) + j]


@noalloc_kernel
def paint(
    image: Pixels, masks: Masks, changes: Changes, box: Box, colour: Rgb, opacity: float
) -> None:
    """Paint what the first layer covers, all of which lies in `box`, and clear the layer."""
    top, bottom = max(int(box[1]), 0), min(int(box[3]) + 2, changes.rows)
    for x in range(max(int(box[0]), 0), min(int(box[2]) + 1, image.shape[1])):
        covered = 0
        for y in range(top, bottom):
            cell = uint64(y * _LAYERS * changes.width + x)
            covered += changes.cells[cell]
            changes.cells[cell] = 0
            if covered > WHOLE // 256:
                share = opacity * min(covered / WHOLE, 1.0)
                _blend(image, y, x, colour, share)
                for mask in range(2 if masks.shape[1] else 0):
                    masks[mask, y, x] = int(masks[mask, y, x] * (1 - share) + 0.5)


@noalloc_kernel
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


def _aligned_zeros(count: int) -> NDArray[int16]:
    """Return zeros that start on a cache line, so that no vector straddles two lines."""
    padded = np.zeros(count + 32, int16)
    return padded[-padded.ctypes.data % 64 // 2 :][:count]


def make_buffers(width: int, rows: int, *, masked: bool) -> Buffers:
    cells = _aligned_zeros((rows + 2) * _LAYERS * width)
    return Buffers(
        Changes(cells, rows, width, _aligned_zeros(6 * _BLOCK).view(np.int32), np.zeros(2)),
        _aligned_zeros(_LAYERS * width),
        np.zeros((2, rows if masked else 0, width), np.uint8),
        np.zeros(3 * width, np.uint8),
    )


@noalloc_kernel
def fill(image: Pixels, buffers: Buffers, palette: Palette) -> None:
    """Sum the layers down the image, clearing them, and mix the colours that they cover."""
    if image.shape[1] == SIZE:  # With a constant width, the loops compile to straight vector code.
        _fill(image, buffers, palette, uint64(SIZE))
    else:
        _fill(image, buffers, palette, uint64(image.shape[1]))


@inline_kernel
def _fill(image: Pixels, buffers: Buffers, palette: Palette, width: uint64) -> None:
    levels, masks = image.reshape(-1), buffers.masks
    changes, covered = buffers.changes.cells, buffers.covered
    colours = _channel(palette, 0), _channel(palette, 1), _channel(palette, 2)
    for i in range(uint64(_LAYERS) * width):
        covered[i] = 0
    kerb_rows, kerb = buffers.changes.kerb_rows, int16(0)
    above_kerbs, below_kerbs = kerb_rows[0] - 2, kerb_rows[1] + 2
    kerb_rows[0], kerb_rows[1] = buffers.changes.rows, -2
    for y in range(uint64(buffers.changes.rows)):
        start = uint64(y * uint64(_LAYERS) * width)
        for i in range(uint64(KERB_LAYER) * width):
            covered[i] += changes[start + i]
            changes[start + i] = 0
        if above_kerbs < y < below_kerbs:
            kerb = int16(0)
            for i in range(uint64(KERB_LAYER) * width, uint64(_LAYERS) * width):
                covered[i] += changes[start + i]
                changes[start + i] = 0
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


@noalloc_kernel
def drawn_level(palette: Palette, colour: int, channel: int) -> float:
    """Return a level of the palette as it appears in Gymnasium's frames."""
    return float(max(palette[colour, channel] - np.float32(SCALING_LOSS), np.float32(0)))


@noalloc_kernel
def _channel(palette: Palette, channel: int) -> Five:
    return (
        int16(drawn_level(palette, GROUND, channel)),
        int16(drawn_level(palette, PATCHES, channel)),
        int16(drawn_level(palette, ROAD, channel)),
        int16(drawn_level(palette, EVEN_KERB, channel)),
        int16(drawn_level(palette, ODD_KERB, channel)),
    )


@noalloc_kernel
def _share(covered: int16, most: int16) -> int16:
    return min(max(int16(int16(covered + _COARSER // 2) >> _COARSER_BITS), int16(0)), most)


@inline_kernel
def _mix(a: Five, b: Five, shade: int16) -> uint16:
    total = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4] + shade
    return min(uint16(uint16(total + _FULL // 2) >> _SHARE_BITS), uint16(255))
