"""`p3o variants`."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from p3o_teleop.envs.target import Target, load_target, play
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import DRIVING_SEEDS, ZOOM_IN_FRAMES, Pixels
from p3o_teleop.utils import console
from p3o_teleop.utils.files import require_unused
from p3o_teleop.variants import BUILT_IN, Colour, Picture, Variant

_TERMINAL_SIZE, _IMAGE_SIZE = (60, 48), (500, 400)


def variants(variant: str | None = None, /, *, out: Path | None = None, json: bool = False) -> None:
    """List the built-in variants, or check one and draw it.

    Args:
        variant: A built-in name, random-SEED, mixed-SEED, a TOML file, or FILE.py:NAME.
        out: Save a sample frame as this PNG file.
        json: Write the definitions as JSON.
    """
    if variant is None:
        if out:
            raise BadInputError("--out draws one variant; name it, as in: p3o variants env6 --out")
        console.report({"variants": list(BUILT_IN.values())}, _table(*BUILT_IN.values()), json=json)
        return
    target = load_target(variant)
    shown, readable = target.variant, list[RenderableType]()
    if shown.environment:
        draw = _try_environment(target, readable.append)
    else:
        draw = partial(_draw, shown)
        readable.append(_table(shown))
    if console.out.color_system and not console.out.no_color and not json:
        readable.append(_in_blocks(draw(_TERMINAL_SIZE)))
    if out:
        _save(draw(_IMAGE_SIZE), out)
    console.report(shown, Group(*readable), json=json)


def _try_environment(
    target: Target, report: Callable[[Text], None]
) -> Callable[[tuple[int, int]], Pixels]:
    """Step a user's own environment briefly, and return what draws its last frame at a size."""
    from PIL import Image

    env = target.make_env()
    env.reset(DRIVING_SEEDS.start)
    started, steps = time.perf_counter(), list(play(env, lambda _: [0, 0, 0], ZOOM_IN_FRAMES))
    facts = (
        f"{env.conversion or '96×96 RGB'} frames",
        f"{len(steps) / (time.perf_counter() - started):.0f} steps a second",
        "built on CarRacing" if env.pose else "not built on CarRacing",
    )
    report(Text(f"{target.variant.environment} works: {', '.join(facts)}"))
    return lambda size: np.asarray(Image.fromarray(env.picture()).resize(size))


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
