"""Saves frames as an animated GIF."""

import io
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import Pixels
from p3o_teleop.utils.files import require_unused

GIF_FPS = 25
"""Every second frame at real speed. A GIF counts time in hundredths of a second."""


def save_gif(path: Path, frames: Iterable[Pixels], fps: float = GIF_FPS) -> None:
    """Write a looping GIF of equally sized frames. An existing file is never replaced."""
    require_unused(path)
    images = (Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    first = next(images, None)
    if first is None:
        raise BadInputError(f"{path}: there are no frames to save; choose a longer range")
    encoded = io.BytesIO()
    first.save(encoded, "GIF", save_all=True, append_images=images, duration=1000 / fps, loop=0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(encoded.getvalue())
