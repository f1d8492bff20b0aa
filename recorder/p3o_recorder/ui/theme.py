"""The colours and type of every window."""

from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import pygame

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
"""The agent, and whatever is selected."""
PERSON: Colour = (255, 200, 87)
GOOD: Colour = (98, 214, 150)
WARNING: Colour = (255, 160, 80)
BAD: Colour = (255, 105, 105)

SMALL, BODY, LARGE, TITLE = 12, 14, 20, 28


def font_file(*, bold: bool = False) -> Path:
    """DejaVu Sans from matplotlib's data, found without the second that importing it takes."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / name


@lru_cache(maxsize=64)
def font(pixels: int, *, bold: bool = False) -> pygame.font.Font:
    pygame.font.init()
    return pygame.font.Font(font_file(bold=bold), pixels)
