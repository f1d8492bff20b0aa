"""The list of episodes."""

import time

from pygame import FRect

from p3o_datasets import DamagedError, Episode
from p3o_datasets.store.labels import BAD, GOOD, fold
from p3o_datasets.store.schema import CHUNK_FRAMES
from p3o_recorder import theme, widgets
from p3o_recorder.canvas import Canvas
from p3o_recorder.replay.catalogue import ROWS_IN_SIGHT, Catalogue
from p3o_recorder.replay.views.layout import LIST, LIST_BUTTONS, ROWS
from p3o_recorder.replay.views.lettering import draw_words
from p3o_teleop.spec import Pixels
from p3o_teleop.variants import Colour

_THUMBNAILS_KEPT = 256
_thumbnails: dict[str, Pixels | None] = {}


def tag_colour(tag: str) -> Colour:
    return {GOOD: theme.GOOD, BAD: theme.BAD}.get(fold(tag), theme.ACCENT)


def draw_list(canvas: Canvas, catalogue: Catalogue) -> None:
    rows = catalogue.rows
    place = f"{catalogue.cursor + 1:,} of {len(rows):,}" if rows else ""
    widgets.panel(canvas, LIST, "Bin" if catalogue.in_bin else "Episodes", place)
    _draw_button(
        canvas, "sort", "S", f"{catalogue.order} {'↑' if catalogue.reverse else '↓'}", False
    )
    _draw_button(canvas, "filter", "F", catalogue.query or "filter", bool(catalogue.query))
    _draw_button(canvas, "bin", "L", "bin", catalogue.in_bin)
    for row, box in zip(range(catalogue.top, len(rows)), ROWS, strict=False):
        if row == catalogue.cursor:
            canvas.box(box, theme.RAISED, 6)
            canvas.box(box, theme.ACCENT, 6, outline=1.5)
        _draw_row(canvas, box, rows[row])
    if not rows:
        words = "Nothing matches the filter" if catalogue.query else "Nothing here"
        canvas.text(words, ROWS[1].center, colour=theme.MUTED, anchor="center")
    elif len(rows) > ROWS_IN_SIGHT:
        whole = ROWS[0].union(ROWS[-1])
        height = max(whole.h * ROWS_IN_SIGHT / len(rows), 20)
        y = whole.y + (whole.h - height) * catalogue.top / (len(rows) - ROWS_IN_SIGHT)
        canvas.box(FRect(whole.right + 4, y, 4, height), theme.LINE, 2)


def _draw_button(canvas: Canvas, name: str, key: str, words: str, active: bool) -> None:
    box = LIST_BUTTONS[name]
    canvas.box(box, theme.RAISED, 5)
    canvas.text(key, (box.x + 8, box.centery), theme.SMALL, bold=True)
    colour = theme.ACCENT if active else theme.MUTED
    draw_words(canvas, words, (box.x + 24, box.centery), box.w - 28, theme.SMALL, colour)


def _draw_row(canvas: Canvas, box: FRect, episode: Episode) -> None:
    picture = FRect(box.x + 5, box.y + 5, 61, 49)
    if (thumbnail := _thumbnail(episode)) is None:
        canvas.text("⚠", picture.center, theme.LARGE, theme.BAD, anchor="center")
    else:
        canvas.image(thumbnail, picture)
    left, right = picture.right + 10, box.right - 8
    score = "no score" if episode.score is None else f"{episode.score:.0f}"
    known = episode.score is not None
    canvas.text(
        score,
        (right, box.y + 14),
        theme.BODY if known else theme.SMALL,
        theme.TEXT if known else theme.MUTED,
        bold=known,
        anchor="midright",
    )
    who = f"{episode.driver_name or episode.driver} · {episode.variant.name}"
    draw_words(canvas, who, (left, box.y + 14), right - left - 56, theme.BODY)
    when = time.strftime("%d %b %H:%M", time.localtime(episode.info.started))
    length = widgets.clock(episode.frames * episode.stride)
    canvas.text(length, (right, box.y + 31), theme.SMALL, theme.MUTED, anchor="midright")
    facts = f"{when} · {episode.ending}"
    canvas.text(facts, (left, box.y + 31), theme.SMALL, theme.MUTED, width=right - left - 46)
    labels = episode.labels
    colour = tag_colour(labels.tags[0]) if labels.tags else theme.ACCENT
    draw_words(canvas, labels.summary(), (left, box.y + 47), right - left, theme.SMALL, colour)


def _thumbnail(episode: Episode) -> Pixels | None:
    """A frame from the middle, since every episode starts alike. None if it is damaged."""
    if episode.id not in _thumbnails:
        if len(_thumbnails) == _THUMBNAILS_KEPT:
            del _thumbnails[next(iter(_thumbnails))]
        try:
            middle = episode.chunk("observations", episode.frames // 2 // CHUNK_FRAMES)
            _thumbnails[episode.id] = middle[0].copy()
        except DamagedError:
            _thumbnails[episode.id] = None
    return _thumbnails[episode.id]
