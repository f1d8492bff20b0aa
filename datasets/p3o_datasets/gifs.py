"""An episode as a GIF."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from p3o_datasets.deriving import redraw
from p3o_datasets.episode import Episode
from p3o_datasets.labels import Span
from p3o_teleop.errors import BadInputError
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.observation import FPS, Pixels
from p3o_teleop.pose import Pose
from p3o_teleop.variants import Variant

GIF_SIZE = 400, 320
GIF_SECONDS_LIMIT = 300


def export_gif(episode: Episode, path: Path, span: Span, variant: Variant | None = None) -> None:
    """Save frames at real speed: drawn sharp from their poses if possible, or else enlarged."""
    if (span[1] - span[0]) * episode.stride > GIF_SECONDS_LIMIT * FPS:
        raise BadInputError(f"a GIF lasts at most {GIF_SECONDS_LIMIT} s; choose fewer frames")
    step = max(FPS // GIF_FPS // episode.stride, 1)
    pictures = _pictures(episode, range(*span, step), variant)
    save_gif(path, pictures, FPS / (step * episode.stride))


def _pictures(episode: Episode, frames: range, variant: Variant | None) -> Iterator[Pixels]:
    if variant and (episode.poses is None or episode.seed is None):
        episode = redraw(episode, variant)
    if episode.poses is None or episode.seed is None:
        for frame in frames:
            image = Image.fromarray(episode.observation(frame))
            yield np.asarray(image.resize(GIF_SIZE, Image.Resampling.NEAREST))
        return
    from p3o_teleop.sim.scene import Scene
    from p3o_teleop.sim.track import make_track

    scene, track = Scene(variant or episode.variant, GIF_SIZE), make_track(episode.seed)
    for frame in frames:
        yield scene.draw(track, Pose(*episode.poses[frame]), frame, episode.look_seed)
