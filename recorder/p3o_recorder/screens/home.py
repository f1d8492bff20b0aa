"""The screen on which a person chooses a variant."""

from collections.abc import Sequence
from functools import lru_cache, partial

from pygame import FRect

from p3o_recorder.controls.keyboard import DIRECTIONS
from p3o_recorder.notices import Notice
from p3o_recorder.ui import theme
from p3o_recorder.ui.app import KeyBinding, Screen
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.layout import BODY
from p3o_recorder.ui.theme import GAP
from p3o_teleop.sim.scene import sample_frame
from p3o_teleop.spec import SCENE_HEIGHT, Pixels
from p3o_teleop.variants import BUILT_IN, Variant

COLUMNS, ROWS = 5, 3
_NOTES = {
    "env0": "the source",
    "env1": "stock CarRacing",
    "env2": "new colours",
    "env3": "colours, bars",
    "env4": "colours, blob",
    "env5": "new colours",
    "env6": "colours, bars, blob",
    "noise": "static as ground",
    "picture": "a moving ground",
    "zoom": "a higher camera",
    "camouflage": "false road",
    "fog": "a short view",
    "shuffle": "colours vary by lap",
}


def card(index: int) -> FRect:
    row, column = divmod(index, COLUMNS)
    width, height = (BODY.w + GAP) / COLUMNS, (BODY.h + GAP) / ROWS
    return FRect(BODY.x + column * width, BODY.y + row * height, width - GAP, height - GAP)


@lru_cache(maxsize=COLUMNS * ROWS)
def _thumbnail(variant: Variant, width: int, height: int) -> Pixels:
    """The rows of a frame that lie just above its dashboard."""
    full_height = width * 4 // 5
    image = sample_frame(variant, (width, full_height))
    return image[: int(full_height * SCENE_HEIGHT)][-height:]


def draw_gallery(canvas: Canvas, variants: Sequence[Variant], selected: int) -> None:
    for index, variant in enumerate(variants):
        box, chosen = card(index), index == selected
        canvas.box(box, theme.RAISED if chosen else theme.PANEL)
        picture = FRect(box.x + 8, box.y + 8, box.w - 16, box.h - 42)
        canvas.image(_thumbnail(variant, *canvas.to_pixels(picture).size), picture)
        y = box.bottom - 18
        canvas.text("▶ " * chosen + variant.name, (picture.x, y), bold=True)
        note = _NOTES.get(variant.name, "")
        canvas.text(note, (picture.right, y), theme.SMALL, theme.MUTED, anchor="midright")
        if chosen:
            canvas.box(box.inflate(4, 4), theme.ACCENT, 10, outline=3)


class HomeScreen(Screen):
    title = "Choose a variant"

    def __init__(self, preselected: str) -> None:
        self._variants = list(BUILT_IN.values())
        self._index = list(BUILT_IN).index(preselected)

    @property
    def choice(self) -> Variant:
        return self._variants[self._index]

    def bindings(self) -> list[KeyBinding]:
        steps = zip(DIRECTIONS, (-1, 1, -COLUMNS, COLUMNS), strict=True)
        moves = [KeyBinding(key, "", partial(self._move, step)) for key, step in steps]
        drive = f"Drive in {self.choice.name}"
        return [
            *moves,
            KeyBinding("Enter", drive, partial(self._choose, self._index), drive.lower()),
        ]

    def banner(self, notice: Notice | None) -> Notice:
        return notice or Notice("The agent learned to drive in env0. Choose a variant to teach it.")

    def draw(self, canvas: Canvas) -> None:
        draw_gallery(canvas, self._variants, self._index)
        canvas.buttons += [(card(i), partial(self._choose, i)) for i in range(len(self._variants))]

    def _move(self, step: int) -> None:
        if 0 <= self._index + step < len(self._variants):
            self._index += step

    def _choose(self, index: int) -> None:
        self._index, self.done = index, True
