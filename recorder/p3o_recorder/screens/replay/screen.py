"""The Replay screen."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pygame
from pygame import FRect
from pygame.event import Event

from p3o_datasets import open_store
from p3o_datasets.commands.selection import find_episode, require_episodes
from p3o_datasets.store.labels import BAD, GOOD, NOTE_LIMIT
from p3o_datasets.store.schema import NAME_LIMIT
from p3o_recorder.screens.replay import view
from p3o_recorder.screens.replay.editor import Editor
from p3o_recorder.screens.replay.episode_list import LIST_BUTTONS, ROWS, VISIBLE_ROWS, draw_list
from p3o_recorder.screens.replay.player import Timeline
from p3o_recorder.screens.replay.view import draw_episode, draw_timeline
from p3o_recorder.ui import layout, theme, widgets
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_recorder.ui.layout import BANNER, BODY, Banner
from p3o_recorder.ui.lettering import draw_words
from p3o_recorder.ui.window import Window
from p3o_teleop.spec import FPS
from p3o_teleop.variants import load_variant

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
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.entry: Entry | None = None
        self.helping = self.done = False
        self._held: set[int] = set()
        self._scrubbing = False
        self._anchor: int | None = None
        """Where a drag that selects began."""
        self._opening_key: str | None = None

    def handle(self, event: Event, canvas: Canvas) -> None:
        with self.editor.showing_errors():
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
                self.editor.episodes.scroll(-event.y)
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
        editor, row = self.editor, self.editor.episodes.cursor
        note = editor.player.episode.labels.note if editor.player and not self._selection() else ""
        actions: dict[str, Callable[[], object]] = {
            "up": partial(editor.go_to, row - 1),
            "down": partial(editor.go_to, row + 1),
            "page up": partial(editor.go_to, row - VISIBLE_ROWS),
            "page down": partial(editor.go_to, row + VISIBLE_ROWS),
            "s": partial(self._sort, shift),
            "f": self._filter,
            "l": self._toggle_bin,
            "g": partial(editor.tag, GOOD),
            "b": partial(editor.tag, BAD),
            "t": partial(self._ask, Entry("Tag", editor.tag, NAME_LIMIT)),
            "n": partial(self._ask, Entry("Note", editor.note, NOTE_LIMIT, note)),
            "x": editor.clear,
            "k": editor.trim,
            "tab": editor.next_suggestion,
            "a": editor.accept,
            "delete": editor.toggle_deleted,
            "z": editor.redo if shift else editor.undo,
            "y": editor.redo,
            "v": partial(editor.next_variant, -1 if shift else 1),
            "p": partial(setattr, editor, "show_pixels", not editor.show_pixels),
            "e": editor.save_gif,
            "h": partial(setattr, self, "helping", True),
            "q": partial(setattr, self, "done", True),
        }
        return actions | (_timeline_actions(editor.player.timeline, shift) if editor.player else {})

    def _selection(self) -> bool:
        return bool(self.editor.player and self.editor.player.timeline.selection)

    def _sort(self, reverse: bool) -> None:
        episodes = self.editor.episodes
        if reverse:
            episodes.reverse = not episodes.reverse
        else:
            episodes.next_order()
        self.editor.relist()

    def _filter(self) -> None:
        def apply(query: str) -> None:
            self.editor.episodes.query = query
            self.editor.relist()

        self._ask(Entry("Filter", apply, NAME_LIMIT, self.editor.episodes.query, live=True))

    def _toggle_bin(self) -> None:
        self.editor.episodes.in_bin = not self.editor.episodes.in_bin
        self.editor.relist()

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
        player, episodes = self.editor.player, self.editor.episodes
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
        elif player and view.LANES.inflate(16, 8).collidepoint(point):
            selecting = button == pygame.BUTTON_RIGHT or pygame.key.get_mods() & pygame.KMOD_SHIFT
            self._anchor = player.timeline.frame_at(view.share_at(point)) if selecting else None
            self._scrubbing = True
            self._drag(point)
        elif player and (view.SCENE.collidepoint(point) or view.PLAY.collidepoint(point)):
            player.timeline.toggle()
        for name, box in LIST_BUTTONS.items():
            if box.collidepoint(point):
                buttons[name]()
        for row, box in enumerate(ROWS, episodes.top):
            if box.collidepoint(point) and row < len(episodes.rows):
                self.editor.go_to(row)

    def _drag(self, point: Point) -> None:
        if self.editor.player:
            timeline = self.editor.player.timeline
            timeline.playing = False
            timeline.seek(timeline.frame_at(view.share_at(point)))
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


_HINTS = (
    ("Space", "play"),
    ("← →", "step"),
    ("− +", "speed"),
    ("G", "good"),
    ("B", "bad"),
    ("T", "tag"),
    ("N", "note"),
    ("K", "trim"),
    ("Del", "bin"),
    ("Z", "undo"),
    ("V", "variant"),
    ("E", "GIF"),
    ("H", "all keys"),
)
_TYPING_HINTS = (("Enter", "done"), ("Esc", "cancel"), ("Ctrl V", "paste"))
_KEYS = {
    "Watch": (
        ("Space", "play or pause"),
        ("← →", "step a frame"),
        ("Shift ← →", "skip a second"),
        ("Home End", "first or last frame"),
        ("− +", "speed, from 0.25× to 8×"),
        ("P", "the stored 96×96 pixels"),
        ("V", "redraw in the next variant"),
        ("E", "save as a GIF"),
        ("Q", "quit"),
    ),
    "Label the selection, or the episode": (
        ("I  O", "start or end the selection here"),
        ("Esc", "select nothing"),
        ("G  B", "good, or bad: left out of training"),
        ("T  N", "your own tag, or a note"),
        ("X", "take the tags off"),
        ("K", "trim to the selection, or untrim"),
        ("Tab", "select the next suggestion"),
        ("A", "accept suggestions"),
        ("Z  Y", "undo, redo"),
    ),
    "Episodes": (
        ("↑ ↓", "choose one"),
        ("PgUp PgDn", "a page at a time"),
        ("S", "sort by something else"),
        ("Shift S", "reverse the order"),
        ("F", "filter by name, variant or label"),
        ("Del", "move to the bin, or back"),
        ("L", "look in the bin"),
    ),
}
_ENTRY_LETTERS_SHOWN = 70


def draw_screen(canvas: Canvas, controls: ReplayControls) -> None:
    editor = controls.editor
    canvas.clear()
    layout.draw_header(canvas, "Replay")
    draw_words(canvas, editor.store.path.resolve().name, (162, 30), 600, theme.BODY, theme.MUTED)
    if editor.player:
        at = BODY.right, 30
        canvas.text(
            f"episode {editor.player.episode.short_id}", at, 14, theme.MUTED, anchor="midright"
        )
    if controls.entry:
        _draw_entry(canvas, controls.entry)
    else:
        line = layout.notice_line(editor.notices) or _advice(editor)
        layout.draw_banner(canvas, line._replace(text=""))
        draw_words(canvas, line.text, (BANNER.x + 40, BANNER.centery), BANNER.w - 54, theme.BODY)
    if controls.helping:
        _draw_keys(canvas)
    else:
        _draw_body(canvas, editor)
    layout.draw_footer(canvas, _TYPING_HINTS if controls.entry else _HINTS)


def _draw_body(canvas: Canvas, editor: Editor) -> None:
    draw_list(canvas, editor.episodes)
    if editor.player:
        draw_episode(canvas, editor, editor.player)
        draw_timeline(canvas, editor.player)
    else:
        empty = view.SCENE.union(view.TIMELINE)
        canvas.box(empty, theme.PANEL)
        words = editor.trouble or "No episode is open"
        canvas.text(words, empty.center, colour=theme.MUTED, anchor="center", width=empty.w - 40)


def _advice(editor: Editor) -> Banner:
    player = editor.player
    if editor.saving_gif:
        return Banner("Saving a GIF…")
    if editor.episodes.in_bin:
        return Banner(
            "Episodes in the bin are left out of training. Del restores one; L goes back."
        )
    if player and player.timeline.selection:
        accept = "A accepts suggestions, " * bool(player.suggestions)
        return Banner(
            f"For these frames: {accept}B marks bad, G good, K keeps only them. Esc lets go."
        )
    if player and (found := player.suggestions):
        reasons = ", ".join(dict.fromkeys(each.note for each in found))
        return Banner(f"Automatic suggestions: {reasons}. A marks them all bad; Tab shows each.")
    if damaged := len(editor.store.damaged):
        return layout.warning(f"Damaged and not listed: {damaged}. `p3o data verify` says more.")
    return Banner("Frames that are bad, trimmed or in the bin stay out of training.")


def _draw_entry(canvas: Canvas, entry: Entry) -> None:
    canvas.box(BANNER, theme.PANEL)
    canvas.box(BANNER, theme.ACCENT, outline=1.5)
    y = BANNER.centery
    x = canvas.text(entry.prompt, (BANNER.x + 14, y), colour=theme.ACCENT, bold=True).right + 14
    text = (entry.text + entry.composing)[-_ENTRY_LETTERS_SHOWN:]
    end = draw_words(canvas, text, (x, y), BANNER.right - x - 14, theme.BODY).right if text else x
    canvas.line([(end + 1, y - 9), (end + 1, y + 9)], theme.TEXT, 1.5)


def _draw_keys(canvas: Canvas) -> None:
    width = (BODY.w - theme.GAP * (len(_KEYS) - 1)) / len(_KEYS)
    for column, (title, keys) in enumerate(_KEYS.items()):
        box = FRect(BODY.x + column * (width + theme.GAP), BODY.y, width, BODY.h)
        inside = widgets.panel(canvas, box, title)
        for row, (key, purpose) in enumerate(keys):
            y = inside.y + 26 + 44 * row
            widgets.chip(canvas, key, (inside.x, y))
            canvas.text(purpose, (inside.x + 106, y), width=inside.w - 106)


IDLE_MILLISECONDS = 200
"""A paused window is drawn only on input and this often, which leaves the cores to a trainer."""


def run_replay(store: Path, episode: str | None, variant: str | None) -> None:
    opened, other = open_store(store), load_variant(variant) if variant else None
    require_episodes(opened)
    first = find_episode(opened, episode) if episode else None
    mend = f"`p3o data` lists, labels and exports {store} without one"
    with Window("p3o replay", mend) as window, closing(Editor(opened, other)) as editor:
        if first:
            editor.episodes.in_bin = first.labels.deleted
            editor.relist(follow=first.id)
        _run(window, ReplayControls(editor))


def _run(window: Window, controls: ReplayControls) -> None:
    editor, clock = controls.editor, pygame.time.Clock()
    pygame.key.set_repeat(300, 20)
    while not controls.done:
        draw_screen(window.canvas(), controls)
        window.show()
        playing = editor.player and editor.player.timeline.playing
        waited = [] if playing else [pygame.event.wait(IDLE_MILLISECONDS)]
        seconds = clock.tick(FPS) / 1000
        with editor.showing_errors():
            editor.tick(seconds)
        for event in [*waited, *pygame.event.get()]:
            controls.handle(event, window.canvas())
