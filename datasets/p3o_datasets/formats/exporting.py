"""Writes episodes as other tools' datasets, as a zipped store, or as a GIF."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from p3o_datasets.formats import diffusion_policy, minari
from p3o_datasets.formats.description import description_text
from p3o_datasets.formats.table import Note
from p3o_datasets.store import folder, schema
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import Span
from p3o_datasets.store.simulation import redraw
from p3o_teleop.envs.target import Target, TargetLike, load_target
from p3o_teleop.errors import BadInputError
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.spec import FPS, Pixels, Pose
from p3o_teleop.utils.files import atomic_output

Format = Literal["minari", "diffusion-policy", "npz", "zip"]


def export(episodes: Iterable[Episode], format: Format, out: Path, note: Note) -> None:
    """Write the episodes to `out`, which appears only when it is complete."""
    if format == "minari":
        minari.write(episodes, out, note)
    elif format == "diffusion-policy":
        diffusion_policy.write(episodes, out, note)
    else:
        with atomic_output(out) as draft:
            (_write_npz if format == "npz" else _write_zip)(episodes, draft)


def _write_npz(episodes: Iterable[Episode], path: Path) -> None:
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for index, episode in enumerate(episodes):
            arrays = episode.arrays()
            arrays["p3o"] = np.array(description_text(episode, arrays))
            arrays["usable"] = episode.usable()
            if episode.seed is not None:
                arrays["seed"] = np.array(episode.seed)
            for name, array in arrays.items():
                with archive.open(f"episode_{index}/{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)


def _write_zip(episodes: Iterable[Episode], path: Path) -> None:
    with zipfile.ZipFile(path, "x") as archive:
        for key in folder.MARKERS:
            archive.writestr(key, folder.MARKER)
        for episode in episodes:
            episode.check()
            place = f"{folder.EPISODES}/{episode.id}"
            archive.writestr(folder.labels_key(episode.id), schema.seal(episode.labels))
            for key, data in folder.metadata_files(episode.info).items():
                archive.writestr(f"{place}/{key}", data)
            for key in episode.info.chunk_keys():
                archive.writestr(f"{place}/{key}", episode.read(key))


GIF_SIZE = 400, 320
GIF_SECONDS_LIMIT = 300


def export_gif(episode: Episode, path: Path, span: Span, variant: TargetLike | None = None) -> None:
    """Save frames at real speed: drawn sharp from their poses if possible, or else enlarged."""
    if (span[1] - span[0]) * episode.stride > GIF_SECONDS_LIMIT * FPS:
        raise BadInputError(f"a GIF lasts at most {GIF_SECONDS_LIMIT} s; choose fewer frames")
    step = max(FPS // GIF_FPS // episode.stride, 1)
    pictures = _pictures(
        episode, range(*span, step), None if variant is None else load_target(variant)
    )
    save_gif(path, pictures, FPS / (step * episode.stride))


def _pictures(episode: Episode, frames: range, target: Target | None) -> Iterator[Pixels]:
    if target and (episode.poses is None or episode.seed is None or target.variant.environment):
        episode = redraw(episode, target)
    if episode.poses is None or episode.seed is None:
        for frame in frames:
            image = Image.fromarray(episode.observation(frame))
            yield np.asarray(image.resize(GIF_SIZE, Image.Resampling.NEAREST))
        return
    from p3o_teleop.sim.scene import Scene
    from p3o_teleop.sim.track import make_track

    scene, track = Scene((target or episode).variant, GIF_SIZE), make_track(episode.seed)
    for frame in frames:
        yield scene.draw(track, Pose(*episode.poses[frame]), frame, episode.look_seed)
