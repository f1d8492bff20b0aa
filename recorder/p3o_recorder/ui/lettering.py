"""Draws users' text in any script, from the system's fonts where the theme's has no glyph."""

import unicodedata
from functools import cache, lru_cache
from itertools import groupby

import pygame
import pygame.freetype
from pygame import FRect, Surface

from p3o_recorder.ui import theme
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_teleop.variants import Colour

_FIRST_UNCOVERED = "\u0530"
"""Latin, Greek and Cyrillic come before this, and the theme's font has them."""
_LONGEST = 400
_THEME_FONT = ""
_SHAPED_SCRIPTS = {
    "ARABIC": "Arab",
    "BENGALI": "Beng",
    "DEVANAGARI": "Deva",
    "GUJARATI": "Gujr",
    "GURMUKHI": "Guru",
    "HEBREW": "Hebr",
    "KANNADA": "Knda",
    "KHMER": "Khmr",
    "MALAYALAM": "Mlym",
    "MYANMAR": "Mymr",
    "SINHALA": "Sinh",
    "TAMIL": "Taml",
    "TELUGU": "Telu",
    "THAI": "Thai",
    "TIBETAN": "Tibt",
}
"""From the first word of a letter's Unicode name to the code that SDL needs to join letters."""


def draw_words(
    canvas: Canvas, text: str, at: Point, width: float, size: int, colour: Colour = theme.TEXT
) -> FRect:
    """One line from `at` rightwards, cut to `width`. Returns the box that it took."""
    if max(text, default="") < _FIRST_UNCOVERED:
        return canvas.text(text, at, size, colour, width=width)
    room = canvas.to_pixels(FRect(at, (width, 0)))
    x = room.x
    for image in _runs(text[:_LONGEST], max(round(size * canvas.scale), 1), colour):
        visible = 0, 0, max(room.right - x, 0), image.get_height()
        canvas.surface.blit(image, image.get_rect(midleft=(x, room.y)), visible)
        x += image.get_width()
    return FRect(at[0], at[1] - size / 2, min((x - room.x) / canvas.scale, width), size)


@lru_cache(maxsize=128)
def _runs(text: str, pixels: int, colour: Colour) -> list[Surface]:
    """A picture of each stretch that has one font, script and direction."""
    styled, style = [], (_THEME_FONT, "Latn", False)
    for letter in text:
        kind = unicodedata.category(letter)
        # Marks, joiners and spaces go with the letter before them.
        if kind[0] not in "MZC":
            script = _SHAPED_SCRIPTS.get(unicodedata.name(letter, "").partition(" ")[0], "Latn")
            style = _font_with(letter), script, unicodedata.bidirectional(letter) in ("R", "AL")
        styled.append((style, " " if kind[0] == "Z" or kind == "Cc" else letter))
    images = []
    for (path, script, leftwards), letters in groupby(styled, key=lambda each: each[0]):
        font, run = _font(path, pixels, script, leftwards), "".join(letter for _, letter in letters)
        spaces = len(run) - len(run.rstrip()) if leftwards else 0
        run = " " * spaces + run[: len(run) - spaces]  # What trails must end up on the right.
        if font.size(run)[0]:
            images.append(font.render(run, True, colour))
    return images


@lru_cache(maxsize=32)
def _font(path: str, pixels: int, script: str, leftwards: bool) -> pygame.font.Font:
    pygame.font.init()
    font = pygame.font.Font(path or theme.font_file(), pixels)
    font.set_script(script)
    if leftwards:
        font.set_direction(pygame.DIRECTION_RTL)
    return font


@cache
def _system_fonts() -> list[str]:
    names = sorted(pygame.font.get_fonts(), key=lambda name: "sans" not in name)
    return [path for name in names if (path := pygame.font.match_font(name))]


@lru_cache(maxsize=64)
def _face(path: str) -> pygame.freetype.Font | None:
    pygame.freetype.init()
    try:
        face = pygame.freetype.Font(path or theme.font_file(), theme.BODY)
    except OSError:
        return None
    return face if face.scalable else None


@cache
def _font_with(letter: str) -> str:
    def has_it(path: str) -> bool:
        face = _face(path)
        return face is not None and face.get_metrics(letter) != [None]

    return (
        _THEME_FONT if has_it(_THEME_FONT) else next(filter(has_it, _system_fonts()), _THEME_FONT)
    )
