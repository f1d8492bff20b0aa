"""One gamepad, wheel or set of pedals."""

from typing import get_args

import pygame
from pygame._sdl2 import controller
from pygame.event import Event

from p3o_recorder.controls.keyboard import DIRECTIONS, HELP, UNDO
from p3o_recorder.controls.profiles import STANDARD_BINDINGS, Profile, Readings, Role

_STANDARD_AXES = {
    "left stick": pygame.CONTROLLER_AXIS_LEFTX,
    "left trigger": pygame.CONTROLLER_AXIS_TRIGGERLEFT,
    "right trigger": pygame.CONTROLLER_AXIS_TRIGGERRIGHT,
}
_BUTTONS = {
    pygame.CONTROLLER_BUTTON_A: ("Enter", "A"),
    pygame.CONTROLLER_BUTTON_B: ("Backspace", "B"),
    pygame.CONTROLLER_BUTTON_X: ("R", "X"),
    pygame.CONTROLLER_BUTTON_Y: (UNDO, "Y"),
    pygame.CONTROLLER_BUTTON_LEFTSHOULDER: ("Tab", "LB"),
    pygame.CONTROLLER_BUTTON_RIGHTSHOULDER: ("N", "RB"),
    pygame.CONTROLLER_BUTTON_BACK: (HELP, "Back"),
    pygame.CONTROLLER_BUTTON_START: ("Space", "Start"),
} | {getattr(pygame, f"CONTROLLER_BUTTON_DPAD_{key.upper()}"): (key, key) for key in DIRECTIONS}
"""For each button of the standard pad, the key that it presses and its own name."""
BUTTON_NAMES = dict(_BUTTONS.values())
_ROLE_KEYS = dict(zip(get_args(Role), (*DIRECTIONS, "Enter", HELP), strict=True))
PUSHED, RELEASED = 0.4, 0.2
"""A control counts as pressed past the first travel, and as released below the second."""


class Pad:
    def __init__(self, index: int) -> None:
        self._joystick = pygame.Joystick(index)
        self._standard = controller.Controller(index) if controller.is_controller(index) else None
        # Opening a pad makes its triggers read as at rest, truly or not, until the next pump.
        pygame.event.pump()
        self.id = self._joystick.get_instance_id()
        self.guid = self._joystick.get_guid()
        self.name = self._joystick.get_name()
        self.profile = Profile(bindings=STANDARD_BINDINGS if self._standard else {})
        self.readings: Readings = {}
        self._tapped: set[int] = set()
        self._armed: set[Role] = set()
        """Controls that have been seen at rest. Until then, a trigger reads as half pressed."""
        self._pushed: set[Role] = set()

    @property
    def standard(self) -> bool:
        """Whether it is read by SDL's standard layout, and so has the named buttons."""
        return any(each.control in _STANDARD_AXES for each in self.profile.bindings.values())

    def handle(self, event: Event) -> str | None:
        if event.type == pygame.JOYBUTTONDOWN:
            self._tapped.add(event.button)
        if event.type == pygame.CONTROLLERBUTTONDOWN and self.standard:
            return _BUTTONS[event.button][0] if event.button in _BUTTONS else None
        return None

    def read(self) -> tuple[dict[str, float], list[str]]:
        """Return how far each direction is pushed, from 0 to 1, and the keys just pressed."""
        self.readings = self._raw_readings()
        self._tapped.clear()
        readings = self.readings | self._standard_readings()
        amounts, presses = {}, []
        for role, binding in self.profile.bindings.items():
            travel, key = binding.travel(readings), _ROLE_KEYS[role]
            if travel <= self.profile.dead_zone:
                self._armed.add(role)
            if role not in self._armed:
                continue
            if key in DIRECTIONS:
                amounts[key] = self.profile.response(role, travel)
            if travel > PUSHED and role not in self._pushed:
                self._pushed.add(role)
                presses.append(key)
            elif travel < RELEASED:
                self._pushed.discard(role)
        return amounts, presses

    def release(self) -> None:
        """Ignore each control until it is next seen at rest."""
        self._armed.clear()

    def _raw_readings(self) -> Readings:
        device = self._joystick
        readings = {f"axis {i}": device.get_axis(i) for i in range(device.get_numaxes())}
        for i in range(device.get_numbuttons()):
            readings[f"button {i}"] = float(device.get_button(i) or i in self._tapped)
        for i in range(device.get_numhats()):
            readings[f"hat {i} x"], readings[f"hat {i} y"] = device.get_hat(i)
        return readings

    def _standard_readings(self) -> Readings:
        if self._standard is None:
            return {}
        return {name: self._standard.get_axis(i) / 32767 for name, i in _STANDARD_AXES.items()}
