"""Converts images from other environments and files to CarRacing's 96×96 RGB frames."""

import io
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FRAME_SHAPE, SIZE, Pixels

SIDES = range(16, 4097)
"""The widths and heights, in pixels, that an image may have."""


def convert_frame(image: ArrayLike) -> tuple[Pixels, str]:
    """Return the image as a 96×96 RGB frame, and a description of what it was converted from.

    The image may be grey, RGB or opaque RGBA, with its channels first or last. Its values are
    levels from 0 to 255, or floats from 0 to 1. The description reads like "64×64 grey", and is
    empty if only the number type changed. Anything else raises `BadInputError`.
    """
    pixels, description = as_rgb(image)
    if pixels.shape != FRAME_SHAPE:
        pixels = np.array(Image.fromarray(pixels).resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    return pixels, description


def as_rgb(image: ArrayLike) -> tuple[Pixels, str]:
    """Do what `convert_frame` does, but keep the image's size."""
    array = np.asarray(image)
    if array.shape == FRAME_SHAPE:
        return _levels(array), ""
    shape = array.shape
    channels_first = array.ndim == 3 and shape[0] < SIDES.start
    array = np.moveaxis(array, 0, -1) if channels_first else np.atleast_3d(array)
    height, width, *channels = array.shape
    colors = {(1,): "grey", (3,): "RGB", (4,): "RGBA"}.get(tuple(channels))
    if not colors or height not in SIDES or width not in SIDES:
        raise BadInputError(
            f"an observation has shape {shape}; give one grey or RGB image "
            f"of {SIDES.start} to {SIDES[-1]:,} pixels a side"
        )
    pixels = _levels(array)
    if colors == "RGBA" and pixels[..., 3].min() < 255:
        raise BadInputError(
            f"an observation of shape {shape} is a stack of frames or a transparent image; "
            "give one grey or RGB image"
        )
    rgb = pixels.repeat(3, 2) if colors == "grey" else np.ascontiguousarray(pixels[..., :3])
    return rgb, f"{width}×{height} {colors}" + ", channels first" * channels_first


def encode_png(image: Pixels) -> bytes:
    Image.fromarray(image).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def decode_png(data: bytes) -> Pixels:
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if max(image.size) not in SIDES:
                raise ValueError(f"its size is {image.size}")
            return np.array(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadInputError(f"a picture cannot be read: {error}") from None


def _levels(array: NDArray[Any]) -> Pixels:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "uif":
        raise BadInputError(f"an observation has type {array.dtype.name}; give an array of numbers")
    low, high = float(array.min()), float(array.max())
    # Resizing and grey conversion in floating point overshoot slightly.
    if not (low > -1e-3 and high < 255.5):
        raise BadInputError(
            f"an observation has values from {low:.4g} to {high:.4g}; "
            "give levels from 0 to 255, or floats from 0 to 1"
        )
    scale = 255 if array.dtype.kind == "f" and high < 1.001 else 1
    levels: Pixels = np.rint(array.astype(np.float32) * scale).astype(np.uint8)
    return levels
