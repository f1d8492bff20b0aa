"""A variant's palette and effects, and the step that adds the effects to either engine's frame."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.spec import CAR_POSITION, FPS, SIZE, Pixels
from p3o_teleop.utils.jit import inline_kernel, noalloc_kernel
from p3o_teleop.variants.builtin import recolour
from p3o_teleop.variants.definition import (
    PICTURE_SIDE_LIMIT,
    SCREEN_SCALE,
    Animation,
    Picture,
    Variant,
    projection_of,
)

Palette = NDArray[np.float32]
"""Shape (6, 3), in levels of 0 to 255."""
GROUND, PATCHES, ROAD, CAR, EVEN_KERB, ODD_KERB = range(6)
Masks = NDArray[np.uint8]
"""Shape (2, rows of the scene, width): how much of each pixel is ground and road, out of 255."""
GROUND_MASK, ROAD_MASK = range(2)
Floats = NDArray[np.float64]
Place = tuple[Pixels, int, int, int]
"""A texture's levels, which of its images shows, and its top and left in the frame's pixels."""
Index = np.uint64
"""An unsigned index needs no check for wrapping round, which would prevent vector code."""

_NOISE_SIDE = 256
_NO_NOISE = 128  # the level of the sensor noise's texture that changes nothing
_BEAM_ANGLE, _BEAM_RANGE, _GLOW_RANGE = 0.7, 42.0, 7.0  # radians to each side, and world units


def palette_of(variant: Variant, look_seed: int, surfaces: Floats | None = None) -> Palette:
    """Return an episode's colours. A textured surface is black, for `compose` to add to.

    `surfaces` gives other colours for the ground, the patches and the road.
    """
    variant = variant.for_episode(look_seed)
    if variant.shuffle:
        variant = recolour(variant, np.random.default_rng([look_seed, 1]))
    colours = [variant.ground, variant.patches, variant.road, variant.car, *variant.kerbs]
    palette = np.array(colours, np.float32)
    if surfaces is not None:
        palette[[GROUND, PATCHES, ROAD]] = np.floor(surfaces)
    if variant.textured:
        palette[[GROUND, PATCHES]] = 0
    if variant.stripes:
        palette[ROAD] = 0
    return palette


class Texture(NamedTuple):
    """A repeating image at the scale of the 96×96 frame, so that every size shows the same."""

    images: Pixels
    """Shape (images, rows, columns, 3). If it moves, its rows run on for one frame's width."""
    columns: int
    """The width after which it repeats."""
    ends: NDArray[np.int64]
    """The millisecond of the loop at which each image ends."""
    drift: tuple[float, float]
    jumps: bool
    """Whether it lies at a new random place on every frame."""


class Effects(NamedTuple):
    """What `compose` needs for one size of image. An effect that is absent has empty arrays."""

    ground: Texture
    road: Texture
    gain: NDArray[np.uint16]
    offset: NDArray[np.uint16]
    """Darkness, fog and overlays together: a level becomes (level × gain + offset) / 256."""
    sensor_noise: Texture
    rows: int
    """The number of rows that the scene fills."""


@lru_cache(maxsize=32)
def effects_of(variant: Variant, width: int, height: int) -> Effects:
    ground, road, sensor_noise = _textures_of(variant)
    gain, offset = _gain_and_offset(variant, width, height)
    return Effects(ground, road, gain, offset, sensor_noise, round(height * variant.scene_height))


@lru_cache(maxsize=32)
def _textures_of(variant: Variant) -> tuple[Texture, Texture, Texture]:
    """Return the textures of the ground, the road and the sensor noise."""
    ground = road = sensor_noise = _texture(np.empty((0, 0, 0, 3), np.uint8))
    noise_shape = 1, _NOISE_SIDE, _NOISE_SIDE, 3
    match variant.background:
        case Picture(animation=Animation() as animation):
            palette = np.frombuffer(animation.palette, np.uint8).reshape(-1, 3)
            indices = np.frombuffer(animation.indices(), np.uint8).reshape(-1, SIZE, SIZE)
            ground = _texture(palette[indices], variant.drift, animation.durations)
        case Picture(columns, rows, rgb):
            image = np.frombuffer(rgb, np.uint8).reshape(1, rows, columns, 3)
            ground = _texture(image, variant.drift)
        case "picture":
            ground = _texture(_clouds(PICTURE_SIDE_LIMIT, PICTURE_SIDE_LIMIT)[None], variant.drift)
        case "animated":
            images = _clouds(64, SIZE, SIZE)
            ground = _texture(images, variant.drift, (40,) * len(images))
        case "noise":
            image = np.random.default_rng(0).integers(0, 256, noise_shape, np.uint8)
            ground = _texture(image, jumps=True)
    if stripes := variant.stripes:
        line = np.array(stripes.colours, np.uint8)[np.arange(SIZE) // stripes.width % 2]
        vertical = np.broadcast_to(line, (1, SIZE, SIZE, 3))
        ground, road = _texture(vertical), _texture(vertical.swapaxes(1, 2))
        if stripes.road == "vertical":
            ground, road = road, ground
    if variant.sensor_noise:
        levels = np.random.default_rng(1).normal(_NO_NOISE, variant.sensor_noise, noise_shape)
        sensor_noise = _texture(levels.round().clip(0, 255).astype(np.uint8), jumps=True)
    return ground, road, sensor_noise


def _texture(
    images: Pixels,
    drift: tuple[float, float] = (0.0, 0.0),
    durations: tuple[int, ...] = (1,),
    *,
    jumps: bool = False,
) -> Texture:
    columns = images.shape[2]
    length = columns + SIZE if jumps or drift[0] else SIZE
    padded = images.take(np.arange(length if columns else 0), 2, mode="wrap")
    ends = np.cumsum(durations, dtype=np.int64)
    return Texture(padded, columns, ends, (float(drift[0]), float(drift[1])), jumps)


@cache
def _clouds(*shape: int) -> Pixels:
    """Return seamless clouds of every colour, with detail at all scales, as photographs have."""
    frequency = np.fft.rfftfreq(shape[-1])
    for side in shape[-2::-1]:
        frequency = np.hypot.outer(np.fft.fftfreq(side), frequency)
    white = np.random.default_rng(0).standard_normal((3, *shape))
    axes = range(1, white.ndim)
    spectrum = np.fft.rfftn(white, axes=axes) / (frequency + 0.02) ** len(shape)
    clouds = np.fft.irfftn(spectrum, axes=axes)
    levels: Pixels = (127.5 + 127.5 * np.tanh(0.8 * clouds / clouds.std())).astype(np.uint8)
    return np.moveaxis(levels, 0, -1).copy()


def _headlights(variant: Variant, x: Floats, y: Floats) -> Floats:
    """Return how well the car lights each place in the frame, from 0 to 1."""
    inverse = np.linalg.inv(projection_of(variant))
    right, ahead, nearness = (row[0] * x + row[1] * y + row[2] for row in inverse)
    distance = np.hypot(right, ahead) / (np.maximum(nearness, 1e-6) * SCREEN_SCALE * variant.zoom)
    across = np.clip((_BEAM_ANGLE - np.abs(np.arctan2(right, ahead))) / 0.3 + 0.5, 0, 1)
    beam = across * np.exp(-((distance / _BEAM_RANGE) ** 4))
    light: Floats = 1 - (1 - beam) * (1 - 0.7 * np.exp(-((distance / _GLOW_RANGE) ** 2)))
    return light


def _gain_and_offset(variant: Variant, width: int, height: int) -> tuple[NDArray[np.uint16], ...]:
    if not (variant.fog or variant.overlays or variant.darkness):
        return np.empty((0, 0, 3), np.uint16), np.empty((0, 0, 3), np.uint16)
    y, x = (np.arange(height)[:, None] + 0.5) / height, (np.arange(width) + 0.5) / width
    car_x, car_y, _ = projection_of(variant)[:, 2]
    in_scene = y < variant.scene_height
    distance = np.hypot(x - car_x, y - car_y) / CAR_POSITION[1]
    fog = (variant.fog * np.minimum(distance, 1) * in_scene)[..., None]
    gain, offset = np.repeat(1 - fog, 3, axis=2), fog * variant.fog_colour
    if variant.darkness:
        light = (1 - variant.darkness * (1 - _headlights(variant, x, y)) * in_scene)[..., None]
        gain, offset = gain * light, offset * light
    for overlay in variant.overlays:
        rows = _covered(overlay.y, overlay.height, height)
        columns = _covered(overlay.x, overlay.width, width)
        cover = overlay.opacity * np.outer(rows, columns)[..., None]
        gain, offset = gain * (1 - cover), offset * (1 - cover) + cover * overlay.colour
    return (256 * gain).astype(np.uint16), (256 * offset + 128).astype(np.uint16)


def _covered(start: float, length: float, pixels: int) -> NDArray[np.float64]:
    """Return how much of each pixel along one axis lies in the span."""
    edges: NDArray[np.float64] = np.arange(pixels + 1.0).clip(
        start * pixels, (start + length) * pixels
    )
    return edges[1:] - edges[:-1]


@noalloc_kernel
def compose(
    image: Pixels, masks: Masks, line: Pixels, effects: Effects, frame: int, look_seed: int
) -> None:
    """Add the textures, darkness, fog, overlays and sensor noise to `image`, in place.

    `line` is scratch space for the levels of one row.
    """
    if len(effects.ground.images):
        _add_texture(image, masks[GROUND_MASK], line, effects.ground, frame, look_seed)
    if len(effects.road.images):
        _add_texture(image, masks[ROAD_MASK], line, effects.road, frame, look_seed)
    levels, gain, offset = image.reshape(-1), effects.gain.reshape(-1), effects.offset.reshape(-1)
    for i in range(len(gain)):
        levels[i] = np.uint16(levels[i] * gain[i] + offset[i]) >> 8
    if len(effects.sensor_noise.images):
        seed = look_seed ^ 1 << 62  # so that it does not move with a background of noise
        _add_sensor_noise(image, effects.rows, line, effects.sensor_noise, frame, seed)


@noalloc_kernel
def _add_texture(
    image: Pixels, mask: Pixels, line: Pixels, texture: Texture, frame: int, seed: int
) -> None:
    place = _place_of(texture, image, frame, seed)
    levels, shares, width = image.reshape(-1), mask.reshape(-1), np.uint64(image.shape[1])
    for y in range(np.uint64(len(mask))):
        source, start = _texture_row(texture, place, image, line, int(y))
        if width == SIZE:  # With a constant width, the loop compiles to straight vector code.
            _add_row(levels, shares, np.uint64(y * width), source, start, np.uint64(SIZE))
        else:
            _add_row(levels, shares, np.uint64(y * width), source, start, width)


@inline_kernel
def _add_row(
    levels: Pixels, shares: Pixels, first: Index, source: Pixels, start: Index, width: Index
) -> None:
    for x in range(width):
        for channel in range(np.uint64(3)):
            i, j = np.uint64(3) * (first + x) + channel, start + np.uint64(3) * x + channel
            extra = np.uint16(source[j] * shares[first + x] + 255) >> 8
            levels[i] = min(np.uint16(levels[i] + extra), np.uint16(255))


@noalloc_kernel
def _add_sensor_noise(
    image: Pixels, rows: int, line: Pixels, texture: Texture, frame: int, seed: int
) -> None:
    place, levels = _place_of(texture, image, frame, seed), image.reshape(-1)
    for y in range(rows):
        source, start = _texture_row(texture, place, image, line, y)
        for x in range(np.uint64(len(line))):
            i = np.uint64(y * len(line)) + x
            level = np.int16(np.int16(levels[i]) + np.int16(source[start + x]) - _NO_NOISE)
            levels[i] = min(max(level, np.int16(0)), np.int16(255))


@noalloc_kernel
def _place_of(texture: Texture, image: Pixels, frame: int, seed: int) -> Place:
    rows, columns = texture.images.shape[1], texture.columns
    time = frame + int(_uniform(seed, 0) * 1e6)
    if texture.jumps:
        top = int(_uniform(seed, 2 * frame) * rows)
        left = int(_uniform(seed, 2 * frame + 1) * columns)
    else:
        top, left = int(-texture.drift[1] * time) % rows, int(-texture.drift[0] * time) % columns
    shown, millisecond = 0, time * 1000 // FPS % texture.ends[-1]
    while texture.ends[shown] <= millisecond:
        shown += 1
    return (
        texture.images.reshape(-1),
        shown,
        top * image.shape[0] // SIZE,
        left * image.shape[1] // SIZE,
    )


@inline_kernel
def _texture_row(
    texture: Texture, place: Place, image: Pixels, line: Pixels, y: int
) -> tuple[Pixels, Index]:
    """Return levels that hold the texture for row `y`, and where it starts. Call it in order."""
    (source, shown, top, left), (height, width, _) = place, image.shape
    _, rows, columns, _ = texture.images.shape
    row = top + y if height == SIZE else (top + y) * SIZE // height
    start = 3 * columns * (shown * rows + (row if row < rows else row % rows))
    if width == SIZE:
        return source, np.uint64(start + 3 * left)
    if y == 0 or row != (top + y - 1) * SIZE // height:
        for x in range(width):
            column = (left + x) * SIZE // width
            for channel in range(3):
                line[3 * x + channel] = source[start + 3 * column + channel]
    return line, np.uint64(0)


@noalloc_kernel
def _uniform(seed: int, index: int) -> float:
    """Return a number in [0, 1) that depends only on the arguments."""
    bits = np.uint64(seed) * np.uint64(1_000_003) + np.uint64(index + 1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return float(bits >> np.uint64(11)) / 2.0**53


_LOOK_SEEDS = 2**63


def look_seed_for(seed: int | None, options: dict[str, Any] | None, last: int) -> int:
    """Return the look seed in `options`, or else `seed`, or else one that follows from `last`."""
    following = last + 0x9E3779B97F4A7C15 if seed is None else seed
    return int((options or {}).get("look_seed", following)) % _LOOK_SEEDS
