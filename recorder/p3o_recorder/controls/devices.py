"""The keyboard and every plugged controller, merged into intents and one action."""

import pygame
from msgspec.structs import replace
from pygame._sdl2 import controller

from p3o_recorder.controls.keyboard import DIRECTIONS, SHORTCUTS, Intent, Keyboard
from p3o_recorder.controls.pad import Pad
from p3o_recorder.controls.profiles import (
    Binding,
    Profile,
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
"""World units a second. Most corners can be taken at this speed with no brake."""
GENTLE_TRIGGER = 0.4
_KEY_LABELS = {"Return": "Enter", "Escape": "Esc"}


class Controls:
    """Call `poll` once a tick. `defaults` holds for the controllers that have no file."""

    def __init__(self, notices: Notices, defaults: Profile, *, gentle: bool = True) -> None:
        pygame.joystick.init()
        controller.init()
        # Otherwise an input method may swallow the letter keys, or binding accents for a held one.
        pygame.key.stop_text_input()
        self.notices, self._defaults, self._gentle = notices, defaults, gentle
        self._keyboard = Keyboard()
        self.pads: dict[int, Pad] = {}
        self.unknown: list[Pad] = []
        """Those that wait for the wizard."""
        self.click: tuple[int, int] | None = None
        """The pixel that was clicked during this tick."""
        self.touched = False
        """Whether the person has done anything at all."""
        self._last_used: Pad | None = None
        self._keys: set[Intent] = set()
        self._analog = dict.fromkeys(DIRECTIONS, 0.0)

    def poll(self) -> list[Intent]:
        self.click = None
        intents = [intent for event in pygame.event.get() if (intent := self._handle(event))]
        self._keys = self._keyboard.read()
        self._analog = dict.fromkeys(DIRECTIONS, 0.0)
        for pad in self.pads.values():
            amounts, presses = pad.read()
            for direction, amount in amounts.items():
                self._analog[direction] = max(self._analog[direction], amount)
            if presses:
                intents += presses
                self._last_used = pad
        self.touched |= any(each is not Intent.LOST_CONTROL for each in intents) or bool(self.click)
        return intents

    def action(self, speed: float) -> Actions | None:
        """What the person asks of a car at this speed, or None if they touch nothing."""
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

    def label(self, intent: Intent) -> str:
        """What to press, on the device that was last used if that has a button for it."""
        key, button = SHORTCUTS[intent]
        if button and self._last_used and self._last_used.standard:
            return button
        return _KEY_LABELS.get(key, key)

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

    def _handle(self, event: pygame.Event) -> Intent | None:
        match event.type:
            case pygame.QUIT:
                return Intent.QUIT
            case pygame.KEYDOWN | pygame.KEYUP:
                self._last_used = None
                return self._keyboard.handle(event)
            case pygame.MOUSEBUTTONDOWN if event.button == pygame.BUTTON_LEFT:
                self.click = event.pos
            case pygame.JOYBUTTONDOWN | pygame.CONTROLLERBUTTONDOWN:
                self._last_used = self.pads.get(event.instance_id)
                return self._last_used.handle(event) if self._last_used else None
            case pygame.JOYDEVICEADDED:
                self._plug(event.device_index)
            case pygame.JOYDEVICEREMOVED if event.instance_id in self.pads:
                self._unplug(self.pads.pop(event.instance_id))
                return Intent.LOST_CONTROL
            case pygame.WINDOWFOCUSLOST:
                self._keyboard.release()
                for pad in self.pads.values():
                    pad.release()
                return Intent.LOST_CONTROL
        return None

    def _plug(self, index: int) -> None:
        try:
            pad = Pad(index, self._defaults)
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

    def _unplug(self, pad: Pad) -> None:
        self.unknown = [each for each in self.unknown if each is not pad]
        self._last_used = None
        self.notices.warn(f"{pad.name} was unplugged")
