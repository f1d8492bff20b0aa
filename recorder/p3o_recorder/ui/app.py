"""The application loop. It shows one screen at a time, and routes the input to it."""

import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pygame

from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import DIRECTIONS, HELP, KeyPress
from p3o_recorder.controls.pad import Pad
from p3o_recorder.controls.wizard import Wizard
from p3o_recorder.notices import Notice
from p3o_recorder.recording.pacing import PERIOD, Pacer, StopSignal
from p3o_recorder.ui import dialogs, layout, theme
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_recorder.ui.window import Window

IDLE_TICKS = 10
"""A still screen is drawn only on input and this often, which leaves the cores to the trainer."""
_REPEATING = (*DIRECTIONS, "PgUp", "PgDn")


class KeyBinding(NamedTuple):
    """One row of a screen's key table, from which the help menu and the footer are made."""

    key: str
    description: str
    """The text in the help menu. If it is empty, the menu leaves the key out."""
    action: Callable[[], object]
    hint: str = ""
    """A word or two for the footer. If it is empty, the footer leaves the key out."""


@dataclass
class TextInput:
    """A line of text that is being typed. With `live`, `finish` is called after every edit."""

    prompt: str
    finish: Callable[[str], object]
    limit: int
    text: str = ""
    live: bool = False
    composing: str = ""
    """The text that an input method has yet to commit."""

    def set(self, text: str) -> None:
        self.text, self.composing = text[: self.limit], ""
        if self.live:
            self.finish(self.text)


@dataclass
class Menu:
    title: str
    advice: str
    rows: list[KeyBinding]
    selected: int = 0


class Screen:
    drives = True
    """Whether the keys in the positions of WASD are arrows. If so, no text can be typed."""
    text_input: TextInput | None = None

    @property
    def period(self) -> float:
        """The seconds between ticks while recording."""
        return PERIOD

    @property
    def recording(self) -> bool:
        return False

    @property
    def animated(self) -> bool:
        return True

    def bindings(self) -> list[KeyBinding]:
        """Return the keys that work now. Of two bindings for one key, the later is used."""
        return []

    def banner(self, notice: Notice | None) -> Notice:
        """Return the line to show above the screen, given the notice that is current."""
        raise NotImplementedError

    def draw(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def mouse(self, event: pygame.Event, point: Point) -> None:
        """Handle a mouse event that is not a click on one of the canvas's buttons."""

    def tick(self) -> None:
        """Advance by a fiftieth of a second."""

    def enter(self) -> None:
        """Prepare to be shown."""

    def interrupt(self) -> None:
        """Pause, because a menu or another screen is about to cover this one."""


class AppLoop:
    """A subclass supplies the header, and the keys that work on every screen."""

    def __init__(self, window: Window, controls: Controls, stop: StopSignal) -> None:
        self.window, self.controls, self._stop = window, controls, stop
        self.pacer, self.screen = Pacer(), Screen()
        self._canvas = window.canvas()
        self._menu: Menu | None = None
        self._wizard: tuple[Pad, Wizard] | None = None
        self._opening_text = ""
        self._idle_ticks = 0
        self._pointer: Point = -1, -1
        """Where the mouse last moved to. The button under it is outlined until a key is pressed."""

    @property
    def done(self) -> bool:
        return False

    def shared_bindings(self) -> list[KeyBinding]:
        """Return the keys that apply unless the screen binds them itself."""
        raise NotImplementedError

    def draw_header(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def open_menu(self, menu: Menu) -> None:
        self.screen.interrupt()
        self._menu = menu

    def show(self, screen: Screen) -> None:
        self.screen.interrupt()
        self.screen = screen
        screen.enter()
        # While driving, an input method must not swallow a letter or offer accents for a held one.
        (pygame.key.stop_text_input if screen.drives else pygame.key.start_text_input)()
        pygame.key.set_repeat(0 if screen.drives else 300, 20)

    def run(self) -> None:
        """Run until the person quits or `done` is true."""
        # A tick must not wait for a full collection, or 5 ms for another thread's turn.
        gc.freeze()
        sys.setswitchinterval(0.0005)
        self.draw()
        while not (self.done or self._stop.requested):
            recording = self.screen.recording
            self.pacer.wait(self.screen.period if recording else PERIOD, count=recording)
            self.tick()
            idle = self._idle_ticks > IDLE_TICKS and self._idle_ticks % IDLE_TICKS
            due = self.screen.animated or self._wizard or not idle
            if due and not (recording and self.pacer.skip_picture()):
                self.draw()

    def tick(self) -> None:
        events = self.controls.poll()
        self._idle_ticks = 0 if events else self._idle_ticks + 1
        for event in events:
            if isinstance(event, KeyPress):
                self._press(event)
            else:
                self._handle(event)
        if self._wizard:
            self._advance_wizard(*self._wizard)
        elif self.controls.unknown and not self.screen.recording:
            self._set_up(self.controls.unknown.pop())
        self.screen.tick()

    def draw(self) -> None:
        canvas = self._canvas = self.window.canvas()
        canvas.clear()
        if self._wizard:
            dialogs.draw_wizard(canvas, *self._wizard)
        elif self._menu:
            self._draw_menu(canvas, self._menu)
        else:
            self._draw_screen(canvas)
        if button := canvas.button_at(self._pointer):
            canvas.box(button[0].inflate(6, 6), theme.MUTED, outline=1)
        self.window.show()

    def quit(self) -> None:
        self._stop.requested = True

    def _draw_screen(self, canvas: Canvas) -> None:
        screen = self.screen
        self.draw_header(canvas)
        screen.draw(canvas)
        if typing := screen.text_input:
            layout.draw_text_input(canvas, typing.prompt, typing.text + typing.composing)
            self._draw_hints(canvas, {"Enter": "done", "Esc": "cancel", "Ctrl+V": "paste"})
        else:
            layout.draw_banner(canvas, screen.banner(self.controls.notices.current))
            self._draw_hints(canvas, {key: each.hint for key, each in self._bindings().items()})

    def _draw_menu(self, canvas: Canvas, menu: Menu) -> None:
        layout.draw_header(canvas, menu.title)
        layout.draw_banner(canvas, Notice(menu.advice))
        label = self.controls.label
        rows = [(label(b.key), b.description, partial(self._choose, b)) for b in menu.rows]
        dialogs.draw_menu(canvas, rows, menu.selected)
        self._draw_hints(canvas, {"Up": "up", "Down": "down", "Enter": "choose", "Esc": "back"})

    def _draw_hints(self, canvas: Canvas, hints: dict[str, str]) -> None:
        label = self.controls.label
        layout.draw_footer(canvas, [(key, label(key), hint) for key, hint in hints.items() if hint])

    def _bindings(self) -> dict[str, KeyBinding]:
        bindings = {each.key: each for each in self.screen.bindings()}
        if pad := self.controls.pad_to_set_up():
            bindings["C"] = KeyBinding("C", f"Set up {pad.name}", partial(self._set_up, pad))
        for binding in self.shared_bindings():
            bindings.setdefault(binding.key, binding)
        return bindings | {HELP: KeyBinding(HELP, "", self._open_help, "help")}

    def _press(self, press: KeyPress) -> None:
        key = press.direction if self.screen.drives and press.direction else press.name
        bindings, self._pointer = self._bindings(), (-1, -1)
        if self.screen.text_input:
            if not press.repeat or key == "Backspace":
                self._opening_text = ""
                self._edit_text(self.screen.text_input, key)
        elif press.repeat and key not in _REPEATING:
            return
        elif self._wizard:
            self._press_in_wizard(key, *self._wizard)
        elif self._menu:
            self._press_in_menu(key, self._menu)
        elif binding := (press.shift and bindings.get(f"Shift+{key}")) or bindings.get(key):
            self._opening_text = press.text
            binding.action()

    def _handle(self, event: pygame.Event) -> None:
        typing = self.screen.text_input
        match event.type:
            case pygame.QUIT:
                self.quit()
            # The key that opens a text input also arrives as text, just afterwards.
            case pygame.TEXTINPUT if typing and event.text != self._opening_text:
                typing.set(typing.text + event.text)
            case pygame.TEXTEDITING if typing:
                typing.composing = event.text
            case pygame.MOUSEBUTTONDOWN | pygame.MOUSEBUTTONUP | pygame.MOUSEMOTION:
                self._mouse(event, self._canvas.to_layout(event.pos))

    def _mouse(self, event: pygame.Event, point: Point) -> None:
        typing, target, self._pointer = self.screen.text_input, None, point
        if event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
            _, target = self._canvas.button_at(point) or (None, None)
            if target:
                self._canvas.buttons.clear()  # They are out of date until the next picture.
            if typing and typing.live and point[1] < layout.BODY.bottom:
                typing = self.screen.text_input = None
        if isinstance(target, str):
            self._press(KeyPress(target))
        elif typing:
            return  # What is being typed belongs to what is selected now.
        elif target:
            target()
        elif not (self._menu or self._wizard):
            self.screen.mouse(event, point)

    def _edit_text(self, typing: TextInput, key: str) -> None:
        if typing.composing:
            return
        if key in ("Enter", "Esc"):
            self.screen.text_input = None
        if key == "Enter":
            typing.finish(typing.text)
        elif key == "Esc":
            typing.set("")
        elif key == "Backspace":
            typing.set(typing.text[:-1])
        elif key == "Ctrl+V":
            typing.set(typing.text + pygame.scrap.get_text())

    def _open_help(self) -> None:
        self.screen.interrupt()
        rows = [each for each in self._bindings().values() if each.description]
        self.open_menu(Menu("Help", "Each key also works without opening this menu.", rows))

    def _press_in_menu(self, key: str, menu: Menu) -> None:
        if key in DIRECTIONS:
            menu.selected = (menu.selected + (-1 if key in ("Up", "Left") else 1)) % len(menu.rows)
        elif key == "Enter":
            self._choose(menu.rows[menu.selected])
        elif key in ("Esc", "Backspace", HELP):
            self._menu = None
        elif binding := next((each for each in menu.rows if each.key == key), None):
            self._choose(binding)

    def _choose(self, binding: KeyBinding) -> None:
        self._menu = None
        binding.action()

    def _set_up(self, pad: Pad) -> None:
        self.screen.interrupt()
        self._menu, self._wizard = None, (pad, Wizard())

    def _press_in_wizard(self, key: str, pad: Pad, wizard: Wizard) -> None:
        if key == "Esc":
            self._wizard = None
            if not pad.profile.bindings:
                self.controls.bind(pad, {})
        elif key == "Enter" and not (self.controls.using_pad or wizard.done):
            wizard.skip()

    def _advance_wizard(self, pad: Pad, wizard: Wizard) -> None:
        if pad.id not in self.controls.pads:
            self._wizard = None
        elif wizard.done:
            self._wizard = None
            self.controls.bind(pad, wizard.bindings)
        else:
            wizard.update(pad.readings)
