"""The built-in variants as a grid of thumbnails."""

from collections.abc import Sequence
from functools import lru_cache

from pygame import FRect

from p3o_recorder import theme
from p3o_recorder.canvas import Canvas
from p3o_recorder.theme import GAP
from p3o_recorder.views.chrome import BODY
from p3o_teleop.sim.scene import sample_frame
from p3o_teleop.spec import SCENE_HEIGHT, Pixels
from p3o_teleop.variants import Variant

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
