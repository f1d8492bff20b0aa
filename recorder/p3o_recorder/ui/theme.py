"""The colours and fonts of every window."""

import unicodedata
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import pygame
import pygame.freetype

from p3o_teleop.variants import Colour

WIDTH, HEIGHT = 1280, 720
"""Layouts are written for this size, and a `Canvas` scales them to the window."""
MARGIN, GAP = 20, 16

BACKGROUND: Colour = (15, 18, 24)
PANEL: Colour = (26, 31, 40)
RAISED: Colour = (44, 52, 66)
LINE: Colour = (76, 87, 106)
TEXT: Colour = (233, 237, 243)
MUTED: Colour = (151, 162, 180)
ACCENT: Colour = (96, 180, 255)
"""This marks the agent, and whatever is selected."""
PERSON: Colour = (255, 200, 87)
GOOD: Colour = (98, 214, 150)
WARNING: Colour = (255, 160, 80)
BAD: Colour = (255, 105, 105)

SMALL, BODY, LARGE, TITLE = 12, 14, 20, 28


@cache
def font_file(*, bold: bool = False) -> Path:
    """Find DejaVu Sans in matplotlib's data. Importing matplotlib would take a second."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / name


def font_for(text: str, pixels: int, bold: bool) -> pygame.font.Font:
    """Return the theme's font or, for text in another script, an installed font that covers it."""
    letters = "" if text.isascii() else "".join(filter(str.isalpha, text))
    path = next(filter(None, map(_fallback_for, letters)), font_file(bold=bold))
    directions = "".join(set(map(unicodedata.bidirectional, letters)))
    return _font(path, pixels, {"AL": "Arab", "R": "Hebr"}.get(directions))


@lru_cache(maxsize=64)
def _font(path: Path, pixels: int, right_to_left_script: str | None) -> pygame.font.Font:
    pygame.font.init()
    font = pygame.font.Font(path, pixels)
    if right_to_left_script:
        font.set_script(right_to_left_script)
        font.set_direction(pygame.DIRECTION_RTL)
    return font


@cache
def _fallback_for(letter: str) -> Path | None:
    if _has(font_file(), letter):
        return None
    names = sorted(pygame.font.get_fonts(), key=lambda name: "sans" not in name)
    paths = map(Path, filter(None, map(pygame.font.match_font, names)))
    return next((path for path in paths if _has(path, letter)), None)


def _has(path: Path, letter: str) -> bool:
    pygame.freetype.init()
    try:
        face = pygame.freetype.Font(path, BODY)
    except OSError:
        return False
    return face.scalable and face.get_metrics(letter) != [None]
