"""Writes episodes as other tools' datasets, or as a GIF."""

import tempfile
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from p3o_datasets.formats.common import Note
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import Span
from p3o_datasets.store.simulation import redraw
from p3o_teleop.errors import BadInputError
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.spec import FPS, Pixels, Pose
from p3o_teleop.utils.files import rename, require_unused
from p3o_teleop.variants import Variant

Format = Literal["minari", "diffusion-policy", "npz", "zip"]


def export(episodes: Iterable[Episode], format: Format, out: Path, note: Note) -> None:
    """Write the episodes beside `out`, and move them there only once they are complete."""
    require_unused(out)
    out = out.resolve()
    module = import_module(f"p3o_datasets.formats.{format.replace('-', '_')}")
    nearest = next(parent for parent in out.parents if parent.exists())
    with tempfile.TemporaryDirectory(prefix=".export-", dir=nearest) as scratch:
        draft = Path(scratch) / out.name
        module.write(episodes, draft, note)
        require_unused(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.is_dir():
            out.rmdir()
        rename(draft, out)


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
