"""Finds a variant by name, or reads a user's TOML file."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.spec import SIZE
from p3o_teleop.utils.files import PathLike, read_toml, require_known, user_path
from p3o_teleop.variants.builtin import BUILT_IN, random_variant
from p3o_teleop.variants.definition import PICTURE_SIDE_LIMIT, Overlay, Picture, Variant

VariantLike = Variant | dict[str, Any] | PathLike

_FILE_KEYS = [key.replace("overlays", "overlay") for key in Variant.__struct_fields__]
_COLOUR_KEYS = ("ground", "patches", "road", "car", "fog_colour", "colour")
_BACKGROUNDS = ("plain", "noise", "picture")


def load_variant(variant: VariantLike) -> Variant:
    """Resolve a built-in name, `random-SEED` or the path of a TOML file."""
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
    if seeded := re.fullmatch(r"random-([0-9]{1,18})", name):
        return random_variant(int(seeded[1]))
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
    fields = {"name": path.stem} | _with_colours(read_toml(path), _FILE_KEYS)
    if "ground" in fields:
        fields.setdefault("patches", fields["ground"])
    if isinstance(fields.get("kerbs"), list):
        fields["kerbs"] = [_colour("kerbs", colour) for colour in fields["kerbs"]]
    overlays = fields.pop("overlay", [])
    if not isinstance(overlays, list) or not all(isinstance(each, dict) for each in overlays):
        raise ValueError("overlay: start each rectangle with a line [[overlay]]")
    fields["overlays"] = [_with_colours(each, Overlay.__struct_fields__) for each in overlays]
    if fields.get("background", "plain") not in _BACKGROUNDS:
        fields["background"] = _picture(path.parent, str(fields["background"]))
    return msgspec.convert(fields, Variant)


def _with_colours(table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    require_known(table, keys)
    return {
        key: _colour(key, value) if key in _COLOUR_KEYS else value for key, value in table.items()
    }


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


def _picture(folder: Path, name: str) -> Picture:
    """The image, scaled so that its shorter side spans the frame."""
    from PIL import Image, ImageOps

    path = folder / user_path(name)
    if not path.is_file():
        beside = sorted(each.name for each in path.parent.glob("*.*"))[:20]
        mend = suggest(path.name, [*_BACKGROUNDS, *beside])
        raise ValueError(f"background: there is no image {path}; {mend}")
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file).convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"background: cannot read {path} as an image: {error}") from None
    width, height = (min(SIZE * side // min(image.size), PICTURE_SIDE_LIMIT) for side in image.size)
    return Picture(width, height, ImageOps.fit(image, (width, height)).tobytes())
