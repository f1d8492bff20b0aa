"""Compiled equivalents of the three pygame calls that take most of a Box2D frame's time.

They round as pygame does, so they give the same pixels. The tests compare them with pygame.
"""

import numpy as np
from numpy import float32, uint64
from numpy.typing import NDArray

from p3o_teleop.utils.jit import exact_kernel

Screen = NDArray[np.uint32]
"""Shape (rows, columns), with one byte for each of red, green and blue."""
Ints = NDArray[np.int64]
Point = tuple[int, int]

_OUTER_BYTES, _MIDDLE_BYTE = 0xFF00FF, 0x00FF00
_WHOLE_PIXEL = 1 << 14  # the fixed-point unit of `smoothscale`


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


@exact_kernel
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
        for group in range(len(groups)):
            if groups[group]:
                first = max(8 * group * _WHOLE_PIXEL // span, done)
                done = min(8 * (group + 1) * _WHOLE_PIXEL // span + 1, columns)
                for column in range(first, done):
                    narrow[y, column] = _average(screen, uint64(y), column * span, span)


@exact_kernel
def _average(screen: Screen, y: np.uint64, start: int, span: int) -> int:
    """Return the mean colour of a span of a row, which is given in fixed point."""
    first, last = (start - 1) // _WHOLE_PIXEL, (start + span - 1) // _WHOLE_PIXEL
    outer = middle = 0
    for x in range(uint64(first + 1), uint64(last)):
        outer += screen[y, x] & _OUTER_BYTES
        middle += screen[y, x] & _MIDDLE_BYTE
    head, tail = (first + 1) * _WHOLE_PIXEL - start, start + span - last * _WHOLE_PIXEL
    left, right = int(screen[y, max(first, 0)]), int(screen[y, last])
    reciprocal, colour = (_WHOLE_PIXEL << 16) // span, 0
    for shift, whole in ((0, outer & 0xFFFF), (8, middle >> 8), (16, outer >> 16)):
        ends = (left >> shift & 255) * head // _WHOLE_PIXEL
        ends += (right >> shift & 255) * tail // _WHOLE_PIXEL
        colour |= ((whole + ends) * reciprocal >> 16) << shift
    return colour
