"""The list of episodes, which can be sorted and filtered."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pygame import FRect

from p3o_datasets import DamagedError, Episode, Labels
from p3o_datasets.store.labels import BAD, GOOD, fold
from p3o_recorder.background import Loader, StoreThread
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.layout import BODY
from p3o_teleop.spec import Pixels
from p3o_teleop.variants import Colour

VISIBLE_ROWS = 8
ORDERS: dict[str, Callable[[Episode], Any]] = {
    "newest": lambda episode: -episode.info.started,
    "score": lambda episode: (episode.score is None, -(episode.score or 0)),
    "length": lambda episode: -episode.seconds,
    "driver": lambda episode: fold(driver_of(episode)),
    "variant": lambda episode: fold(episode.variant.name),
    "labels": lambda episode: (not episode.labels.summary(), fold(episode.labels.summary())),
}


_ENDINGS = {
    "lap": "full lap",
    "kept": "part of a lap",
    "left-field": "off the map",
    "time-limit": "time limit",
}


def frame_range(start: int, stop: int) -> str:
    """Format a span by its first and last frame. With a colon, it would look like a time."""
    return f"{start}–{stop - 1}"


def driver_of(episode: Episode) -> str:
    """Say who taught in an episode. One that the agent began is a correction."""
    if episode.driver == "agent" and not episode.info.origin:
        return f"{episode.driver_name}'s correction" if episode.driver_name else "correction"
    return episode.driver_name or episode.driver


def _summary(labels: Labels) -> str:
    ranges = [
        f"{each.tag} in frames {frame_range(each.start, each.stop)}" for each in labels.ranges
    ]
    trim = [f"trimmed to frames {frame_range(*labels.trim)}"] if labels.trim else []
    return ", ".join([*labels.tags, *ranges, *trim, *[f'"{labels.note}"'] * bool(labels.note)])


def _words(episode: Episode) -> str:
    notes = [each.note for each in episode.labels.ranges]
    facts = episode.short_id, episode.variant.name, episode.driver, driver_of(episode)
    return fold(
        " ".join(
            [
                *facts,
                episode.ending,
                _ENDINGS.get(episode.ending, ""),
                episode.labels.summary(),
                *notes,
            ]
        )
    )


class EpisodeList:
    """Call `update` after changing `order`, `reverse`, `query` or `in_bin`, or the store."""

    def __init__(self, store: StoreThread) -> None:
        self._store = store
        self.order, self.reverse, self.query = "newest", False, ""
        self.in_bin = False
        self.rows: list[Episode] = []
        self.cursor = self.top = 0

    @property
    def current(self) -> Episode | None:
        return next(iter(self.rows[self.cursor : self.cursor + 1]), None)

    def update(self, follow: str | None = None) -> None:
        """Stay on the current episode, or go to the one with this id, if it is still listed."""
        wanted = follow or (self.current.id if self.current else None)
        terms = fold(self.query).split()
        rows = [
            each
            for each in self._store.episodes
            if each.labels.deleted == self.in_bin and all(term in _words(each) for term in terms)
        ]
        self.rows = sorted(rows, key=ORDERS[self.order], reverse=self.reverse)
        self.go_to(next((i for i, each in enumerate(self.rows) if each.id == wanted), self.cursor))

    def go_to(self, row: int) -> None:
        self.cursor = max(min(row, len(self.rows) - 1), 0)
        self.top = min(max(self.top, self.cursor - VISIBLE_ROWS + 1), self.cursor)
        self.scroll(0)

    def scroll(self, rows: int) -> None:
        self.top = max(min(self.top + rows, len(self.rows) - VISIBLE_ROWS), 0)


LIST = FRect(BODY.x, BODY.y, 336, BODY.h)
_BUTTONS = {
    "S": FRect(LIST.x + 14, LIST.y + 36, 110, 24),
    "F": FRect(LIST.x + 130, LIST.y + 36, 130, 24),
    "L": FRect(LIST.x + 266, LIST.y + 36, 56, 24),
}
ROWS = [FRect(LIST.x + 8, LIST.y + 68 + 61 * row, LIST.w - 20, 59) for row in range(VISIBLE_ROWS)]

_thumbnails = Loader[Pixels](256)


def tag_colour(tag: str) -> Colour:
    return {GOOD: theme.GOOD, BAD: theme.BAD}.get(fold(tag), theme.ACCENT)


def draw_list(canvas: Canvas, episodes: EpisodeList, go_to: Callable[[int], None]) -> None:
    rows = episodes.rows
    place = f"{episodes.cursor + 1:,} of {len(rows):,}" if rows else ""
    widgets.panel(canvas, LIST, "Bin" if episodes.in_bin else "Episodes", place)
    _draw_button(canvas, "S", f"{episodes.order} {'↑' if episodes.reverse else '↓'}", False)
    _draw_button(canvas, "F", episodes.query or "filter", bool(episodes.query))
    _draw_button(canvas, "L", "bin", episodes.in_bin)
    for row, box in zip(range(episodes.top, len(rows)), ROWS, strict=False):
        if row == episodes.cursor:
            canvas.box(box, theme.RAISED, 6)
            canvas.box(box, theme.ACCENT, 6, outline=1.5)
        canvas.buttons.append((box, partial(go_to, row)))
        _draw_row(canvas, box, rows[row])
    if not rows:
        words = "Nothing matches the filter" if episodes.query else "Nothing here"
        canvas.text(words, ROWS[1].center, colour=theme.MUTED, anchor="center")
    elif len(rows) > VISIBLE_ROWS:
        whole = ROWS[0].union(ROWS[-1])
        height = max(whole.h * VISIBLE_ROWS / len(rows), 20)
        y = whole.y + (whole.h - height) * episodes.top / (len(rows) - VISIBLE_ROWS)
        canvas.box(FRect(whole.right + 4, y, 4, height), theme.LINE, 2)


def _draw_button(canvas: Canvas, key: str, words: str, active: bool) -> None:
    box = _BUTTONS[key]
    canvas.buttons.append((box, key))
    canvas.box(box, theme.RAISED, 5)
    canvas.text(key, (box.x + 8, box.centery), theme.SMALL, bold=True)
    colour = theme.ACCENT if active else theme.MUTED
    canvas.text(words, (box.x + 24, box.centery), theme.SMALL, colour, width=box.w - 28)


def _draw_row(canvas: Canvas, box: FRect, episode: Episode) -> None:
    picture = FRect(box.x + 5, box.y + 5, 61, 49)
    try:
        if (thumbnail := _thumbnails.get(episode.id, partial(_thumbnail, episode))) is not None:
            canvas.image(thumbnail, picture)
    except DamagedError:
        canvas.text("⚠", picture.center, theme.LARGE, theme.BAD, anchor="center")
    left, right = picture.right + 10, box.right - 8
    score = "–" if episode.score is None else f"{episode.score:.0f}"
    canvas.text(score, (right, box.y + 14), bold=True, anchor="midright")
    who = f"{driver_of(episode)} · {episode.variant.name}"
    canvas.text(who, (left, box.y + 14), width=right - left - 56)
    when = time.strftime("%d %b %H:%M", time.localtime(episode.info.started))
    length = widgets.clock(episode.frames * episode.stride)
    canvas.text(length, (right, box.y + 31), theme.SMALL, theme.MUTED, anchor="midright")
    facts = f"{when} · {_ENDINGS.get(episode.ending, episode.ending)}"
    canvas.text(facts, (left, box.y + 31), theme.SMALL, theme.MUTED, width=right - left - 46)
    labels = episode.labels
    colour = tag_colour(labels.tags[0]) if labels.tags else theme.ACCENT
    canvas.text(_summary(labels), (left, box.y + 47), theme.SMALL, colour, width=right - left)


def _thumbnail(episode: Episode) -> Pixels:
    """Return a frame from the middle, since all episodes start alike."""
    return episode.copy().observation(episode.frames // 2).copy()
