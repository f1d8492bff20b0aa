"""The variants that have names, and a generator of random ones."""

import numpy as np
from msgspec.structs import replace

from p3o_teleop.spec import SCENE_HEIGHT
from p3o_teleop.variants.definition import Colour, Overlay, Variant


def _rgb(red: float, green: float, blue: float) -> Colour:
    return round(255 * red), round(255 * green), round(255 * blue)


_BARS = (Overlay(0, 0, 3 / 40, SCENE_HEIGHT), Overlay(37 / 40, 0, 3 / 40, SCENE_HEIGHT))
_BLOB = (Overlay(0.84, 0.4375, 0.13, 0.162, _rgb(0.8, 0, 0)),)
_GREY, _SLATE, _PINK = _rgb(0.4, 0.4, 0.4), _rgb(0.3, 0.4, 0.5), _rgb(1, 0.42, 0.62)
_SEA = _rgb(0.3, 0.63, 0.7), _rgb(0.4, 0.63, 0.7)

BUILT_IN = {
    variant.name: variant
    for variant in (
        Variant("env0", _rgb(0.95, 0.62, 0.53), _rgb(0.95, 0.72, 0.53), _SLATE, _rgb(0, 0.8, 0)),
        Variant("env1"),
        Variant("env2", _rgb(0.8, 0.8, 0.4), _rgb(0.8, 0.9, 0.4), _GREY, _rgb(0, 0.58, 0.71)),
        Variant("env3", *_SEA, _GREY, _rgb(1, 0.4, 0), overlays=_BARS),
        Variant(
            "env4", _rgb(0.54, 0.67, 0.89), _rgb(0.44, 0.67, 0.89), _GREY, _PINK, overlays=_BLOB
        ),
        Variant("env5", _rgb(0.5, 0.7, 0.6), _rgb(0.5, 0.8, 0.6)),
        Variant("env6", *_SEA, _SLATE, _PINK, overlays=_BLOB + _BARS),
        Variant("noise", background="noise"),
        Variant("picture", background="picture", drift=(0.5, 0.31)),
        Variant("zoom", zoom=0.65),
        Variant("camouflage", patches=_GREY),
        Variant("fog", fog=0.9),
        Variant("shuffle", shuffle=True),
    )
}
"""env0 to env6 are the paper's, and env0 is its source. The rest alter stock CarRacing."""

LEAST_CONTRAST = 40
"""The least RGB distance from a random road to its ground and its patches."""


def _colour(levels: np.ndarray) -> Colour:
    red, green, blue = np.clip(levels, 0, 255).tolist()
    return red, green, blue


def recolour(variant: Variant, rng: np.random.Generator) -> Variant:
    """The variant in random colours, with a road that can be told from what is beside it."""
    while True:
        ground, road, car = rng.integers(0, 256, (3, 3))
        patches = np.clip(ground + rng.integers(-26, 27, 3), 0, 255)
        if np.linalg.norm([ground - road, patches - road], axis=1).min() >= LEAST_CONTRAST:
            return replace(
                variant,
                ground=_colour(ground),
                patches=_colour(patches),
                road=_colour(road),
                car=_colour(car),
            )


def random_variant(seed: int) -> Variant:
    """A random palette with one to three opaque overlays, anywhere above the dashboard."""
    rng = np.random.default_rng(seed)
    overlays = []
    for _ in range(rng.integers(1, 4)):
        width, height = rng.uniform(0.05, 0.2), rng.uniform(0.05, 0.3)
        x, y = rng.uniform(0, 1 - width), rng.uniform(0, SCENE_HEIGHT - height)
        box = np.round([x, y, width, height], 3).tolist()
        overlays.append(Overlay(box[0], box[1], box[2], box[3], _colour(rng.integers(0, 256, 3))))
    return recolour(Variant(f"random-{seed}", overlays=tuple(overlays)), rng)
