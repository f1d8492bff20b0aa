"""`p3o variants`."""

from pathlib import Path

from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import Pixels
from p3o_teleop.utils import console
from p3o_teleop.utils.files import require_unused
from p3o_teleop.variants import BUILT_IN, Colour, Picture, Variant, load_variant

_TERMINAL_SIZE, _IMAGE_SIZE = (60, 48), (500, 400)


def variants(variant: str | None = None, /, *, out: Path | None = None, json: bool = False) -> None:
    """List the built-in variants, or check one and draw it.

    Args:
        variant: A built-in name, random-SEED, mixed-SEED, or a TOML file.
        out: Save the drawing as this PNG file. A terminal also shows it.
        json: Write the definitions as JSON.
    """
    if variant is None:
        if out:
            raise BadInputError("--out draws one variant; name it, as in: p3o variants env6 --out")
        console.report({"variants": list(BUILT_IN.values())}, _table(*BUILT_IN.values()), json=json)
        return
    shown = load_variant(variant)
    readable: list[RenderableType] = [_table(shown)]
    if console.out.color_system and not console.out.no_color and not json:
        readable.append(_in_blocks(_draw(shown, _TERMINAL_SIZE)))
    if out:
        _save(_draw(shown, _IMAGE_SIZE), out)
    console.report(shown, Group(*readable), json=json)


def _table(*variants: Variant) -> Table:
    table = Table("name", "ground", "patches", "road", "car", "also", box=None)
    for variant in variants:
        colours = (variant.ground, variant.patches, variant.road, variant.car)
        if variant.stripes:
            colours = (*variant.stripes.colours, variant.stripes.colours[0], variant.car)
        table.add_row(variant.name, *map(_swatch, colours), ", ".join(_features(variant)))
    return table


def _hex(colour: Colour | Pixels) -> str:
    return f"#{bytes(colour).hex()}"


def _swatch(colour: Colour) -> Text:
    return Text.assemble(("■ ", _hex(colour)), _hex(colour))


def _features(variant: Variant) -> list[str]:
    background = variant.background
    if isinstance(background, Picture):
        kind = "an animation" if background.animation else "an image"
    else:
        kind = "an animation" if background == "animated" else background
    features = {
        f"ground of {kind}": background != "plain",
        f"{len(variant.seasons)} seasons": variant.seasons,
        "stripes": variant.stripes,
        "road edges only": variant.outline,
        "drifting": any(variant.drift),
        "new colours each episode": variant.shuffle,
        f"zoom {variant.zoom:g}": variant.zoom != 1,
        "mirrored": variant.mirror,
        f"rotated {variant.rotation:g}°": variant.rotation,
        f"shifted {variant.shift[0]:g}, {variant.shift[1]:g}": any(variant.shift),
        f"tilted {variant.tilt:g}°": variant.tilt,
        f"darkness {variant.darkness:g}": variant.darkness,
        f"sensor noise {variant.sensor_noise:g}": variant.sensor_noise,
        "no dashboard": not variant.dashboard,
        f"fog {variant.fog:g}": variant.fog,
        f"overlays: {len(variant.overlays)}": variant.overlays,
    }
    return [feature for feature, present in features.items() if present]


def _draw(variant: Variant, size: tuple[int, int]) -> Pixels:
    from p3o_teleop.sim.scene import sample_frame

    return sample_frame(variant, size)


def _in_blocks(image: Pixels) -> Text:
    """Draw an image for a terminal, with two pixels to a character."""
    text = Text()
    for upper, lower in zip(image[::2], image[1::2], strict=True):
        for top, bottom in zip(upper, lower, strict=True):
            text.append("▀", Style(color=_hex(top), bgcolor=_hex(bottom)))
        text.append("\n")
    return text


def _save(image: Pixels, path: Path) -> None:
    from PIL import Image

    require_unused(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, "PNG")
