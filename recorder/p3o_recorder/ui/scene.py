"""Draws the road from a car's pose, in the window or into a GIF."""

import threading
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pygame import FRect

from p3o_recorder.controls.keyboard import GIF
from p3o_recorder.notices import Notices
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.app import KeyBinding
from p3o_recorder.ui.canvas import Canvas
from p3o_teleop.errors import P3OError
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.protocol.messages import Decision, Preview
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import make_track
from p3o_teleop.spec import FPS, Pixels, Pose
from p3o_teleop.utils.files import DATA_HOME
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

    def draw(self, scene: Scene) -> Pixels:
        ghosts = [(self.ghost, theme.PERSON)] if self.ghost else []
        return scene.draw(track_of(self.track_seed), self.pose, self.frame, self.look_seed, ghosts)


def shots_of(preview: Preview) -> tuple[Shot, Shot]:
    """Return the shots of the source policy and of the agent."""
    place = preview.track_seed, preview.look_seed, preview.frame
    return Shot(*place, preview.source, preview.ghost), Shot(*place, preview.agent, preview.ghost)


class FrameBuffer:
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


def draw_placeholder(canvas: Canvas, box: FRect, words: str) -> None:
    canvas.box(box, theme.BACKGROUND, 0)
    canvas.text(words, box.center, theme.SMALL, theme.MUTED, anchor="center", width=box.w - 8)


def draw_decision(canvas: Canvas, box: FRect, frame: Pixels | None, decision: Decision) -> None:
    """The raw frame beside the prompted one, above the probability of each action."""
    inside = widgets.panel(canvas, box, "What the agent sees")
    side = (inside.w - 20) / 2
    raw = FRect(inside.x, inside.y, side, side)
    prompted = raw.move(side + 20, 0)
    canvas.text("→", (inside.centerx, raw.centery), colour=theme.MUTED, anchor="center")
    for place, image, name in ((raw, frame, "raw"), (prompted, decision.prompted, "prompted")):
        if image is None:
            draw_placeholder(canvas, place, "no image")
        else:
            canvas.image(image, place)
        at = place.centerx, place.bottom + 11
        canvas.text(name, at, theme.SMALL, theme.MUTED, anchor="center")
    top = raw.bottom + 28
    _draw_probabilities(canvas, FRect(inside.x, top, inside.w, inside.bottom - top), decision)


def _draw_probabilities(canvas: Canvas, box: FRect, decision: Decision) -> None:
    rows = list(decision.probabilities.items())[: int(box.h / 14)]
    for row, (name, probability) in enumerate(rows):
        y = box.y + (row + 0.5) * box.h / len(rows)
        colour = theme.TEXT if probability > 0.5 else theme.MUTED
        canvas.text(name, (box.x, y), theme.SMALL, colour, width=84)
        widgets.bar(canvas, FRect(box.x + 88, y - 3, box.w - 128, 6), probability, theme.ACCENT)
        canvas.text(f"{probability:.0%}", (box.right, y), theme.SMALL, colour, anchor="midright")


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
        path = DATA_HOME / "gifs" / f"{datetime.now():%Y-%m-%d-%H%M%S}.gif"
        self._notices.tell(f"Saving {path}…")
        threading.Thread(target=self._save, args=(path, variant, list(self.buffer.rows))).start()

    def _save(self, path: Path, variant: Variant, rows: list[tuple[Shot, ...]]) -> None:
        try:
            save_shots(path, variant, rows)
        except (OSError, P3OError) as error:
            self._notices.warn(f"Could not save the GIF: {error}")
        else:
            self._notices.tell(f"Saved {path}")
