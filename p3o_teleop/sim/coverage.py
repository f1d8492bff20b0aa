"""Polygons as the share of each pixel that they cover.

An edge only notes, in each column that it crosses, how the share changes going down. Summing the
rows then gives smooth edges at a cost that follows the outlines, not the areas.
"""

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.spec import Pixels
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants.look import Masks

WHOLE = 4096
"""A wholly covered pixel. In 16 bits, a vector instruction does twice as many as in floats."""
Changes = NDArray[np.int16]
"""Shape (rows + 2, layers, width), all zero between images. Nothing reads the last two rows."""
Point = tuple[float, float]
Quad = tuple[Point, Point, Point, Point]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""
Rgb = tuple[float, float, float]


@kernel
def add_edge(changes: Changes, layer: int, start: Point, end: Point, weight: float) -> None:
    """An edge of a polygon that runs anticlockwise on the screen."""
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
    top, bottom = max(int(box[1]), 0), min(int(box[3]) + 2, masks.shape[1])
    for x in range(max(int(box[0]), 0), min(int(box[2]) + 1, image.shape[1])):
        covered = 0
        for y in range(top, bottom):
            covered += changes[y, 0, x]
            changes[y, 0, x] = 0
            if covered > WHOLE // 256:
                share = opacity * min(covered / WHOLE, 1.0)
                _blend(image, y, x, colour, share)
                for mask in range(2):
                    masks[mask, y, x] = int(masks[mask, y, x] * (1 - share) + 0.5)


@kernel
def paint_box(image: Pixels, box: Box, colour: Rgb) -> None:
    """An upright rectangle, which needs no layer."""
    left, top, right, bottom = box
    for y in range(max(int(top), 0), min(int(bottom) + 1, image.shape[0])):
        tall = min(bottom, y + 1) - max(top, y)
        for x in range(max(int(left), 0), min(int(right) + 1, image.shape[1])):
            _blend(image, y, x, colour, tall * (min(right, x + 1) - max(left, x)))


@kernel
def _blend(image: Pixels, y: int, x: int, colour: Rgb, share: float) -> None:
    for channel in range(3):
        level = image[y, x, channel]
        image[y, x, channel] = int(level + share * (colour[channel] - level) + 0.5)
