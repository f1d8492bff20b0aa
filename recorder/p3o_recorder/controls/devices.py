"""The keyboard and every plugged controller, merged into key presses and one action."""

from collections.abc import Mapping

import pygame
from msgspec.structs import replace
from pygame._sdl2 import controller

from p3o_recorder.controls.keyboard import DIRECTIONS, LOST_CONTROL, Keyboard, KeyPress
from p3o_recorder.controls.pad import BUTTON_NAMES, Pad
from p3o_recorder.controls.profiles import (
    Binding,
    Role,
    load_profile,
    profile_path,
    save_profile,
)
from p3o_recorder.notices import Notices
from p3o_teleop.envs.scripted import BRAKE_KEY, GAS_KEY
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import STEERING_LOCK, Actions, as_actions

GENTLE_TOP_SPEED = 48.0
"""Most corners can be taken at this speed, in world units a second, with no brake."""
GENTLE_TRIGGER = 0.4
_ARROWS = dict(zip(DIRECTIONS, "←→↑↓", strict=True))


class Controls:
    """Call `poll` once a tick. `tuning` overrides those fields of every profile."""

    def __init__(
        self, notices: Notices, tuning: Mapping[str, float], *, gentle: bool = True
    ) -> None:
        pygame.joystick.init()
        controller.init()
        self.notices, self._tuning, self._gentle = notices, tuning, gentle
        self._keyboard = Keyboard()
        self.pads: dict[int, Pad] = {}
        self.unknown: list[Pad] = []
        """Controllers that the wizard has yet to set up."""
        self.touched = False
        """Whether the person has done anything at all."""
        self._last_used: Pad | None = None
        self._keys: set[str] = set()
        self._analog = dict.fromkeys(DIRECTIONS, 0.0)

    def poll(self) -> list[KeyPress | pygame.Event]:
        """Return this tick's key presses and window events, in order."""
        events = [each for event in pygame.event.get() if (each := self._handle(event))]
        self._keys = self._keyboard.read()
        self._analog = dict.fromkeys(DIRECTIONS, 0.0)
        for pad in self.pads.values():
            amounts, presses = pad.read()
            for direction, amount in amounts.items():
                self._analog[direction] = max(self._analog[direction], amount)
            if presses:
                events += map(KeyPress, presses)
                self._last_used = pad
        self.touched |= self.using_pad
        return events

    def action(self, speed: float) -> Actions | None:
        """Return the person's action for a car at this speed, or None if they touch nothing."""
        if not self._keys and not any(self._analog.values()):
            return None
        left, right, gas, brake = (each in self._keys for each in DIRECTIONS)
        stick_left, stick_right, trigger, brake_trigger = self._analog.values()
        steer = right - left or STEERING_LOCK * (stick_right - stick_left)
        throttle = max(gas, trigger)
        if self._gentle:
            throttle = max(GAS_KEY * gas, GENTLE_TRIGGER * trigger) * (speed < GENTLE_TOP_SPEED)
        return as_actions([steer, throttle, BRAKE_KEY * max(brake, brake_trigger)])

    @property
    def using_pad(self) -> bool:
        return self._last_used is not None

    def label(self, key: str) -> str:
        """Return the key's name, or that of its button if a standard pad was used last."""
        if self._last_used and self._last_used.standard:
            key = BUTTON_NAMES.get(key, key)
        modifier, plus, name = key.rpartition("+")
        return modifier + plus + _ARROWS.get(name, name)

    def pad_to_set_up(self) -> Pad | None:
        return self._last_used or next(iter(self.pads.values()), None)

    def bind(self, pad: Pad, bindings: dict[Role, Binding]) -> None:
        """Use and save what the wizard found. With no bindings, the device is left alone."""
        pad.profile = replace(pad.profile, bindings=bindings)
        pad.release()
        path = profile_path(pad.guid)
        try:
            save_profile(path, pad.profile, pad.name)
        except OSError as error:
            self.notices.warn(f"Could not save {path}: {error.strerror}")
        else:
            self.notices.tell(f"Saved {path}")

    def _handle(self, event: pygame.Event) -> KeyPress | pygame.Event | None:
        self.touched |= event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN)
        match event.type:
            case pygame.KEYDOWN | pygame.KEYUP:
                self._last_used = None
                return self._keyboard.handle(event)
            case pygame.JOYBUTTONDOWN | pygame.CONTROLLERBUTTONDOWN:
                self._last_used = self.pads.get(event.instance_id)
                if self._last_used and (key := self._last_used.handle(event)):
                    return KeyPress(key)
            case pygame.JOYDEVICEADDED:
                self._plug(event.device_index)
            case pygame.JOYDEVICEREMOVED if event.instance_id in self.pads:
                self._unplug(self.pads.pop(event.instance_id))
                return KeyPress(LOST_CONTROL)
            case pygame.WINDOWFOCUSLOST:
                self._keyboard.release()
                for pad in self.pads.values():
                    pad.release()
                return KeyPress(LOST_CONTROL)
        return event

    def _plug(self, index: int) -> None:
        try:
            pad = Pad(index)
        except pygame.error as error:
            self.notices.warn(f"A controller could not be opened: {error}")
            return
        self.pads[pad.id] = pad
        self.notices.tell(f"{pad.name} is connected")
        if (path := profile_path(pad.guid)).exists():
            try:
                pad.profile = load_profile(path)
            except BadInputError as error:
                self.notices.warn(str(error))
        elif not pad.standard:
            self.unknown.append(pad)
        pad.profile = replace(pad.profile, **self._tuning)

    def _unplug(self, pad: Pad) -> None:
        self.unknown = [each for each in self.unknown if each is not pad]
        self._last_used = None
        self.notices.warn(f"{pad.name} was unplugged")
