"""Pictures of the road: the scene itself, and what the agent makes of it."""

from functools import lru_cache

from pygame import FRect

from p3o_recorder import theme, widgets
from p3o_recorder.canvas import Canvas
from p3o_recorder.reel import Shot
from p3o_teleop.protocol.messages import Sight
from p3o_teleop.sim.scene import Scene
from p3o_teleop.spec import Pixels
from p3o_teleop.variants import Variant

scene_of = lru_cache(maxsize=4)(Scene)


def draw_shot(canvas: Canvas, box: FRect, variant: Variant, shot: Shot) -> None:
    canvas.image(shot.draw(scene_of(variant, canvas.to_pixels(box).size)), box)


def draw_placeholder(canvas: Canvas, box: FRect, words: str) -> None:
    canvas.box(box, theme.BACKGROUND, 0)
    canvas.text(words, box.center, theme.SMALL, theme.MUTED, anchor="center", width=box.w - 8)


def draw_sight(canvas: Canvas, box: FRect, frame: Pixels | None, sight: Sight) -> None:
    """The raw frame beside the prompted one, above the probability of each action."""
    inside = widgets.panel(canvas, box, "What the agent sees")
    side = (inside.w - 20) / 2
    raw = FRect(inside.x, inside.y, side, side)
    prompted = raw.move(side + 20, 0)
    canvas.text("→", (inside.centerx, raw.centery), colour=theme.MUTED, anchor="center")
    for place, image, name in ((raw, frame, "raw"), (prompted, sight.prompted, "prompted")):
        if image is None:
            draw_placeholder(canvas, place, "no image")
        else:
            canvas.image(image, place)
        at = place.centerx, place.bottom + 11
        canvas.text(name, at, theme.SMALL, theme.MUTED, anchor="center")
    top = raw.bottom + 28
    _draw_probabilities(canvas, FRect(inside.x, top, inside.w, inside.bottom - top), sight)


def _draw_probabilities(canvas: Canvas, box: FRect, sight: Sight) -> None:
    rows = list(sight.probabilities.items())[: int(box.h / 14)]
    for row, (name, probability) in enumerate(rows):
        y = box.y + (row + 0.5) * box.h / len(rows)
        colour = theme.TEXT if probability > 0.5 else theme.MUTED
        canvas.text(name, (box.x, y), theme.SMALL, colour, width=84)
        widgets.bar(canvas, FRect(box.x + 88, y - 3, box.w - 128, 6), probability, theme.ACCENT)
        canvas.text(f"{probability:.0%}", (box.right, y), theme.SMALL, colour, anchor="midright")
