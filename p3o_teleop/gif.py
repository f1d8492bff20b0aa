"""Saves frames as an animated GIF."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from PIL import Image

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import Pixels
from p3o_teleop.utils.files import atomic_output

GIF_FPS = 25
"""Every second frame at real speed. A GIF counts time in hundredths of a second."""


def save_gif(path: Path, frames: Iterable[Pixels], fps: float = GIF_FPS) -> None:
    """Write a looping GIF of equally sized frames. An existing file is never replaced."""
    with atomic_output(path) as draft:
        images = [Image.fromarray(f).quantize(method=Image.Quantize.FASTOCTREE) for f in frames]
        if not images:
            raise BadInputError(f"{path}: there are no frames to save; choose a longer range")
        # Pillow truncates each duration to 10 ms. Rounding the start times keeps the speed right.
        starts = (10 * round(100 * number / fps) for number in range(len(images) + 1))
        durations = [end - start for start, end in pairwise(starts)]
        duration = durations if len(images) > 1 else durations[0]
        images[0].save(
            draft, "GIF", save_all=True, append_images=images[1:], duration=duration, loop=0
        )
