"""Finds a variant by name, or reads a user's TOML file."""

import os
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.spec import SIZE
from p3o_teleop.utils.files import PathLike, read_toml, require_known, user_path
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.variants.builtin import BUILT_IN, mixed_variant, random_variant
from p3o_teleop.variants.definition import (
    ANIMATION_BYTES_LIMIT,
    ANIMATION_FRAME_LIMIT,
    PICTURE_SIDE_LIMIT,
    Animation,
    Colour,
    Overlay,
    Picture,
    Season,
    Stripes,
    Variant,
)

if TYPE_CHECKING:
    from PIL.Image import Image

VariantLike = Variant | dict[str, Any] | PathLike

_TABLE_KEYS = {"overlays": "overlay", "seasons": "season"}
_FILE_KEYS = [
    _TABLE_KEYS.get(key, key) for key in Variant.__struct_fields__ if key != "environment"
]
_COLOUR_KEYS = ("ground", "patches", "road", "car", "fog_colour", "colour")
_BACKGROUNDS = ("plain", "noise", "picture", "animated")
_COLOUR_PAIR_KEYS = ("kerbs", "colours")
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
"""Other formats with several images, such as a phone's JPEG, hold previews or pages."""
_ANIMATION_PIXEL_LIMIT = 1_100_000_000


def load_variant(variant: VariantLike) -> Variant:
    """Resolve a built-in name, `random-SEED`, `mixed-SEED` or the path of a TOML file."""
    if isinstance(variant, Variant):
        return variant
    if isinstance(variant, dict):  # as JSON keeps a variant, in an environment's spec for one
        try:
            return msgspec.convert(variant, Variant)
        except msgspec.ValidationError as error:
            raise BadInputError(f"not a variant: {error}") from None
    name = os.fspath(variant)
    if name in BUILT_IN:
        return BUILT_IN[name]
    if seeded := re.fullmatch(r"(random|mixed)-([0-9]{1,18})", name):
        return (random_variant if seeded[1] == "random" else mixed_variant)(int(seeded[2]))
    if is_plugin(name):
        raise BadInputError(
            f"{name} is an environment, and this needs a variant;"
            " give a built-in name or a TOML file"
        )
    path = user_path(name)
    if path.is_file():
        try:
            return _read(path)
        except (ValueError, OSError) as error:
            raise BadInputError(f"{name}: {error}") from None
    if path.suffix or len(path.parts) > 1:
        raise BadInputError(f"{name}: no such variant file; check the path")
    raise BadInputError(f'"{name}" is not a variant or a TOML file; {suggest(name, BUILT_IN)}')


def _read(path: Path) -> Variant:
    fields = {"name": path.stem} | _parsed(read_toml(path), _FILE_KEYS)
    for (field, key), kind in zip(_TABLE_KEYS.items(), (Overlay, Season), strict=True):
        tables = fields.pop(key, [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            raise ValueError(f"{key}: start each one with a line [[{key}]]")
        fields[field] = [_parsed(each, kind.__struct_fields__) for each in tables]
    if fields.get("background", "plain") not in _BACKGROUNDS:
        ground = msgspec.convert(fields.get("ground", BUILT_IN["env1"].ground), Colour)
        fields["background"] = _picture(path.parent, str(fields["background"]), ground)
    return msgspec.convert(fields, Variant)


def _stripes(value: object) -> dict[str, Any] | None:
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, dict):
        raise ValueError("stripes: write stripes = true, or put its keys under a line [stripes]")
    but_road = {key: each for key, each in value.items() if key != "road"}  # which is no colour
    return value | _parsed(but_road, Stripes.__struct_fields__)


def _parsed(table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Check a table's keys, and turn its colours and stripes into their stored form."""
    require_known(table, keys)
    parsed = dict(table)
    for key, value in table.items():
        if key in _COLOUR_KEYS:
            parsed[key] = _colour(key, value)
        elif key in _COLOUR_PAIR_KEYS and isinstance(value, list):
            parsed[key] = [_colour(key, colour) for colour in value]
        elif key == "stripes":
            parsed[key] = _stripes(value)
    if "ground" in parsed:
        parsed.setdefault("patches", parsed["ground"])
    return parsed


def _colour(key: str, value: object) -> list[int]:
    if isinstance(value, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", value.strip()):
        return list(bytes.fromhex(value.strip()[1:]))
    if isinstance(value, list) and len(value) == 3:
        levels = [level for level in value if type(level) is int and 0 <= level <= 255]
        if len(levels) == 3:
            return levels
    shown = f'"{value}"' if isinstance(value, str) else value
    raise ValueError(
        f'{key}: {shown} is not a colour; use "#rrggbb" or [r, g, b] in whole numbers up to 255'
    )


def _picture(folder: Path, name: str, ground: Colour) -> Picture:
    """Read an image or an animation, scaled so that its shorter side spans the frame."""
    from PIL import Image, ImageOps

    path = folder / user_path(name)
    if not path.is_file():
        beside = sorted(each.name for each in path.parent.glob("*.*"))[:20]
        fix = suggest(path.name, [*_BACKGROUNDS, *beside])
        raise ValueError(f"background: there is no image {path}; {fix}")
    try:
        with Image.open(path) as file:
            count = getattr(file, "n_frames", 1) if file.format in _ANIMATED_FORMATS else 1
            if count > 1:
                return _animated_picture(file, count, ground)
            image = _as_seen(file, ground)
    except (OSError, SyntaxError, EOFError, IndexError, Image.DecompressionBombError) as error:
        raise ValueError(f"background: cannot read {path} as an image: {error}") from None
    width, height = (min(SIZE * side // min(image.size), PICTURE_SIDE_LIMIT) for side in image.size)
    return Picture(width, height, ImageOps.fit(image, (width, height)).tobytes())


def _animated_picture(file: "Image", count: int, ground: Colour) -> Picture:
    from PIL import Image, ImageOps

    if count > ANIMATION_FRAME_LIMIT or count * file.width * file.height > _ANIMATION_PIXEL_LIMIT:
        raise ValueError(
            f"background: the animation has {count} frames of {file.width}×{file.height}, and the"
            f" limit is {ANIMATION_FRAME_LIMIT} frames of 1920×1080; shorten it or scale it down"
        )
    first = int(file.info.get("default_image", False))  # an APNG's still for viewers that need one
    strip, durations = Image.new("RGB", (SIZE, SIZE * (count - first))), []
    for index in range(count - first):
        file.seek(first + index)
        strip.paste(ImageOps.fit(_as_seen(file, ground), (SIZE, SIZE)), (0, SIZE * index))
        duration = round(file.info.get("duration", 0))
        durations.append(duration if duration > 10 else 100)  # as browsers play it
    for colours in (256, 64, 16, 4):  # At two bits a pixel, every animation fits.
        # The first method keeps a few colours exactly, but takes many seconds over a photograph.
        few = strip.getcolors(colours)
        method = Image.Quantize.MAXCOVERAGE if few else Image.Quantize.FASTOCTREE
        indexed = strip.quantize(colours, method)
        compressed = zlib.compress(indexed.tobytes())
        if len(compressed) <= ANIMATION_BYTES_LIMIT:
            break
    palette = bytes(indexed.getpalette() or ()).ljust(3 * 256, b"\0")
    animation = Animation(tuple(durations), palette, compressed)
    return Picture(SIZE, SIZE, strip.crop((0, 0, SIZE, SIZE)).tobytes(), animation)


def _as_seen(file: "Image", ground: Colour) -> "Image":
    """Return the image upright and in 8-bit RGB, with `ground` behind its transparent parts."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these levels, not scale them.
        levels = np.asarray(image)
        white = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else 255
        grey = np.round(levels / white * 255).clip(0, 255)
        alpha = 255 * (levels != image.info.get("transparency", -1))
        image = Image.fromarray(np.dstack([grey, alpha]).astype(np.uint8))
    behind = Image.new("RGBA", image.size, ground)
    return Image.alpha_composite(behind, image.convert("RGBA")).convert("RGB")
