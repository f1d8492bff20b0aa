"""The menu and the controller wizard, each of which takes the whole window."""

from collections.abc import Callable, Sequence

from pygame import FRect

from p3o_recorder.controls.keyboard import Intent
from p3o_recorder.controls.pad import Pad
from p3o_recorder.controls.wizard import STEPS, Wizard
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.layout import BODY, Banner, draw_banner, draw_footer, draw_header
from p3o_recorder.ui.theme import GAP

_LEFT = FRect(BODY.x, BODY.y, 740, BODY.h)
_RIGHT = FRect(_LEFT.right + GAP, BODY.y, BODY.w - _LEFT.w - GAP, BODY.h)
_DRIVING = (
    ("", "Keyboard", "Gamepad"),
    ("Steer", "← →  or  A D", "left stick"),
    ("Gas", "↑  or  W", "right trigger"),
    ("Brake", "↓  or  S", "left trigger"),
)
_VIEWS = {
    "Drive": "You drive. Each lap that you keep goes into the store and on to the trainer.",
    "Watch": "The agent, beside the source policy with no prompt, and its learning curve.",
    "Correct": "The agent drives, and you take the wheel whenever it goes wrong.",
}
_AXES_SHOWN = 16


def menu_rows(count: int) -> list[FRect]:
    return [FRect(_LEFT.x + 10, _LEFT.y + 42 + 36 * row, _LEFT.w - 20, 34) for row in range(count)]


def draw_menu(
    canvas: Canvas,
    rows: Sequence[tuple[Intent, str]],
    selected: int,
    label: Callable[[Intent], str],
) -> None:
    draw_header(canvas, "Menu")
    draw_banner(canvas, Banner("Each key also works without opening this menu."))
    widgets.panel(canvas, _LEFT, "What you can do now")
    for row, (box, (intent, purpose)) in enumerate(zip(menu_rows(len(rows)), rows, strict=True)):
        if row == selected % len(rows):
            canvas.box(box, theme.ACCENT, 6, outline=2)
        widgets.chip(canvas, label(intent), (box.x + 10, box.centery))
        canvas.text(purpose, (box.x + 120, box.centery), width=box.w - 130)
    _draw_guide(canvas)
    hints = ("↑ ↓", "choose"), (label(Intent.CONFIRM), "do it"), (label(Intent.MENU), "close")
    draw_footer(canvas, hints)


def _draw_guide(canvas: Canvas) -> None:
    inside = widgets.panel(canvas, FRect(_RIGHT.topleft, (_RIGHT.w, 190)), "Driving")
    for row, cells in enumerate(_DRIVING):
        for column, cell in enumerate(cells):
            at = inside.x + (0, 110, 290)[column], inside.y + 18 + 32 * row
            canvas.text(cell, at, colour=theme.TEXT if row and column else theme.MUTED)
    box = FRect(_RIGHT.x, _RIGHT.y + 190 + GAP, _RIGHT.w, _RIGHT.h - 190 - GAP)
    inside = widgets.panel(canvas, box, "The three views")
    for row, (name, purpose) in enumerate(_VIEWS.items()):
        y = inside.y + 22 + 92 * row
        canvas.text(name, (inside.x, y), colour=theme.ACCENT, bold=True)
        canvas.paragraph(purpose, FRect(inside.x, y + 14, inside.w, 62))


def draw_wizard(canvas: Canvas, pad: Pad, wizard: Wizard) -> None:
    draw_header(canvas, "Set up a controller")
    draw_banner(canvas, Banner(f"{pad.name}: show which control does what. It is asked only once."))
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
    draw_footer(canvas, [("Enter", "skip this step"), ("Esc", "leave the device as it is")])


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
