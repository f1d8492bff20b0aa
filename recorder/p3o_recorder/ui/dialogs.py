"""Draws menus and the controller wizard, each of which fills the window."""

import math
from collections.abc import Callable, Sequence

from pygame import FRect

from p3o_recorder.controls.pad import Pad
from p3o_recorder.controls.wizard import STEPS, Wizard
from p3o_recorder.notices import Notice
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.layout import BODY, draw_banner, draw_footer, draw_header
from p3o_recorder.ui.theme import GAP

_LEFT = FRect(BODY.x, BODY.y, 740, BODY.h)
_RIGHT = FRect(_LEFT.right + GAP, BODY.y, BODY.w - _LEFT.w - GAP, BODY.h)
_MENU_ROWS, _ROW_HEIGHT = 16, 34
_AXES_SHOWN = 16


def draw_menu(
    canvas: Canvas, rows: Sequence[tuple[str, str, Callable[[], object]]], selected: int
) -> None:
    """Draw rows of (key, description, what a click does), in as many columns as they need."""
    columns = math.ceil(len(rows) / _MENU_ROWS)
    height, width = math.ceil(len(rows) / columns), (BODY.w - 20) / columns
    canvas.box(FRect(BODY.topleft, (BODY.w, _ROW_HEIGHT * height + 18)), theme.PANEL)
    indent = 40 + max(canvas.measure(key, theme.SMALL, bold=True) for key, *_ in rows)
    for index, (key, description, click) in enumerate(rows):
        column, row = divmod(index, height)
        top = BODY.y + 10 + _ROW_HEIGHT * row
        box = FRect(BODY.x + 10 + column * width, top, width, _ROW_HEIGHT - 2)
        canvas.buttons.append((box, click))
        if index == selected:
            canvas.box(box, theme.ACCENT, 6, outline=2)
        widgets.chip(canvas, key, (box.x + 10, box.centery))
        canvas.text(description, (box.x + indent, box.centery), width=box.w - indent)


def draw_wizard(canvas: Canvas, pad: Pad, wizard: Wizard) -> None:
    draw_header(canvas, "Set up a controller")
    draw_banner(
        canvas, Notice(f"{pad.name}: show which control does what. You only need to do this once.")
    )
    inside = widgets.panel(
        canvas, _LEFT, f"Step {min(wizard.step + 1, len(STEPS))} of {len(STEPS)}"
    )
    if not wizard.done:
        box = FRect(inside.x, inside.y + 16, inside.w, 130)
        canvas.paragraph(wizard.instruction, box, theme.TITLE, theme.TEXT)
    for step, role in enumerate(STEPS):
        y = inside.y + 200 + 48 * step
        binding = wizard.bindings.get(role)
        if step < wizard.step:
            sign, colour, note = ("✓", theme.GOOD, binding.control) if binding else _SKIPPED
        else:
            sign, colour, note = ("▶", theme.ACCENT, "") if step == wizard.step else _TO_COME
        canvas.text(sign, (inside.x + 12, y), theme.LARGE, colour, anchor="center")
        canvas.text(role.capitalize(), (inside.x + 40, y), theme.LARGE)
        canvas.text(note, (inside.x + 180, y), colour=theme.MUTED)
    _draw_readings(canvas, pad)
    draw_footer(
        canvas, [("Enter", "Enter", "skip this step"), ("Esc", "Esc", "leave the device as it is")]
    )


_SKIPPED, _TO_COME = ("–", theme.MUTED, "skipped"), ("○", theme.MUTED, "")


def _draw_readings(canvas: Canvas, pad: Pad) -> None:
    inside = widgets.panel(canvas, _RIGHT, "What the device reports")
    axes = [name for name in pad.readings if name.startswith("axis")]
    for row, name in enumerate(axes[:_AXES_SHOWN]):
        y = inside.y + 18 + 28 * row
        canvas.text(name, (inside.x, y), theme.SMALL, theme.MUTED)
        box = FRect(inside.x + 64, y - 4, inside.w - 64, 8)
        widgets.bar(canvas, box, (pad.readings[name] + 1) / 2, theme.PERSON, 0.5)
    pressed = ", ".join(name for name, each in pad.readings.items() if each and name not in axes)
    at = inside.x, inside.bottom - 10
    canvas.text(f"Pressed: {pressed or 'nothing'}", at, colour=theme.MUTED, width=inside.w)
