"""Compiled equivalents of the pygame calls that take most of a Box2D frame's time.

They round as pygame does, so they give the same pixels. The tests compare them with pygame.
"""

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from p3o_teleop.utils.jit import exact_kernel, inline_kernel

Screen = NDArray[np.uint32]
"""Shape (rows, columns), with one byte for each of red, green and blue."""
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Point = tuple[int, int]
View = tuple[float, float, float, float, float]
"""The stock camera: the cosine and sine of its angle, its zoom, and its shift in pixels."""

_OUTER_BYTES, _MIDDLE_BYTE = 0xFF00FF, 0x00FF00
_WHOLE_PIXEL = 1 << 14  # the fixed-point unit of `smoothscale`
_FAR_OFF_SCREEN = 4000  # pygame's coordinates have 16 bits, and long edges are slow to draw


@exact_kernel
def project(points: Floats, view: View, warp: Floats) -> Floats:
    """Return (column × depth, row × depth, depth) for each (x, y) of the world.

    The stock camera, with Gymnasium's arithmetic, comes first. `warp` leads from its screen.
    """
    cos, sin, zoom, right, up = view
    projected = np.empty((len(points), 3))
    for i in range(len(points)):
        column = (cos * points[i, 0] - sin * points[i, 1]) * zoom + right
        row = (sin * points[i, 0] + cos * points[i, 1]) * zoom + up
        for axis in range(3):
            projected[i, axis] = warp[axis, 0] * column + warp[axis, 1] * row + warp[axis, 2]
    return projected


@exact_kernel
def in_sight(quads: Floats, sides: Floats) -> Ints:
    """Return the indices of the projected quads that have a corner inside each of the sides."""
    shown = np.ones(len(quads), np.bool_)
    for i in range(len(quads)):
        for side in range(len(sides)):
            a, b, c, inside = sides[side, 0], sides[side, 1], sides[side, 2], False
            for j in range(4):
                inside |= a * quads[i, j, 0] + b * quads[i, j, 1] + c * quads[i, j, 2] > 0
            if not inside:
                shown[i] = False
                break
    return np.flatnonzero(shown)


@exact_kernel
def draw_projected(screen: Screen, quads: Floats, colours: Floats, shown: Ints) -> bool:
    """Draw the shown quads. If any reaches far off the screen, draw none and return False."""
    corners, packed = np.empty((len(shown), 4, 2), np.int64), np.zeros(len(shown), np.uint32)
    for i, quad in enumerate(shown):
        for corner in range(4):
            for axis in range(2):
                scaled, depth = quads[quad, corner, axis], quads[quad, corner, 2]
                if abs(scaled) >= _FAR_OFF_SCREEN * depth:
                    return False
                corners[i, corner, axis] = int(scaled / depth)
        for channel in range(3):
            packed[i] |= min(int(colours[quad, channel]), 255) << 8 * channel
    draw_quads(screen, corners, packed)
    return True


@exact_kernel
def draw_quads(screen: Screen, quads: Ints, colours: NDArray[np.uint32]) -> None:
    """Do as `aapolygon` and then `filled_polygon`, for corners of shape (quads, 4, 2)."""
    for i in range(len(quads)):
        quad = quads[i]
        for corner in range(4):
            start, end = quad[corner], quad[(corner + 1) & 3]
            _draw_line(screen, (start[0], start[1]), (end[0], end[1]), colours[i])
        _fill_quad(screen, quad, colours[i])


@exact_kernel
def _fill_quad(screen: Screen, quad: Ints, colour: int) -> None:
    height, width = screen.shape
    first, last = quad[:, 1].min(), quad[:, 1].max()
    crossings = np.empty(4, np.int64)  # in 65,536ths of a pixel, in order
    for y in range(max(first, 0), min(last + 1, height)):
        count = 0
        for corner in range(4):
            low, high = corner, (corner + 1) & 3
            if quad[low, 1] > quad[high, 1]:
                low, high = high, low
            x0, y0, x1, y1 = quad[low, 0], quad[low, 1], quad[high, 0], quad[high, 1]
            if y0 <= y < y1 or y0 < y == y1 == last:
                x, place = (x0 << 16) + ((y - y0) << 16) // (y1 - y0) * (x1 - x0), count
                while place and crossings[place - 1] > x:
                    crossings[place] = crossings[place - 1]
                    place -= 1
                crossings[place] = x
                count += 1
        for pair in range(0, count, 2):
            a, b = (crossings[pair] + 32769) >> 16, (crossings[pair + 1] + 32767) >> 16
            for x in range(uint64(max(min(a, b), 0)), uint64(min(max(a, b, -1) + 1, width))):
                screen[uint64(y), x] = colour


@exact_kernel
def _draw_line(screen: Screen, start: Point, end: Point, colour: int) -> None:
    """Draw an antialiased line by Wu's algorithm."""
    visible, (x0, y0), (x1, y1) = _clip_line(start, end, screen.shape[1] - 1, len(screen) - 1)
    if not visible:
        return
    if x0 == x1 or y0 == y1:
        screen[min(y0, y1) : max(y0, y1) + 1, min(x0, x1) : max(x0, x1) + 1] = colour
        return
    screen[y0, x0] = colour
    if y0 > y1:
        x0, y0, x1, y1 = x1, y1, x0, y0
    across, down, sign = abs(x1 - x0), y1 - y0, 1 if x1 > x0 else -1
    # Steps along the longer axis and the shorter one, as offsets into the flattened screen.
    along, aside = (screen.shape[1], sign) if down > across else (sign, screen.shape[1])
    length, pixels = max(across, down), screen.reshape(-1)
    slope = (min(across, down) << 16) // length
    for step in range(1, length):
        pixel = y0 * screen.shape[1] + x0 + step * along + (step * slope >> 16) * aside
        near, far, share = uint64(pixel), uint64(pixel + aside), step * slope >> 8 & 255
        pixels[near] = _blend(pixels[near], colour, 255 - share)
        pixels[far] = _blend(pixels[far], colour, share)


@inline_kernel
def _blend(old: int, new: int, share: int) -> int:
    alpha = 255 * share >> 8
    outer = (old & _OUTER_BYTES) * (256 - alpha) + (new & _OUTER_BYTES) * alpha
    middle = (old & _MIDDLE_BYTE) * (256 - alpha) + (new & _MIDDLE_BYTE) * alpha
    return outer >> 8 & _OUTER_BYTES | middle >> 8 & _MIDDLE_BYTE


@exact_kernel
def _clip_line(start: Point, end: Point, right: int, bottom: int) -> tuple[bool, Point, Point]:
    """Cut a line to the screen, one side at a time. Return whether any is left, and its ends."""
    (x0, y0), (x1, y1) = start, end
    while min(x0, x1) <= right and max(x0, x1) >= 0 and min(y0, y1) <= bottom and max(y0, y1) >= 0:
        if 0 <= x0 <= right and 0 <= y0 <= bottom:
            if 0 <= x1 <= right and 0 <= y1 <= bottom:
                return True, (x0, y0), (x1, y1)
            x0, y0, x1, y1 = x1, y1, x0, y0
        x, y = min(max(x0, 0), right), min(max(y0, 0), bottom)
        if x0 == x1:
            y0 = y
            continue
        slope = float32(y1 - y0) / float32(x1 - x0)
        if x != x0:
            x0, y0 = x, y0 + int(float32(x - x0) * slope)
        else:
            x0, y0 = x0 + int(float32(y - y0) / slope), y
    return False, start, end


@exact_kernel
def shrink_across(screen: Screen, narrow: Screen) -> None:
    """Do as `smoothscale` to fewer columns. The screen's width must be a multiple of 8.

    Most of a row equals the row above it, so only the pixels near a difference are computed.
    """
    width, columns = screen.shape[1], narrow.shape[1]
    span = _WHOLE_PIXEL * width // columns
    reciprocal = (_WHOLE_PIXEL << 16) // span
    column_of = np.arange(0, width + 1, 8) * _WHOLE_PIXEL // span
    differs = np.ones(width, np.uint8)
    groups = differs.view(np.uint64)
    for y in range(uint64(len(screen))):
        if y:
            above = y - uint64(1)
            for x in range(uint64(width)):
                differs[x] = screen[y, x] != screen[above, x]
            for x in range(uint64(columns)):
                narrow[y, x] = narrow[above, x]
        done = 0
        for group in range(uint64(len(groups))):
            if groups[group]:
                first = max(column_of[group], done)
                done = min(column_of[group + uint64(1)] + 1, columns)
                for column in range(first, done):
                    narrow[y, uint64(column)] = _average(screen, y, column * span, span, reciprocal)


@inline_kernel
def _average(screen: Screen, y: int, start: int, span: int, reciprocal: int) -> int:
    """Return the mean colour of a span of a row, which is given in fixed point."""
    first, last = (start - 1) // _WHOLE_PIXEL, (start + span - 1) // _WHOLE_PIXEL
    head, tail = (first + 1) * _WHOLE_PIXEL - start, start + span - last * _WHOLE_PIXEL
    left, right = int(screen[y, uint64(max(first, 0))]), int(screen[y, uint64(last)])
    outer = middle = 0
    for x in range(uint64(first + 1), uint64(last)):
        outer += screen[y, x] & _OUTER_BYTES
        middle += screen[y, x] & _MIDDLE_BYTE
    red = (outer & 0xFFFF) + _part(left, head) + _part(right, tail)
    green = (middle >> 8) + _part(left >> 8, head) + _part(right >> 8, tail)
    blue = (outer >> 16) + _part(left >> 16, head) + _part(right >> 16, tail)
    return red * reciprocal >> 16 | green * reciprocal >> 16 << 8 | blue * reciprocal >> 16 << 16


@inline_kernel
def _part(colour: int, share: int) -> int:
    """Return a fixed-point share of a colour's lowest byte."""
    return (colour & 255) * share // _WHOLE_PIXEL
