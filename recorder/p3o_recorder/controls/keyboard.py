"""Driving keys go by position, so WASD is ZQSD on AZERTY. Shortcuts go by the letter on the key."""

import pygame
from pygame.event import Event

from p3o_recorder.controls.intents import SHORTCUTS, Intent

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
