"""A variant made ready for drawing, and the step that composes its effects onto an image."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.spec import CAR_POSITION, SCENE_HEIGHT, SIZE, Pixels
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants.builtin import recolour
from p3o_teleop.variants.definition import PICTURE_SIDE_LIMIT, Picture, Variant

Palette = NDArray[np.float32]
"""Shape (6, 3), in levels of 0 to 255."""
GROUND, PATCHES, ROAD, CAR, EVEN_KERB, ODD_KERB = range(6)
Mask = NDArray[np.uint8]
"""Shape (rows above the dashboard, width): how much of each pixel is ground, out of 255."""

_NOISE_SIDE = 256


def palette_of(variant: Variant, look_seed: int) -> Palette:
    """An episode's colours. Under a background the ground is black, for `compose` to add to."""
    if variant.shuffle:
        variant = recolour(variant, np.random.default_rng([look_seed, 1]))
    colours = [variant.ground, variant.patches, variant.road, variant.car, *variant.kerbs]
    palette = np.array(colours, np.float32)
    if variant.background != "plain":
        palette[[GROUND, PATCHES]] = 0
    return palette


class Effects(NamedTuple):
    """What `compose` needs for one size of image. An effect that is absent has no rows."""

    background: Pixels
    """One period of the background, and then one image's worth more in each direction."""
    period: tuple[int, int]
    drift: tuple[float, float]
    """Both in pixels of the 96×96 frame, across and down, so that every size shows the same."""
    jumps: bool
    """The background lies at a new random place on every frame."""
    keep: NDArray[np.uint16]
    add: NDArray[np.uint16]
    """Fog and overlays together: a level becomes (level × keep + add) / 256."""


@lru_cache(maxsize=8)
def effects_of(variant: Variant, width: int, height: int) -> Effects:
    background = _background(variant)
    period = background.shape[1], background.shape[0]
    for axis, side in enumerate((height, width) if len(background) else ()):
        length = background.shape[axis] * side // SIZE + side
        background = background.take(np.arange(length) * SIZE // side, axis, mode="wrap")
    drift, jumps = (float(variant.drift[0]), float(variant.drift[1])), variant.background == "noise"
    return Effects(background, period, drift, jumps, *_veil(variant, width, height))


def _background(variant: Variant) -> Pixels:
    match variant.background:
        case Picture(columns, rows, rgb):
            return np.frombuffer(rgb, np.uint8).reshape(rows, columns, 3)
        case "picture":
            return _generated_picture()
        case "noise":
            return np.random.default_rng(0).integers(0, 256, (_NOISE_SIDE,) * 2 + (3,), np.uint8)
        case _:
            return np.empty((0, 0, 3), np.uint8)


@cache
def _generated_picture() -> Pixels:
    """Seamless clouds of every colour, with detail at all scales, as photographs have."""
    side = PICTURE_SIDE_LIMIT
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    white = np.random.default_rng(0).standard_normal((3, side, side))
    clouds = np.fft.irfft2(np.fft.rfft2(white) / (frequency + 0.02) ** 2)
    levels: Pixels = (127.5 + 127.5 * np.tanh(0.8 * clouds / clouds.std())).astype(np.uint8)
    return levels.transpose(1, 2, 0).copy()


def _veil(variant: Variant, width: int, height: int) -> tuple[NDArray[np.uint16], ...]:
    if not variant.fog and not variant.overlays:
        return np.empty((0, 0, 3), np.uint16), np.empty((0, 0, 3), np.uint16)
    y, x = (np.arange(height)[:, None] + 0.5) / height, (np.arange(width) + 0.5) / width
    distance = np.hypot(x - CAR_POSITION[0], y - CAR_POSITION[1]) / CAR_POSITION[1]
    fog = (variant.fog * np.minimum(distance, 1) * (y < SCENE_HEIGHT))[..., None]
    keep, add = np.repeat(1 - fog, 3, axis=2), fog * variant.fog_colour
    for overlay in variant.overlays:
        rows = _covered(overlay.y, overlay.height, height)
        columns = _covered(overlay.x, overlay.width, width)
        cover = overlay.opacity * np.outer(rows, columns)[..., None]
        keep, add = keep * (1 - cover), add * (1 - cover) + cover * overlay.colour
    return (256 * keep).astype(np.uint16), (256 * add + 128).astype(np.uint16)


def _covered(start: float, length: float, pixels: int) -> NDArray[np.float64]:
    """How much of each pixel along one axis lies in the span."""
    edges: NDArray[np.float64] = np.arange(pixels + 1.0).clip(
        start * pixels, (start + length) * pixels
    )
    return edges[1:] - edges[:-1]


@kernel
def compose(image: Pixels, ground: Mask, effects: Effects, frame: int, look_seed: int) -> None:
    """Lay the background, fog and overlays onto `image`, in place."""
    if len(effects.background):
        _add_background(image, ground, effects, frame, look_seed)
    levels, keep, add = image.reshape(-1), effects.keep.reshape(-1), effects.add.reshape(-1)
    for i in range(len(keep)):
        levels[i] = np.uint16(levels[i] * keep[i] + add[i]) >> 8


@kernel
def _add_background(image: Pixels, ground: Mask, effects: Effects, frame: int, seed: int) -> None:
    height, width = image.shape[:2]
    columns, rows = effects.period
    if effects.jumps:
        top = int(_uniform(seed, 2 * frame) * rows)
        left = int(_uniform(seed, 2 * frame + 1) * columns)
    else:
        time = frame + int(_uniform(seed, 0) * 1e6)
        top, left = int(-effects.drift[1] * time) % rows, int(-effects.drift[0] * time) % columns
    top, left = top * height // SIZE, left * width // SIZE
    for y in range(len(ground)):
        row, shares = image[y].reshape(-1), ground[y]
        behind = effects.background[top + y, left : left + width].reshape(-1)
        for x in range(width):
            for channel in range(3):
                extra = np.uint16(behind[3 * x + channel] * shares[x] + 255) >> 8
                row[3 * x + channel] = min(np.uint16(row[3 * x + channel] + extra), np.uint16(255))


@kernel
def _uniform(seed: int, index: int) -> float:
    """A number in [0, 1) that depends on these two alone."""
    bits = np.uint64(seed) * np.uint64(1_000_003) + np.uint64(index + 1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return float(bits >> np.uint64(11)) / 2.0**53


_LOOK_SEEDS = 2**63


def look_seed_for(seed: int | None, options: dict[str, Any] | None, last: int) -> int:
    """The one in `options`, or else the reset's seed, or else one that follows from the last."""
    following = last + 0x9E3779B97F4A7C15 if seed is None else seed
    return int((options or {}).get("look_seed", following)) % _LOOK_SEEDS
