"""Draws the road from a car's pose, in the window or into a GIF."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from PIL import Image
from pygame import FRect

from p3o_recorder.background import save_in_background
from p3o_recorder.controls.keyboard import GIF
from p3o_recorder.notices import Notices
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.app import KeyBinding
from p3o_recorder.ui.canvas import Anchor, Canvas
from p3o_teleop.envs.frames import decode_png
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.protocol.messages import Decision, Preview
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import make_track
from p3o_teleop.spec import FPS, Pixels, Pose
from p3o_teleop.variants import Variant

GIF_SECONDS = 8
GIF_SIZE = (320, 256)

track_of = lru_cache(maxsize=8)(make_track)


class Shot(NamedTuple):
    """One frame from above one car, ready to be drawn at any size."""

    track_seed: int
    look_seed: int
    frame: int
    pose: Pose
    ghost: Pose | None = None
    picture: bytes = b""
    """A PNG from a user's own environment, which cannot be drawn from a pose."""

    def draw(self, scene: Scene) -> Pixels:
        if self.picture:
            image = Image.fromarray(decode_png(self.picture))
            return np.asarray(image.resize(scene.size, Image.Resampling.NEAREST))
        ghosts = [(self.ghost, theme.PERSON)] if self.ghost else []
        return scene.draw(track_of(self.track_seed), self.pose, self.frame, self.look_seed, ghosts)


def shots_of(preview: Preview) -> tuple[Shot, ...]:
    """Return the shots of the rival, unless the preview is a picture, and of the agent."""
    place = preview.track_seed, preview.look_seed, preview.frame
    if preview.picture:
        return (Shot(*place, preview.agent, picture=preview.picture),)
    return Shot(*place, preview.rival, preview.ghost), Shot(*place, preview.agent, preview.ghost)


class FrameBuffer:
    """The last few seconds that were shown, for a GIF."""

    def __init__(self) -> None:
        self.rows: deque[tuple[Shot, ...]] = deque(maxlen=GIF_SECONDS * FPS)

    def add(self, *shots: Shot) -> None:
        """Add one tick's shots, which are shown side by side. A still picture is added once."""
        if self.rows and len(self.rows[-1]) != len(shots):
            self.rows.clear()
        if not self.rows or self.rows[-1] != shots:
            self.rows.append(shots)


def save_shots(path: Path, variant: Variant, rows: Sequence[Sequence[Shot]]) -> None:
    scene = Scene(variant, GIF_SIZE)
    frames = (np.hstack([shot.draw(scene) for shot in row]) for row in rows[:: FPS // GIF_FPS])
    save_gif(path, frames)


scene_of = lru_cache(maxsize=4)(Scene)


def draw_shot(canvas: Canvas, box: FRect, variant: Variant, shot: Shot) -> None:
    canvas.image(shot.draw(scene_of(variant, canvas.to_pixels(box).size)), box)


def draw_decision(canvas: Canvas, box: FRect, frame: Pixels, decision: Decision) -> None:
    """Draw the agent's input frames, above the probability of each of its actions."""
    inside = widgets.panel(canvas, box, "What the agent sees and does")
    images = {"camera": frame}
    if decision.prompted is not None:
        images["after the prompt"] = decision.prompted
    chart = FRect(inside.x, inside.bottom - 116, inside.w, 116)
    side = min((inside.w - 24) / 2, chart.y - inside.y - 24)
    left = inside.centerx - (len(images) * (side + 24) - 24) / 2
    for index, (name, image) in enumerate(images.items()):
        place = FRect(left + index * (side + 24), inside.y, side, side)
        canvas.image(image, place)
        canvas.text(
            name, (place.centerx, place.bottom + 11), theme.SMALL, theme.MUTED, anchor="center"
        )
        if index:
            canvas.text("→", (place.x - 12, place.centery), colour=theme.MUTED, anchor="center")
    choices = decision.probabilities
    angles = sorted(
        (each for each in choices if each.startswith("steer ")), key=lambda name: float(name[6:])
    )
    pedals = [each for each in choices if each not in angles]
    if angles:
        steering = FRect(chart.topleft, (chart.w - 136, chart.h - 18))
        _draw_histogram(canvas, steering, [choices[each] for each in angles])
        for words, x, anchor in (
            ("left", steering.x, "midleft"),
            ("steering", steering.centerx, "center"),
            ("right", steering.right, "midright"),
        ):
            canvas.text(
                words, (x, chart.bottom - 6), theme.SMALL, theme.MUTED, anchor=cast(Anchor, anchor)
            )
    if pedals:
        place = FRect(chart.right - 120, chart.y, 120, chart.h - 18)
        _draw_histogram(canvas, place, [choices[each] for each in pedals])
        for index, name in enumerate(pedals):
            at = place.x + (index + 0.5) * place.w / len(pedals), chart.bottom - 6
            canvas.text(name, at, theme.SMALL, theme.MUTED, anchor="center")


def _draw_histogram(canvas: Canvas, box: FRect, probabilities: list[float]) -> None:
    width = box.w / len(probabilities)
    for index, probability in enumerate(probabilities):
        column = FRect(box.x + index * width + 1, box.y + 6, width - 2, box.h - 6)
        canvas.box(column, theme.BACKGROUND, 0)
        height = max(probability * column.h, 1)
        canvas.box(FRect(column.x, column.bottom - height, column.w, height), theme.ACCENT, 0)


class GifRecorder:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self.buffer = FrameBuffer()

    def bindings(self, variant: Variant | None, hint: str = "") -> list[KeyBinding]:
        if not (variant and self.buffer.rows):
            return []
        description = f"Save the last {GIF_SECONDS} seconds as a GIF"
        return [KeyBinding(GIF, description, lambda: self._start(variant), hint)]

    def _start(self, variant: Variant) -> None:
        rows = list(self.buffer.rows)
        save_in_background(
            self._notices, "gifs", ".gif", lambda path: save_shots(path, variant, rows)
        )
