"""Remembers the last seconds of what was shown, to save them as a GIF."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from p3o_recorder import theme
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.protocol.messages import Preview
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import make_track
from p3o_teleop.spec import FPS, Pixels, Pose
from p3o_teleop.variants import Variant

REEL_SECONDS = 8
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
    """The unprompted source, and the agent."""
    place = preview.track_seed, preview.look_seed, preview.frame
    return Shot(*place, preview.source, preview.ghost), Shot(*place, preview.agent, preview.ghost)


class Reel:
    def __init__(self) -> None:
        self.rows: deque[tuple[Shot, ...]] = deque(maxlen=REEL_SECONDS * FPS)

    def add(self, *shots: Shot) -> None:
        """Add one tick's shots, which are shown side by side. A still picture is added once."""
        if self.rows and len(self.rows[-1]) != len(shots):
            self.rows.clear()
        if not self.rows or self.rows[-1] != shots:
            self.rows.append(shots)


def save_reel(path: Path, variant: Variant, rows: Sequence[Sequence[Shot]]) -> None:
    scene = Scene(variant, GIF_SIZE)
    frames = (np.hstack([shot.draw(scene) for shot in row]) for row in rows[:: FPS // GIF_FPS])
    save_gif(path, frames)
