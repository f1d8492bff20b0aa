"""The Home screen, with the variants, the saved work, the driver's name and the method."""

from collections.abc import Callable
from datetime import date
from functools import partial

import pygame
from pygame import FRect

from p3o_datasets.store.schema import NAME_LIMIT
from p3o_recorder.background import Loader, StoreThread
from p3o_recorder.controls.keyboard import DIRECTIONS
from p3o_recorder.methods import method_info
from p3o_recorder.notices import Notice
from p3o_recorder.options import DEFAULT_VARIANT
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.app import KeyBinding, Screen, TextInput
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_recorder.ui.layout import BODY
from p3o_recorder.ui.theme import GAP
from p3o_teleop.sim.scene import sample_frame
from p3o_teleop.spec import SCENE_HEIGHT, Pixels
from p3o_teleop.utils.console import count, one_line
from p3o_teleop.variants import BUILT_IN, Variant

COLUMNS, ROWS = 6, 4
_SAVED_ROWS = 4
_GRID = FRect(BODY.topleft, (900, BODY.h))
_SAVED = FRect(_GRID.right + GAP, BODY.y, BODY.w - _GRID.w - GAP, 218)
_NAME = FRect(_SAVED.x, _SAVED.bottom + GAP, _SAVED.w, 74)
_METHOD = FRect(_SAVED.x, _NAME.bottom + GAP, _SAVED.w, 164)
_START = FRect(_SAVED.x, _METHOD.bottom + GAP, _SAVED.w, BODY.bottom - _METHOD.bottom - GAP)

_thumbnails = Loader[Pixels](2 * COLUMNS * ROWS)


class HomeScreen(Screen):
    """`method` is None if there is no trainer. `start` is called when the person has chosen."""

    drives = False

    def __init__(
        self, store: StoreThread, name: str, method: str | None, start: Callable[[], object]
    ) -> None:
        self._store, self._start, self.method = store, start, method
        self.variant = next(reversed(store.by_variant), BUILT_IN[DEFAULT_VARIANT])
        self.name = name
        self._offered = dict.fromkeys(BUILT_IN.values())

    @property
    def animated(self) -> bool:
        return False

    def bindings(self) -> list[KeyBinding]:
        steps = zip(DIRECTIONS, (-1, 1, -COLUMNS, COLUMNS), strict=True)
        return [
            *(KeyBinding(key, "", partial(self._move, step)) for key, step in steps),
            KeyBinding("Enter", f"Drive in {self.variant.name}", self._start, "drive"),
            KeyBinding("N", "Type the driver's name", self._type_name, "name"),
        ]

    def mouse(self, event: pygame.Event, point: Point) -> None:
        if event.type == pygame.MOUSEBUTTONDOWN:
            self._move(
                {pygame.BUTTON_WHEELUP: -COLUMNS, pygame.BUTTON_WHEELDOWN: COLUMNS}.get(
                    event.button, 0
                )
            )

    def banner(self, notice: Notice | None) -> Notice:
        return notice or Notice(
            "Choose a variant to drive in. The pretrained policy learned in env0, "
            "and often fails where the colours or the camera differ."
        )

    def draw(self, canvas: Canvas) -> None:
        variants = self._variants()
        first = max(variants.index(self.variant) // COLUMNS - ROWS + 1, 0) * COLUMNS
        for index, variant in enumerate(variants[first : first + COLUMNS * ROWS]):
            self._draw_variant(canvas, index, variant)
        self._draw_saved(canvas)
        inside = _draw_setting(canvas, _NAME, "Driver", "N")
        colour = theme.TEXT if self.name else theme.MUTED
        canvas.text(self.name or "No name", (inside.x, inside.y + 12), 16, colour, width=inside.w)
        if self.method:
            inside = _draw_setting(canvas, _METHOD, "Training method", "M")
            canvas.text(self.method, (inside.x, inside.y + 12), 16, width=inside.w)
            text = FRect(inside.x, inside.y + 30, inside.w, inside.h - 28)
            canvas.paragraph(method_info(self.method).description, text)
        canvas.box(_START, theme.ACCENT)
        words = f"Drive in {self.variant.name}"
        canvas.text(
            words,
            _START.center,
            18,
            theme.BACKGROUND,
            bold=True,
            anchor="center",
            width=_START.w - 20,
        )
        canvas.buttons.append((_START, "Enter"))

    def _variants(self) -> list[Variant]:
        """Return the built-in variants, followed by those that the store or --variant added."""
        self._offered |= dict.fromkeys([*self._store.by_variant, self.variant])
        return list(self._offered)

    def _move(self, step: int) -> None:
        variants = self._variants()
        if (index := variants.index(self.variant) + step) >= 0:
            self.variant = variants[min(index, len(variants) - 1)]

    def _click(self, variant: Variant) -> None:
        """Select a variant, or start driving if it is selected already."""
        if variant == self.variant:
            self._start()
        self.variant = variant

    def _type_name(self) -> None:
        def finish(text: str) -> None:
            self.name = one_line(text).strip()

        self.text_input = TextInput("Driver's name", finish, NAME_LIMIT, self.name)

    def _draw_variant(self, canvas: Canvas, index: int, variant: Variant) -> None:
        row, column = divmod(index, COLUMNS)
        width, height = (_GRID.w + 10) / COLUMNS, (_GRID.h + 10) / ROWS
        box = FRect(_GRID.x + column * width, _GRID.y + row * height, width - 10, height - 10)
        chosen = variant == self.variant
        canvas.box(box, theme.RAISED if chosen else theme.PANEL)
        picture = FRect(box.x + 6, box.y + 6, box.w - 12, box.h - 34)
        key = variant, canvas.to_pixels(picture).w
        if variant.environment:
            at = picture.center
            canvas.text("your environment", at, theme.SMALL, theme.MUTED, anchor="center")
        elif (image := _thumbnails.get(key, partial(_thumbnail, *key))) is not None:
            canvas.image(image, picture)
        name = variant.name.rpartition(":")[2] if variant.environment else variant.name
        canvas.text(name, (picture.x + 2, box.bottom - 14), bold=chosen, width=picture.w)
        if chosen:
            canvas.box(box.inflate(4, 4), theme.ACCENT, 10, outline=3)
        canvas.buttons.append((box, partial(self._click, variant)))

    def _draw_saved(self, canvas: Canvas) -> None:
        inside = widgets.panel(canvas, _SAVED, "Saved work")
        latest = list(self._store.by_variant.items())[::-1][:_SAVED_ROWS]
        if not latest:
            canvas.paragraph(
                f"Episodes that you drive are saved in {self._store.path}, and are listed here.",
                inside,
            )
        for row, (variant, episodes) in enumerate(latest):
            box = FRect(inside.x - 6, inside.y + 43 * row, inside.w + 12, 41)
            canvas.box(box, theme.RAISED if variant == self.variant else theme.PANEL, 6)
            canvas.text(variant.name, (inside.x, box.y + 12), bold=True, width=inside.w - 100)
            day = _day(date.fromtimestamp(episodes[-1].info.started))
            canvas.text(
                day, (inside.right, box.y + 12), theme.SMALL, theme.MUTED, anchor="midright"
            )
            scores = [each.score for each in episodes if each.score is not None]
            facts = count(len(episodes)) + (f", best score {max(scores):.0f}" if scores else "")
            canvas.text(facts, (inside.x, box.y + 30), theme.SMALL, theme.MUTED, width=inside.w)
            canvas.buttons.append((box, partial(self._click, variant)))


def _draw_setting(canvas: Canvas, box: FRect, title: str, key: str) -> FRect:
    inside = widgets.panel(canvas, box, title)
    widgets.key_hints(canvas, [(key, key, "change")], (inside.right - 74, inside.y - 18))
    canvas.buttons.append((box, key))
    return inside


def _thumbnail(variant: Variant, width: int) -> Pixels:
    """Draw a sample frame without its dashboard."""
    height = round(width * 0.87)
    return sample_frame(variant, (width, height))[: int(height * SCENE_HEIGHT)]


def _day(day: date) -> str:
    return {0: "today", 1: "yesterday"}.get((date.today() - day).days, f"{day:%d %b %Y}")
