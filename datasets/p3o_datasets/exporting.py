"""Takes episodes out of a store: as other tools' datasets, in another look, or as a GIF."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace
from PIL import Image

from p3o_datasets.episode import Episode, make_episode
from p3o_datasets.formats.common import Note, arrays_of
from p3o_datasets.labels import Span, spans
from p3o_datasets.schema import Setup, library_versions, this_platform
from p3o_datasets.simulation import REWARD_TOLERANCE, simulate
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.files import rename
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.observation import FPS, FRAME_SHAPE, Pixels
from p3o_teleop.pose import Pose
from p3o_teleop.variants import Variant

Format = Literal["minari", "diffusion-policy", "npz", "zip"]

GIF_SIZE = 400, 320
GIF_SECONDS_LIMIT = 300


def require_unused(path: Path) -> None:
    if path.is_symlink() or (path.exists() and (path.is_file() or any(path.iterdir()))):
        raise BadInputError(f"{path} exists already, and is never overwritten; choose another name")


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


def _derived(episode: Episode, how: object) -> Setup:
    """The setup of an episode made from this one. The same making gives the same id."""
    fields = {name: getattr(episode.info, name) for name in Setup.__struct_fields__}
    derived_id = hashlib.sha256(msgspec.json.encode([episode.id, how])).hexdigest()[:32]
    return replace(Setup(**fields), id=derived_id, origin=episode.id)


def require_redrawable(episode: Episode) -> None:
    if episode.seed is None or episode.stride != 1:
        raise BadInputError(
            f"episode {episode.short_id} lacks its track seed or some of its frames, "
            "so it cannot be redrawn; leave out --variant"
        )


def redraw(episode: Episode, variant: Variant) -> Episode:
    """The same drive in another look, simulated again on Gymnasium's engine."""
    require_redrawable(episode)
    observations = np.empty((episode.frames + 1, *FRAME_SHAPE), np.uint8)
    poses = np.empty((episode.frames + 1, len(Pose._fields)), np.float32)
    rewards = np.empty(episode.frames + 1)
    for frame, (env, reward) in enumerate(simulate(episode.info, episode.actions, variant)):
        observations[frame], poses[frame], rewards[frame] = env.observe(), env.pose, reward
    if episode.rewards is not None and abs(rewards[1:] - episode.rewards).max() > REWARD_TOLERANCE:
        raise P3OError(
            f"episode {episode.short_id} drives differently here than where it was recorded; "
            "redraw it there"
        )
    setup = replace(
        _derived(episode, variant),
        variant=variant,
        platform=this_platform(),
        versions=library_versions(),
    )
    arrays = {
        name: episode.array(name) for name in episode.info.layouts() if name != "observations"
    }
    arrays.update(observations=observations, poses=poses, rewards=rewards[1:])
    redrawn = make_episode(setup, episode.ending, **arrays)
    return Episode(redrawn.info, episode.labels, redrawn.read)


def usable_parts(episode: Episode, only: Iterable[str]) -> Iterator[Episode]:
    """Each run of frames that training would use, as an episode."""
    for start, stop in spans(episode.usable(only)):
        if (start, stop) == (0, episode.frames):
            yield episode
            continue
        arrays = {
            name: array[start : stop + (name in ("observations", "poses"))]
            for name, array in arrays_of(episode).items()
        }
        # The seed leads to the episode's first frame, and to no later one.
        setup = replace(_derived(episode, (start, stop)), seed=None if start else episode.seed)
        yield make_episode(setup, episode.ending if stop == episode.frames else "kept", **arrays)


def export_gif(episode: Episode, path: Path, span: Span, variant: Variant | None = None) -> None:
    """Save frames at real speed: drawn sharp from their poses if possible, or else enlarged."""
    if (span[1] - span[0]) * episode.stride > GIF_SECONDS_LIMIT * FPS:
        raise BadInputError(f"a GIF lasts at most {GIF_SECONDS_LIMIT} s; choose fewer frames")
    if path.exists():
        raise BadInputError(f"{path} exists already, and is never overwritten; choose another name")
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
