"""The whole replay window."""

from pygame import FRect

from p3o_recorder import theme, widgets
from p3o_recorder.canvas import Canvas
from p3o_recorder.replay.controls import Entry, ReplayControls
from p3o_recorder.replay.review import Review
from p3o_recorder.replay.views import layout
from p3o_recorder.replay.views.lettering import draw_words
from p3o_recorder.replay.views.listing import draw_list
from p3o_recorder.replay.views.stage import draw_stage
from p3o_recorder.replay.views.traces import draw_timeline
from p3o_recorder.views import chrome
from p3o_recorder.views.chrome import BANNER, BODY, Line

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
    review = controls.review
    canvas.clear()
    chrome.draw_header(canvas, "Replay")
    draw_words(canvas, review.store.path.resolve().name, (162, 30), 600, theme.BODY, theme.MUTED)
    if review.clip:
        at = BODY.right, 30
        canvas.text(
            f"episode {review.clip.episode.short_id}", at, 14, theme.MUTED, anchor="midright"
        )
    if controls.entry:
        _draw_entry(canvas, controls.entry)
    else:
        line = chrome.notice_line(review.notices) or _advice(review)
        chrome.draw_banner(canvas, line._replace(text=""))
        draw_words(canvas, line.text, (BANNER.x + 40, BANNER.centery), BANNER.w - 54, theme.BODY)
    if controls.helping:
        _draw_keys(canvas)
    else:
        _draw_body(canvas, review)
    chrome.draw_footer(canvas, _TYPING_HINTS if controls.entry else _HINTS)


def _draw_body(canvas: Canvas, review: Review) -> None:
    draw_list(canvas, review.catalogue)
    if review.clip:
        draw_stage(canvas, review, review.clip)
        draw_timeline(canvas, review.clip)
    else:
        empty = layout.SCENE.union(layout.TIMELINE)
        canvas.box(empty, theme.PANEL)
        words = review.trouble or "No episode is open"
        canvas.text(words, empty.center, colour=theme.MUTED, anchor="center", width=empty.w - 40)


def _advice(review: Review) -> Line:
    clip = review.clip
    if review.saving_gif:
        return Line("Saving a GIF…")
    if review.catalogue.in_bin:
        return Line("Episodes in the bin are left out of training. Del restores one; L goes back.")
    if clip and clip.timeline.selection:
        accept = "A accepts suggestions, " * bool(clip.suggestions)
        return Line(
            f"For these frames: {accept}B marks bad, G good, K keeps only them. Esc lets go."
        )
    if clip and (found := clip.suggestions):
        reasons = ", ".join(dict.fromkeys(each.note for each in found))
        return Line(f"Automatic suggestions: {reasons}. A marks them all bad; Tab shows each.")
    if damaged := len(review.store.damaged):
        return chrome.warning(f"Damaged and not listed: {damaged}. `p3o data verify` says more.")
    return Line("Frames that are bad, trimmed or in the bin stay out of training.")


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
