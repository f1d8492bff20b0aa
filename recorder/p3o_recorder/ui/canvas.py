"""Draws a layout written for 1280×720 onto a surface of any size."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import pygame
from numpy.typing import ArrayLike
from pygame import FRect, Rect, Surface

from p3o_recorder.ui import theme
from p3o_teleop.spec import Pixels
from p3o_teleop.utils.console import one_line
from p3o_teleop.variants import Colour

Point = tuple[float, float]
Anchor = Literal["midleft", "center", "midright"]
Button = tuple[FRect, str | Callable[[], object]]
_LEAST_SCALE = 0.25
"""A smaller window is cropped, as SDL cannot draw type much smaller than this makes it."""


class Canvas:
    """Every position and size is in layout units. The layout is centred and keeps its shape."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        width, height = surface.get_size()
        self.scale = max(min(width / theme.WIDTH, height / theme.HEIGHT), _LEAST_SCALE)
        self._left = (width - theme.WIDTH * self.scale) / 2
        self._top = (height - theme.HEIGHT * self.scale) / 2
        self.buttons: list[Button] = []
        """The clickable areas drawn so far, each with the key it presses or a function to call."""

    def to_pixels(self, box: FRect) -> Rect:
        return Rect(self._point(box.topleft), (self._length(box.w), self._length(box.h)))

    def to_layout(self, pixel: Sequence[float]) -> Point:
        """Convert a pixel, such as the mouse position, to layout units."""
        return (pixel[0] - self._left) / self.scale, (pixel[1] - self._top) / self.scale

    def button_at(self, point: Point) -> Button | None:
        return next((each for each in self.buttons[::-1] if each[0].collidepoint(point)), None)

    def clear(self) -> None:
        self.surface.fill(theme.BACKGROUND)

    def box(self, box: FRect, colour: Colour, radius: float = 8, outline: float = 0) -> None:
        width = self._length(outline) if outline else 0
        pygame.draw.rect(
            self.surface, colour, self.to_pixels(box), width, round(radius * self.scale)
        )

    def circle(self, centre: Point, radius: float, colour: Colour, outline: float = 0) -> None:
        width = self._length(outline) if outline else 0
        pygame.draw.aacircle(self.surface, colour, self._point(centre), radius * self.scale, width)

    def line(self, points: ArrayLike, colour: Colour, width: float = 1) -> None:
        """Join points of shape (n, 2)."""
        pixels = self._points(points)
        if len(pixels) > 1:
            pygame.draw.lines(self.surface, colour, False, pixels, self._length(width))

    def polygon(self, points: ArrayLike, colour: Colour) -> None:
        pygame.draw.polygon(self.surface, colour, self._points(points))

    def image(self, image: Pixels | Surface, box: FRect) -> None:
        """Stretch an image over the box, with no smoothing, so that its pixels show."""
        if not isinstance(image, Surface):
            rows = np.ascontiguousarray(image)
            image = pygame.image.frombuffer(rows.data, (rows.shape[1], rows.shape[0]), "RGB")
        target = self.to_pixels(box)
        if image.get_size() != target.size:
            image = pygame.transform.scale(image.convert(self.surface), target.size)
        self.surface.blit(image, target)

    def text(
        self,
        text: str,
        at: Point,
        size: int = theme.BODY,
        colour: Colour = theme.TEXT,
        *,
        bold: bool = False,
        anchor: Anchor = "midleft",
        width: float = theme.WIDTH,
    ) -> FRect:
        """Draw one line, cut to `width` with an ellipsis, and return the box that it took."""
        image = _render(text, self._length(size), colour, bold, self._length(width))
        target = image.get_rect(**{anchor: self._point(at)})
        self.surface.blit(image, target)
        return FRect(self.to_layout(target.topleft), (target.w / self.scale, target.h / self.scale))

    def measure(self, text: str, size: int = theme.BODY, *, bold: bool = False) -> float:
        """Return the width that `text` would take."""
        text = _printable(text)
        return theme.font_for(text, self._length(size), bold).size(text)[0] / self.scale

    def paragraph(
        self, text: str, box: FRect, size: int = theme.BODY, colour: Colour = theme.MUTED
    ) -> None:
        """Wrap text into the box. What doesn't fit ends in an ellipsis."""
        words, leading = text.split(), 1.45 * size
        rows = max(int(box.h / leading), 1)
        for row in range(rows):
            count = 1 if row < rows - 1 else len(words)
            while count < len(words) and self.measure(" ".join(words[: count + 1]), size) <= box.w:
                count += 1
            at = box.x, box.y + (row + 0.5) * leading
            self.text(" ".join(words[:count]), at, size, colour, width=box.w)
            words = words[count:]

    def _length(self, length: float) -> int:
        return max(round(length * self.scale), 1)

    def _point(self, point: Point) -> tuple[int, int]:
        return round(self._left + point[0] * self.scale), round(self._top + point[1] * self.scale)

    def _points(self, points: ArrayLike) -> list[list[float]]:
        pixels = np.reshape(points, (-1, 2)) * self.scale + (self._left, self._top)
        return pixels.tolist()  # type: ignore[no-any-return]


def _printable(text: str) -> str:
    """Reduce text to one line that SDL accepts."""
    return one_line(text[:400])


@lru_cache(maxsize=512)
def _render(text: str, pixels: int, colour: Colour, bold: bool, width: int) -> Surface:
    text = _printable(text)
    font = theme.font_for(text, pixels, bold)
    if font.size(text)[0] > width:
        while text and font.size(text + "…")[0] > width:
            text = text[:-1]
        text += "…"
    # SDL refuses text of no width, such as a lone combining mark.
    return font.render(text if font.size(text)[0] else " ", True, colour)
