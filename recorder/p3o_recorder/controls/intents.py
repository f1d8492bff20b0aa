"""What a person can ask of a window, whichever device they ask with."""

from enum import Enum, auto
from typing import NamedTuple


class Intent(Enum):
    LEFT = auto()
    RIGHT = auto()
    UP = auto()
    DOWN = auto()
    CONFIRM = auto()
    BACK = auto()
    MENU = auto()
    QUIT = auto()
    PAUSE = auto()
    LOST_CONTROL = auto()
    """The window lost the focus, or a controller was unplugged."""
    DISCARD = auto()
    UNDO = auto()
    RETRY = auto()
    NEXT_TRACK = auto()
    HARD_TRACK = auto()
    NEXT_VIEW = auto()
    SAVE_GIF = auto()
    PAUSE_TRAINING = auto()
    RESTART_TRAINING = auto()
    NEXT_METHOD = auto()
    SET_UP_CONTROLLER = auto()


DIRECTIONS = (Intent.LEFT, Intent.RIGHT, Intent.UP, Intent.DOWN)
"""A fresh push of a driving control. They also move through menus, so a wheel can reach all."""


class Shortcut(NamedTuple):
    key: str
    """As SDL names it."""
    button: str
    """Of the standard pad, or empty if the pad reaches it through the menu."""


SHORTCUTS = {
    Intent.CONFIRM: Shortcut("Return", "A"),
    Intent.BACK: Shortcut("Escape", ""),
    Intent.MENU: Shortcut("F1", "Back"),
    Intent.PAUSE: Shortcut("Space", "Start"),
    Intent.DISCARD: Shortcut("Backspace", "B"),
    Intent.UNDO: Shortcut("U", "Y"),
    Intent.RETRY: Shortcut("R", "X"),
    Intent.NEXT_TRACK: Shortcut("N", "RB"),
    Intent.HARD_TRACK: Shortcut("H", ""),
    Intent.NEXT_VIEW: Shortcut("Tab", "LB"),
    Intent.SAVE_GIF: Shortcut("G", ""),
    Intent.PAUSE_TRAINING: Shortcut("T", ""),
    Intent.RESTART_TRAINING: Shortcut("X", ""),
    Intent.NEXT_METHOD: Shortcut("M", ""),
    Intent.SET_UP_CONTROLLER: Shortcut("C", ""),
}
