"""Turns keys, typing and the mouse into changes to a `Review`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pygame
from pygame.event import Event

from p3o_datasets.store.labels import BAD, GOOD, NOTE_LIMIT
from p3o_datasets.store.schema import NAME_LIMIT
from p3o_recorder.canvas import Canvas, Point
from p3o_recorder.replay.catalogue import ROWS_IN_SIGHT
from p3o_recorder.replay.review import Review
from p3o_recorder.replay.timeline import Timeline
from p3o_recorder.replay.views import layout

_REPEATING = ("left", "right", "up", "down", "page up", "page down")
_SYNONYMS = {"=": "+", "[+]": "+", "[-]": "-", "]": "+", "[": "-", "backspace": "delete"}
_SYNONYMS |= {"f1": "h", "?": "h", "/": "f", "enter": "return"}


@dataclass
class Entry:
    """A line of text that is being typed."""

    prompt: str
    finish: Callable[[str], None]
    limit: int
    text: str = ""
    composing: str = ""
    """What an input method has yet to commit."""
    live: bool = False
    """Whether each letter takes effect at once."""


def _key_name(event: Event) -> str:
    name = pygame.key.name(event.key, use_compat=False).lower()
    if name.isascii() or not pygame.KSCAN_A <= event.scancode <= pygame.KSCAN_Z:
        name = pygame.key.name(event.key)
        return _SYNONYMS.get(name, name)
    # On a layout with no Latin letters, a shortcut is where it is on an English keyboard.
    return chr(ord("a") + event.scancode - pygame.KSCAN_A)


class ReplayControls:
    def __init__(self, review: Review) -> None:
        self.review = review
        self.entry: Entry | None = None
        self.helping = self.done = False
        self._held: set[int] = set()
        self._scrubbing = False
        self._anchor: int | None = None
        """Where a drag that selects began."""
        self._opening_key: str | None = None

    def handle(self, event: Event, canvas: Canvas) -> None:
        with self.review.showing_errors():
            if event.type == pygame.QUIT:
                self.done = True
            elif event.type == pygame.KEYDOWN:
                self._press(event)
            elif event.type == pygame.KEYUP:
                self._held.discard(event.key)
            elif event.type == pygame.TEXTINPUT:
                self._type(event.text)
            elif event.type == pygame.TEXTEDITING and self.entry:
                self.entry.composing = event.text
            elif event.type == pygame.MOUSEWHEEL:
                self.review.catalogue.scroll(-event.y)
            elif event.type == pygame.MOUSEBUTTONDOWN and event.button <= pygame.BUTTON_RIGHT:
                self._click(canvas.to_layout(event.pos), event.button)
            elif event.type == pygame.MOUSEMOTION and self._scrubbing:
                self._drag(canvas.to_layout(event.pos))
            elif event.type == pygame.MOUSEBUTTONUP:
                self._scrubbing = False

    def _press(self, event: Event) -> None:
        name, repeat = _key_name(event), event.key in self._held
        self._held.add(event.key)
        shift = bool(event.mod & pygame.KMOD_SHIFT)
        if self.entry:
            if not (repeat and name != "delete"):
                self._opening_key = None
                self._edit_entry(self.entry, name, event.mod)
        elif repeat and name not in _REPEATING:
            return
        elif self.helping and name in ("h", "escape"):
            self.helping = False
        elif action := self._actions(shift).get(name):
            self.helping = False
            action()
            # The key that opens an entry also arrives as text, just after.
            self._opening_key = event.unicode

    def _actions(self, shift: bool) -> dict[str, Callable[[], object]]:
        review, row = self.review, self.review.catalogue.cursor
        note = review.clip.episode.labels.note if review.clip and not self._selection() else ""
        actions: dict[str, Callable[[], object]] = {
            "up": partial(review.go_to, row - 1),
            "down": partial(review.go_to, row + 1),
            "page up": partial(review.go_to, row - ROWS_IN_SIGHT),
            "page down": partial(review.go_to, row + ROWS_IN_SIGHT),
            "s": partial(self._sort, shift),
            "f": self._filter,
            "l": self._toggle_bin,
            "g": partial(review.tag, GOOD),
            "b": partial(review.tag, BAD),
            "t": partial(self._ask, Entry("Tag", review.tag, NAME_LIMIT)),
            "n": partial(self._ask, Entry("Note", review.note, NOTE_LIMIT, note)),
            "x": review.clear,
            "k": review.trim,
            "tab": review.next_suggestion,
            "a": review.accept,
            "delete": review.toggle_deleted,
            "z": review.redo if shift else review.undo,
            "y": review.redo,
            "v": partial(review.next_variant, -1 if shift else 1),
            "p": partial(setattr, review, "show_pixels", not review.show_pixels),
            "e": review.save_gif,
            "h": partial(setattr, self, "helping", True),
            "q": partial(setattr, self, "done", True),
        }
        return actions | (_timeline_actions(review.clip.timeline, shift) if review.clip else {})

    def _selection(self) -> bool:
        return bool(self.review.clip and self.review.clip.timeline.selection)

    def _sort(self, reverse: bool) -> None:
        catalogue = self.review.catalogue
        if reverse:
            catalogue.reverse = not catalogue.reverse
        else:
            catalogue.next_order()
        self.review.relist()

    def _filter(self) -> None:
        def apply(query: str) -> None:
            self.review.catalogue.query = query
            self.review.relist()

        self._ask(Entry("Filter", apply, NAME_LIMIT, self.review.catalogue.query, live=True))

    def _toggle_bin(self) -> None:
        self.review.catalogue.in_bin = not self.review.catalogue.in_bin
        self.review.relist()

    def _ask(self, entry: Entry) -> None:
        self.entry = entry

    def _type(self, text: str) -> None:
        if self.entry and text != self._opening_key:
            self._set_text(self.entry, self.entry.text + text)

    def _set_text(self, entry: Entry, text: str) -> None:
        entry.text, entry.composing = text[: entry.limit], ""
        if entry.live:
            entry.finish(entry.text)

    def _edit_entry(self, entry: Entry, name: str, modifiers: int) -> None:
        if entry.composing:
            return
        if name == "return":
            entry.finish(entry.text)
            self.entry = None
        elif name == "escape":
            self._set_text(entry, "")
            self.entry = None
        elif name == "delete":
            self._set_text(entry, entry.text[:-1])
        elif name == "v" and modifiers & (pygame.KMOD_CTRL | pygame.KMOD_META):
            self._set_text(entry, entry.text + pygame.scrap.get_text())

    def _click(self, point: Point, button: int) -> None:
        clip, catalogue = self.review.clip, self.review.catalogue
        buttons: dict[str, Callable[[], None]] = {
            "sort": partial(self._sort, False),
            "filter": self._filter,
            "bin": self._toggle_bin,
        }
        if self.entry and not self.entry.live:
            return  # What is being typed belongs to this episode and selection.
        self.entry = None
        if self.helping:
            self.helping = False
        elif clip and layout.LANES.inflate(16, 8).collidepoint(point):
            selecting = button == pygame.BUTTON_RIGHT or pygame.key.get_mods() & pygame.KMOD_SHIFT
            self._anchor = clip.timeline.frame_at(layout.share_at(point)) if selecting else None
            self._scrubbing = True
            self._drag(point)
        elif clip and (layout.SCENE.collidepoint(point) or layout.PLAY.collidepoint(point)):
            clip.timeline.toggle()
        for name, box in layout.LIST_BUTTONS.items():
            if box.collidepoint(point):
                buttons[name]()
        for row, box in enumerate(layout.ROWS, catalogue.top):
            if box.collidepoint(point) and row < len(catalogue.rows):
                self.review.go_to(row)

    def _drag(self, point: Point) -> None:
        if self.review.clip:
            timeline = self.review.clip.timeline
            timeline.playing = False
            timeline.seek(timeline.frame_at(layout.share_at(point)))
            if self._anchor is not None:
                timeline.select(self._anchor, timeline.frame)


def _timeline_actions(timeline: Timeline, shift: bool) -> dict[str, Callable[[], object]]:
    move = timeline.skip if shift else timeline.step
    return {
        "space": timeline.toggle,
        "left": partial(move, -1),
        "right": partial(move, 1),
        "home": partial(timeline.seek, 0),
        "end": partial(timeline.seek, timeline.frames),
        "-": partial(timeline.change_speed, -1),
        "+": partial(timeline.change_speed, 1),
        "i": timeline.mark_start,
        "o": timeline.mark_stop,
        "escape": partial(setattr, timeline, "selection", None),
    }
