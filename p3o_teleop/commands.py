"""`p3o variants`."""

from pathlib import Path

from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from p3o_teleop import console
from p3o_teleop.errors import BadInputError
from p3o_teleop.observation import Pixels
from p3o_teleop.variants import BUILT_IN, Colour, Picture, Variant, load_variant

_TERMINAL_SIZE, _IMAGE_SIZE = (60, 48), (500, 400)


def variants(variant: str | None = None, /, *, out: Path | None = None, json: bool = False) -> None:
    """List the built-in variants, or check one and draw it.

    Args:
        variant: A built-in name, random-SEED, or a TOML file.
        out: Save the drawing as this PNG file. A terminal also shows it.
        json: Write the definitions as JSON.
    """
    if variant is None:
        if out:
            raise BadInputError("--out draws one variant; name it, as in: p3o variants env6 --out")
        console.report({"variants": list(BUILT_IN.values())}, _table(*BUILT_IN.values()), json=json)
        return
    look = load_variant(variant)
    readable: list[RenderableType] = [_table(look)]
    if console.out.color_system and not console.out.no_color and not json:
        readable.append(_in_blocks(_draw(look, _TERMINAL_SIZE)))
    if out:
        _save(_draw(look, _IMAGE_SIZE), out)
    console.report(look, Group(*readable), json=json)


def _table(*looks: Variant) -> Table:
    table = Table("name", "ground", "patches", "road", "car", "also", box=None)
    for look in looks:
        colours = (look.ground, look.patches, look.road, look.car)
        table.add_row(look.name, *map(_swatch, colours), ", ".join(_features(look)))
    return table


def _hex(colour: Colour | Pixels) -> str:
    return f"#{bytes(colour).hex()}"


def _swatch(colour: Colour) -> Text:
    return Text.assemble(("■ ", _hex(colour)), _hex(colour))


def _features(look: Variant) -> list[str]:
    background = "an image" if isinstance(look.background, Picture) else look.background
    features = {
        f"ground of {background}": background != "plain",
        "drifting": any(look.drift),
        "new colours each episode": look.shuffle,
        f"zoom {look.zoom:g}": look.zoom != 1,
        f"fog {look.fog:g}": look.fog,
        f"overlays: {len(look.overlays)}": look.overlays,
    }
    return [feature for feature, present in features.items() if present]


def _draw(look: Variant, size: tuple[int, int]) -> Pixels:
    from p3o_teleop.sim.scene import sample_frame

    return sample_frame(look, size)


def _in_blocks(image: Pixels) -> Text:
    """Two pixels to a character."""
    text = Text()
    for upper, lower in zip(image[::2], image[1::2], strict=True):
        for top, bottom in zip(upper, lower, strict=True):
            text.append("▀", Style(color=_hex(top), bgcolor=_hex(bottom)))
        text.append("\n")
    return text


def _save(image: Pixels, path: Path) -> None:
    from PIL import Image

    if path.exists():
        raise BadInputError(f"{path} exists already; choose another name")
    Image.fromarray(image).save(path, "PNG")
