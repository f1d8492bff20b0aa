"""The application loop, which shows one screen at a time."""

import gc
import sys
from collections.abc import Callable
from typing import NamedTuple

from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import DIRECTIONS, Intent
from p3o_recorder.controls.pad import Pad
from p3o_recorder.controls.wizard import Wizard
from p3o_recorder.recording.pacing import Pacer, StopSignal
from p3o_recorder.ui import dialogs, layout
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_recorder.ui.window import Window


class KeyBinding(NamedTuple):
    """Something that can be done just now."""

    purpose: str
    """What the menu says of it. If empty, the menu leaves it out."""
    do: Callable[[], object]
    hint: str = ""
    """A word or two for the row of key hints."""


class Screen:
    done = False

    @property
    def recording(self) -> bool:
        return False

    def bindings(self) -> dict[Intent, KeyBinding]:
        return {}

    def click(self, point: Point) -> None:
        """The mouse was clicked here."""

    def tick(self) -> None:
        """Move on by a fiftieth of a second."""

    def interrupt(self) -> None:
        """The person is about to attend to something else."""

    def draw(self, canvas: Canvas) -> None:
        raise NotImplementedError


class App:
    def __init__(self, window: Window, controls: Controls, stop: StopSignal) -> None:
        self._window, self.controls, self._stop = window, controls, stop
        self.pacer = Pacer()
        self._menu_row: int | None = None
        self._setting_up: tuple[Pad, Wizard] | None = None

    def run(self, screen: Screen) -> None:
        """Show the screen until it is done or the person quits."""
        # A tick may wait neither for a full collection nor 5 ms for another thread's turn.
        gc.freeze()
        sys.setswitchinterval(0.0005)
        self.draw(screen)
        while not (screen.done or self._stop.requested):
            recording = screen.recording
            self.pacer.wait(count=recording)
            self.tick(screen)
            if not (recording and self.pacer.skip_picture()):
                self.draw(screen)

    def tick(self, screen: Screen) -> None:
        self._screen = screen
        self._take_input()
        screen.tick()

    def draw(self, screen: Screen) -> None:
        self._screen = screen
        canvas, label = self._window.canvas(), self.controls.label
        canvas.clear()
        if self._setting_up:
            dialogs.draw_wizard(canvas, *self._setting_up)
        elif self._menu_row is not None:
            rows = [(intent, binding.purpose) for intent, binding in self._menu()]
            dialogs.draw_menu(canvas, rows, self._menu_row, label)
        else:
            screen.draw(canvas)
            bindings = self._bindings().items()
            layout.draw_footer(canvas, [(label(i), each.hint) for i, each in bindings if each.hint])
        self._window.show()

    def _bindings(self) -> dict[Intent, KeyBinding]:
        bindings = self._screen.bindings()
        if pad := self.controls.pad_to_set_up():
            bindings[Intent.SET_UP_CONTROLLER] = KeyBinding(
                f"Set up {pad.name}", lambda: self._set_up(pad)
            )
        bindings.setdefault(Intent.BACK, KeyBinding("Quit", self._quit))
        return bindings | {Intent.MENU: KeyBinding("", self._open_menu, "all keys")}

    def _menu(self) -> list[tuple[Intent, KeyBinding]]:
        return [
            (intent, binding) for intent, binding in self._bindings().items() if binding.purpose
        ]

    def _take_input(self) -> None:
        for intent in self.controls.poll():
            if intent is Intent.QUIT:
                self._quit()
            elif self._setting_up:
                self._steer_wizard(intent, *self._setting_up)
            elif self._menu_row is not None:
                self._steer_menu(intent, self._menu_row)
            elif binding := self._bindings().get(intent):
                binding.do()
        if self._setting_up:
            self._advance_wizard(*self._setting_up)
        elif self.controls.unknown and not self._screen.recording:
            self._set_up(self.controls.unknown.pop())
        elif self.controls.click:
            self._click(self._window.canvas().to_layout(self.controls.click))

    def _click(self, point: Point) -> None:
        if self._menu_row is None:
            self._screen.click(point)
            return
        self._menu_row, menu = None, self._menu()
        for box, (_, binding) in zip(dialogs.menu_rows(len(menu)), menu, strict=True):
            if box.collidepoint(point):
                binding.do()

    def _quit(self) -> None:
        self._stop.requested = True

    def _open_menu(self) -> None:
        self._screen.interrupt()
        self._menu_row = 0

    def _steer_menu(self, intent: Intent, row: int) -> None:
        menu = self._menu()
        if intent in DIRECTIONS:
            self._menu_row = (row + (-1 if intent in (Intent.UP, Intent.LEFT) else 1)) % len(menu)
            return
        self._menu_row = None
        if intent is Intent.CONFIRM:
            menu[row % len(menu)][1].do()
        elif intent not in (Intent.BACK, Intent.DISCARD) and intent in dict(menu):
            dict(menu)[intent].do()

    def _set_up(self, pad: Pad) -> None:
        self._screen.interrupt()
        self._menu_row = None
        self._setting_up = pad, Wizard()

    def _steer_wizard(self, intent: Intent, pad: Pad, wizard: Wizard) -> None:
        if intent is Intent.BACK:
            self._setting_up = None
            if not pad.profile.bindings:
                self.controls.bind(pad, {})
        elif intent is Intent.CONFIRM and not (self.controls.using_pad or wizard.done):
            wizard.skip()

    def _advance_wizard(self, pad: Pad, wizard: Wizard) -> None:
        if pad.id not in self.controls.pads:
            self._setting_up = None
        elif wizard.done:
            self._setting_up = None
            self.controls.bind(pad, wizard.bindings)
        else:
            wizard.update(pad.readings)
