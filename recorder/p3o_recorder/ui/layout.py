"""The parts that surround every screen: the header, the banner and the key hints."""

from collections.abc import Callable, Sequence
from functools import partial

from pygame import FRect

from p3o_recorder.methods import needs_more_driving
from p3o_recorder.notices import Notice
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.theme import HEIGHT, MARGIN, WIDTH
from p3o_teleop.protocol.messages import State, Status

BANNER = FRect(MARGIN, 56, WIDTH - 2 * MARGIN, 36)
BODY = FRect(MARGIN, 108, WIDTH - 2 * MARGIN, 560)
TROUBLE = (State.BUSY, State.SLOW, State.GONE, State.FAILED, State.REFUSED)
_HEADER_Y, _TAB_WIDTH = 29, 92
_STATE_WORDS = {
    State.TRAINING: "Training with {method}",
    State.PAUSED: "Training with {method} is paused",
    State.FINISHED: "Trained with {method}",
    State.WAITING: "Waiting for an episode to train on",
}
_STATE_SIGNS = {
    State.TRAINING: ("▶", theme.GOOD),
    State.FINISHED: ("✓", theme.GOOD),
    State.PAUSED: ("❚❚", theme.WARNING),
} | dict.fromkeys(TROUBLE, ("⚠", theme.BAD))
_NOTICE_SIGNS = {
    "info": ("▸", theme.ACCENT),
    "success": ("✓", theme.GOOD),
    "warning": ("⚠", theme.WARNING),
}


def trouble_line(status: Status) -> Notice | None:
    if status.state not in TROUBLE or needs_more_driving(status):
        return None
    if status.detail.startswith("training failed"):
        return Notice(status.detail[0].upper() + status.detail[1:], "warning")
    return Notice(f"Trainer {status.state}" + f": {status.detail}" * bool(status.detail), "warning")


def draw_header(canvas: Canvas, title: str) -> None:
    name = canvas.text("P³O", (MARGIN, _HEADER_Y), theme.LARGE, theme.ACCENT, bold=True)
    canvas.text(title, (name.right + 14, _HEADER_Y), theme.LARGE, width=310)


def _tab(index: int, count: int) -> FRect:
    return FRect(WIDTH / 2 + (index - count / 2) * _TAB_WIDTH, _HEADER_Y - 15, _TAB_WIDTH, 30)


def draw_tabs(
    canvas: Canvas, names: Sequence[str], current: str, open_tab: Callable[[str], object]
) -> None:
    boxes = [_tab(index, len(names)) for index in range(len(names))]
    canvas.box(boxes[0].union(boxes[-1]), theme.PANEL, 15)
    for name, box in zip(names, boxes, strict=True):
        if chosen := name == current:
            canvas.box(box, theme.TEXT, 15)
        colour = theme.BACKGROUND if chosen else theme.MUTED
        canvas.text(name, box.center, colour=colour, bold=chosen, anchor="center")
        canvas.buttons.append((box, partial(open_tab, name)))


def draw_trainer_state(canvas: Canvas, status: Status) -> None:
    sign, colour = _STATE_SIGNS.get(status.state, ("○", theme.MUTED))
    words = _STATE_WORDS.get(status.state, "Trainer {state}")
    if needs_more_driving(status):
        sign, colour, words = "○", theme.WARNING, "Trained with {method}; low score"
    words = words.format(method=status.method, state=status.state)
    taken = canvas.text(words, (WIDTH - MARGIN, _HEADER_Y), anchor="midright", width=350)
    canvas.text(sign, (taken.x - 8, _HEADER_Y), colour=colour, anchor="midright")


def draw_banner(canvas: Canvas, line: Notice) -> None:
    canvas.box(BANNER, theme.PANEL)
    sign, colour = _NOTICE_SIGNS[line.level]
    canvas.text(sign, (BANNER.x + 22, BANNER.centery), 16, colour, bold=True, anchor="center")
    room = BANNER.w - 54
    size = theme.BODY if canvas.measure(line.text) <= room else theme.SMALL
    canvas.text(line.text, (BANNER.x + 40, BANNER.centery), size, width=room)


def draw_text_input(canvas: Canvas, prompt: str, text: str) -> None:
    """Draw the end of the text that is being typed, in place of the banner."""
    canvas.box(BANNER, theme.PANEL)
    canvas.box(BANNER, theme.ACCENT, outline=1.5)
    y = BANNER.centery
    x = canvas.text(prompt, (BANNER.x + 14, y), colour=theme.ACCENT, bold=True).right + 14
    end = canvas.text(text[-70:], (x, y), width=BANNER.right - x - 14).right if text else x
    canvas.line([(end + 1, y - 9), (end + 1, y + 9)], theme.TEXT, 1.5)


def draw_footer(canvas: Canvas, hints: Sequence[tuple[str, str, str]]) -> None:
    widgets.key_hints(canvas, hints, (MARGIN, (BODY.bottom + HEIGHT) / 2))
