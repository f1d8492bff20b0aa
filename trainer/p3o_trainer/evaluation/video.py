"""Films scored episodes, as one MP4 or GIF file or as a folder with a GIF for each track."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from p3o_teleop.errors import BadInputError
from p3o_teleop.gif import GIF_FPS, save_gif
from p3o_teleop.spec import FPS, Pixels
from p3o_teleop.utils.files import PathLike, atomic_output, user_path

GIF_TRACK_LIMIT = 5
"""A GIF is put together in memory, so one file holds only this many episodes."""

_SIDE, _CAPTION_HEIGHT = 288, 16

Shot = tuple[Pixels, float]
"""A frame as the environment gave it, and the score so far."""
AddEpisode = Callable[[int, list[Shot]], None]
"""Takes the seed of a track, and the episode on it."""


@contextmanager
def open_video(path: PathLike, tracks: int) -> Iterator[AddEpisode]:
    """Check the path at once. It appears only when the block ends without an error."""
    path = user_path(path)
    writers = {".mp4": _mp4, ".gif": _gif, "": _folder}
    if (suffix := "" if path.is_dir() else path.suffix.lower()) not in writers:
        raise BadInputError(f"{path} is not a video; give --video FILE.mp4, FILE.gif or a folder")
    if suffix == ".gif" and tracks > GIF_TRACK_LIMIT:
        raise BadInputError(
            f"one GIF holds at most {GIF_TRACK_LIMIT} episodes; lower --tracks, or give --video "
            "FILE.mp4 or a folder"
        )
    if suffix == ".mp4" and not find_spec("imageio_ffmpeg"):
        raise BadInputError("MP4 needs FFmpeg; run `pip install imageio-ffmpeg`, or give a folder")
    with atomic_output(path) as draft, writers[suffix](draft) as add:
        yield add


@contextmanager
def _folder(path: Path) -> Iterator[AddEpisode]:
    path.mkdir()
    yield lambda seed, shots: save_gif(path / f"track-{seed}.gif", _frames(seed, shots, GIF_FPS))


@contextmanager
def _gif(path: Path) -> Iterator[AddEpisode]:
    episodes: list[Iterator[Pixels]] = []
    yield lambda seed, shots: episodes.append(_frames(seed, shots, GIF_FPS))
    save_gif(path, (frame for episode in episodes for frame in episode))


@contextmanager
def _mp4(path: Path) -> Iterator[AddEpisode]:
    from imageio_ffmpeg import write_frames

    size, options = (_SIDE, _SIDE + _CAPTION_HEIGHT), ["-preset", "veryfast"]
    with closing(write_frames(path, size, fps=FPS, output_params=options)) as writer:

        def add(seed: int, shots: list[Shot]) -> None:
            for frame in _frames(seed, shots, FPS):
                writer.send(frame)

        writer.send(None)
        yield add


def _frames(seed: int, shots: list[Shot], fps: int) -> Iterator[Pixels]:
    """Enlarge and caption the frames. The last one, with the final score, is always among them."""
    for picture, score in shots[:: -(FPS // fps)][::-1]:
        image = Image.fromarray(picture)
        scale = _SIDE / max(image.size)
        width, height = (max(round(scale * side), 1) for side in image.size)
        canvas = Image.new("RGB", (_SIDE, _SIDE + _CAPTION_HEIGHT))
        enlarged = image.resize((width, height), Image.Resampling.NEAREST)
        canvas.paste(enlarged, ((_SIDE - width) // 2, (_SIDE - height) // 2))
        ImageDraw.Draw(canvas).text((4, _SIDE + 2), f"track {seed}    score {score:.1f}")
        yield np.asarray(canvas)
