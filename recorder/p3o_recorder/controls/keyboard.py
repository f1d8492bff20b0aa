"""Names the keys, and tracks the driving keys that are held.

Driving keys go by position, so WASD is ZQSD on AZERTY. Shortcuts go by the letter on the key.
"""

from typing import NamedTuple

import pygame
from pygame.event import Event

DIRECTIONS = ("Left", "Right", "Up", "Down")
"""Every driving control also presses one of these, so that a wheel can move through menus."""
HELP, UNDO, GIF = "F1", "U", "E"
"""These keys mean the same on every screen."""
LOST_CONTROL = "Lost control"
"""Pressed by the window when it loses the focus or a controller is unplugged."""

_DRIVING_KEYS = {
    getattr(pygame, f"KSCAN_{key}"): direction
    for direction, letter in zip(DIRECTIONS, "ADWS", strict=True)
    for key in (direction.upper(), letter)
}
_NAMES = {"Return": "Enter", "Escape": "Esc", "Delete": "Backspace", "?": HELP, "/": "F"}
_NAMES |= {"Page Up": "PgUp", "Page Down": "PgDn"}
_NAMES |= dict.fromkeys(["=", "]", "[+]"], "+") | dict.fromkeys(["[", "[-]"], "-")
_WITH_CTRL = {"Z": UNDO, "Y": f"Shift+{UNDO}", "V": "Ctrl+V"}


class KeyPress(NamedTuple):
    """A press of a key, or of the controller button that stands for it."""

    name: str
    direction: str = ""
    """The direction in which the key drives, if any."""
    shift: bool = False
    repeat: bool = False
    text: str = ""


class Keyboard:
    def __init__(self) -> None:
        self._held: set[int] = set()
        self._tapped: set[int] = set()
        """Keys pressed since the last tick. They count even if they are up again."""

    def handle(self, event: Event) -> KeyPress | None:
        if event.type == pygame.KEYUP:
            self._held.discard(event.scancode)
            return None
        repeat = event.scancode in self._held
        self._held.add(event.scancode)
        name, direction = _name_of(event), _DRIVING_KEYS.get(event.scancode, "")
        if event.mod & (pygame.KMOD_CTRL | pygame.KMOD_GUI) and name in _WITH_CTRL:
            name, direction = _WITH_CTRL[name], ""
        elif event.mod & (pygame.KMOD_ALT | pygame.KMOD_GUI):
            name = ""
        self._tapped.add(event.scancode)
        return KeyPress(name, direction, bool(event.mod & pygame.KMOD_SHIFT), repeat, event.unicode)

    def read(self) -> set[str]:
        """Return the directions that were held at any moment since the last call."""
        pressed, self._tapped = self._held | self._tapped, set()
        return {_DRIVING_KEYS[key] for key in pressed if key in _DRIVING_KEYS}

    def release(self) -> None:
        self._held.clear()
        self._tapped.clear()


def _name_of(event: Event) -> str:
    if event.key > 127 and pygame.KSCAN_A <= event.scancode <= pygame.KSCAN_Z:
        # A layout with no Latin letters uses the positions of QWERTY.
        return chr(ord("A") + event.scancode - pygame.KSCAN_A)
    name = "?" if event.unicode == "?" else pygame.key.name(event.key).title()
    return _NAMES.get(name, name)
