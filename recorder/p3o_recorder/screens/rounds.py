"""The table of a run's rounds, which shows what each episode or correction changed."""

from collections.abc import Callable, Sequence
from functools import partial

from pygame import FRect

from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_teleop.protocol.messages import Round

ROW_HEIGHT, VISIBLE_ROWS = 28, 7
_COLUMNS = {
    "Round": 10,
    "What changed": 90,
    "Driving so far": 430,
    "Takeovers": 570,
    "Score": 690,
    "Laps finished": 820,
}


def last_change(rounds: Sequence[Round]) -> str:
    """Compare the last two rounds, or return nothing if either has yet to be measured."""
    pairs = list(zip([None, *rounds], rounds, strict=False))[-2:]
    shown = [
        f"{each.change_from(before)}: {each.result.laps_finished:.0%}"
        for before, each in pairs
        if each.result and each.result.laps_finished is not None
    ]
    return f"Laps finished after {' → '.join(shown)}" if 0 < len(shown) == len(pairs) else ""


def table_height(rounds: Sequence[Round]) -> float:
    return 54 + ROW_HEIGHT * (1 + min(len(rounds), VISIBLE_ROWS))


def draw_rounds(
    canvas: Canvas,
    box: FRect,
    rounds: Sequence[Round],
    selected: int,
    select: Callable[[int], None],
) -> None:
    """`selected` is a round's number, counted from 1."""
    note = "each round's agent drives the same unseen tracks; a lap has no time limit"
    inside = widgets.panel(canvas, box, "Rounds", note)
    for name, x in _COLUMNS.items():
        canvas.text(name, (inside.x + x, inside.y + 14), theme.SMALL, theme.MUTED)
    first = max(min(selected - VISIBLE_ROWS // 2, len(rounds) - VISIBLE_ROWS + 1), 1)
    for row, each in enumerate(rounds[first - 1 :][:VISIBLE_ROWS]):
        number = first + row
        line = FRect(inside.x, inside.y + ROW_HEIGHT * (row + 1), inside.w, ROW_HEIGHT)
        canvas.buttons.append((line, partial(select, number)))
        if number == selected:
            canvas.box(line, theme.RAISED, 6)
        before, result = rounds[number - 2] if number > 1 else None, each.result
        takeovers = each.takeovers_since(before)
        cells = [str(number), each.change_from(before), f"{each.seconds:.0f} s", str(takeovers)]
        cells.append(f"{result.score:.0f} ± {result.ci95 or 0:.0f}" if result else "not measured")
        if result and (laps := result.laps_finished) is not None:
            cells.append(f"{laps:.0%}")
            widgets.bar(canvas, FRect(line.x + 880, line.centery - 4, 300, 8), laps, theme.GOOD)
        for cell, x in zip(cells, _COLUMNS.values(), strict=False):
            canvas.text(cell, (line.x + x, line.centery), width=330)
