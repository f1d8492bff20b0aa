"""The key table, and the keyboard."""

from enum import Enum, auto
from typing import NamedTuple

import pygame
from pygame.event import Event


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


_DRIVING_KEYS = {
    pygame.KSCAN_LEFT: Intent.LEFT,
    pygame.KSCAN_A: Intent.LEFT,
    pygame.KSCAN_RIGHT: Intent.RIGHT,
    pygame.KSCAN_D: Intent.RIGHT,
    pygame.KSCAN_UP: Intent.UP,
    pygame.KSCAN_W: Intent.UP,
    pygame.KSCAN_DOWN: Intent.DOWN,
    pygame.KSCAN_S: Intent.DOWN,
}


class Keyboard:
    def __init__(self) -> None:
        self._held: set[int] = set()
        self._tapped: set[int] = set()
        """Pressed since the last tick, which counts even if the key is up again."""
        keys = {shortcut.key.upper(): intent for intent, shortcut in SHORTCUTS.items()}
        keys |= {"KP_ENTER": Intent.CONFIRM, "DELETE": Intent.DISCARD}
        self._by_position = {getattr(pygame, f"KSCAN_{key}"): each for key, each in keys.items()}
        self._by_letter = {ord(key.lower()): each for key, each in keys.items() if len(key) == 1}

    def handle(self, event: Event) -> Intent | None:
        if event.type == pygame.KEYUP:
            self._held.discard(event.scancode)
        if event.type != pygame.KEYDOWN:
            return None
        if event.scancode in _DRIVING_KEYS:
            self._held.add(event.scancode)
            self._tapped.add(event.scancode)
            return _DRIVING_KEYS[event.scancode]
        if event.mod & (pygame.KMOD_ALT | pygame.KMOD_GUI):
            return None
        if ord("a") <= event.key <= ord("z"):
            return self._by_letter.get(event.key)
        # Layouts with no Latin letters use the positions of QWERTY.
        return self._by_position.get(event.scancode)

    def read(self) -> set[Intent]:
        """The directions that were held at any moment since the last call."""
        pressed, self._tapped = self._held | self._tapped, set()
        return {_DRIVING_KEYS[key] for key in pressed}

    def release(self) -> None:
        self._held.clear()
        self._tapped.clear()
