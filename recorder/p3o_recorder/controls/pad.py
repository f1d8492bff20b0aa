"""One gamepad, wheel or set of pedals."""

import pygame
from msgspec.structs import replace
from pygame._sdl2 import controller
from pygame.event import Event

from p3o_recorder.controls.keyboard import DIRECTIONS, SHORTCUTS, Intent
from p3o_recorder.controls.profiles import STANDARD_BINDINGS, Profile, Readings, Role

_STANDARD_AXES = {
    "left stick": pygame.CONTROLLER_AXIS_LEFTX,
    "left trigger": pygame.CONTROLLER_AXIS_TRIGGERLEFT,
    "right trigger": pygame.CONTROLLER_AXIS_TRIGGERRIGHT,
}
_STANDARD_BUTTONS = {
    "A": pygame.CONTROLLER_BUTTON_A,
    "B": pygame.CONTROLLER_BUTTON_B,
    "X": pygame.CONTROLLER_BUTTON_X,
    "Y": pygame.CONTROLLER_BUTTON_Y,
    "LB": pygame.CONTROLLER_BUTTON_LEFTSHOULDER,
    "RB": pygame.CONTROLLER_BUTTON_RIGHTSHOULDER,
    "Back": pygame.CONTROLLER_BUTTON_BACK,
    "Start": pygame.CONTROLLER_BUTTON_START,
}
_BUTTON_INTENTS = {
    pygame.CONTROLLER_BUTTON_DPAD_LEFT: Intent.LEFT,
    pygame.CONTROLLER_BUTTON_DPAD_RIGHT: Intent.RIGHT,
    pygame.CONTROLLER_BUTTON_DPAD_UP: Intent.UP,
    pygame.CONTROLLER_BUTTON_DPAD_DOWN: Intent.DOWN,
} | {_STANDARD_BUTTONS[each.button]: intent for intent, each in SHORTCUTS.items() if each.button}
_ROLE_INTENTS: dict[Role, Intent] = {
    "left": Intent.LEFT,
    "right": Intent.RIGHT,
    "gas": Intent.UP,
    "brake": Intent.DOWN,
    "confirm": Intent.CONFIRM,
    "menu": Intent.MENU,
}
PUSHED, RELEASED = 0.4, 0.2
"""Travel at which a control counts as a press, and at which it may count again."""


class Pad:
    def __init__(self, index: int, defaults: Profile) -> None:
        self._joystick = pygame.Joystick(index)
        self._standard = controller.Controller(index) if controller.is_controller(index) else None
        # Opening a pad makes its triggers read as at rest, truly or not, until the next pump.
        pygame.event.pump()
        self.id = self._joystick.get_instance_id()
        self.guid = self._joystick.get_guid()
        self.name = self._joystick.get_name()
        self.profile = replace(defaults, bindings=STANDARD_BINDINGS if self._standard else {})
        self.readings: Readings = {}
        self._tapped: set[int] = set()
        self._armed: set[Role] = set()
        """Seen at rest. Until then a trigger reads as half pressed, and a stick may be stuck."""
        self._pushed: set[Role] = set()

    @property
    def standard(self) -> bool:
        """Whether it is read by SDL's standard layout, and so has the named buttons."""
        return any(each.control in _STANDARD_AXES for each in self.profile.bindings.values())

    def handle(self, event: Event) -> Intent | None:
        if event.type == pygame.JOYBUTTONDOWN:
            self._tapped.add(event.button)
        if event.type == pygame.CONTROLLERBUTTONDOWN and self.standard:
            return _BUTTON_INTENTS.get(event.button)
        return None

    def read(self) -> tuple[dict[Intent, float], list[Intent]]:
        """How far each direction is pushed, from 0 to 1, and what was pressed just now."""
        self.readings = self._raw_readings()
        self._tapped.clear()
        readings = self.readings | self._standard_readings()
        amounts, presses = {}, []
        for role, binding in self.profile.bindings.items():
            travel, intent = binding.travel(readings), _ROLE_INTENTS[role]
            if travel <= self.profile.dead_zone:
                self._armed.add(role)
            if role not in self._armed:
                continue
            if intent in DIRECTIONS:
                amounts[intent] = self.profile.response(role, travel)
            if travel > PUSHED and role not in self._pushed:
                self._pushed.add(role)
                presses.append(intent)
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
