"""The built-in variants, and the seeded generators `random-SEED` and `mixed-SEED`."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from p3o_teleop.spec import SCENE_HEIGHT
from p3o_teleop.variants.definition import Colour, Overlay, Season, Stripes, Variant, projection_of


def _rgb(red: float, green: float, blue: float) -> Colour:
    return round(255 * red), round(255 * green), round(255 * blue)


_BARS = (Overlay(0, 0, 3 / 40, SCENE_HEIGHT), Overlay(37 / 40, 0, 3 / 40, SCENE_HEIGHT))
_BLOB = (Overlay(0.84, 0.4375, 0.13, 0.162, _rgb(0.8, 0, 0)),)
_GREY, _SLATE, _PINK = _rgb(0.4, 0.4, 0.4), _rgb(0.3, 0.4, 0.5), _rgb(1, 0.42, 0.62)
_SEA = _rgb(0.3, 0.63, 0.7), _rgb(0.4, 0.63, 0.7)
_SEASONS = (
    Season(),
    Season(stripes=Stripes(((110, 60, 25), (235, 150, 50)))),
    Season((238, 242, 248), (238, 242, 248), (40, 50, 70), outline=True),
    Season((245, 190, 215), (70, 130, 120), (70, 130, 120)),
)
"""Summer, autumn, winter and spring."""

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
        Variant("mirror", mirror=True),
        Variant("upside-down", rotation=180.0),
        Variant("rotated", rotation=25.0),
        Variant("shifted", shift=(14.0, -8.0)),
        Variant("chase", zoom=1.2, tilt=45.0),
        Variant("stripes", stripes=Stripes()),
        Variant("outline", (40, 44, 52), (40, 44, 52), (235, 235, 235), outline=True),
        Variant("night", darkness=0.85, sensor_noise=8.0),
        Variant("no-dashboard", dashboard=False),
        Variant("animated", background="animated"),
        Variant("seasons", seasons=_SEASONS),
    )
}
"""env0 to env6 are the paper's, and env0 is its source. The rest alter stock CarRacing."""

LEAST_CONTRAST = 40
"""The least RGB distance from a random road to its ground and its patches."""


def _colour(levels: np.ndarray) -> Colour:
    red, green, blue = np.clip(levels, 0, 255).tolist()
    return red, green, blue


def recolour(
    variant: Variant, rng: np.random.Generator, contrast: float = LEAST_CONTRAST
) -> Variant:
    """Return the variant in random colours, with the road `contrast` or more from the ground."""
    while True:
        ground, road, car = rng.integers(0, 256, (3, 3))
        patches = np.clip(ground + rng.integers(-26, 27, 3), 0, 255)
        if np.linalg.norm([ground - road, patches - road], axis=1).min() >= contrast:
            return replace(
                variant,
                ground=_colour(ground),
                patches=_colour(patches),
                road=_colour(road),
                car=_colour(car),
            )


def _random_overlay(rng: np.random.Generator) -> Overlay:
    width, height = rng.uniform(0.05, 0.2), rng.uniform(0.05, 0.3)
    x, y = rng.uniform(0, 1 - width), rng.uniform(0, SCENE_HEIGHT - height)
    box = np.round([x, y, width, height], 3).tolist()
    return Overlay(box[0], box[1], box[2], box[3], _colour(rng.integers(0, 256, 3)))


def random_variant(seed: int) -> Variant:
    """Return a random palette with one to three opaque overlays, anywhere above the dashboard."""
    rng = np.random.default_rng(seed)
    overlays = tuple(_random_overlay(rng) for _ in range(rng.integers(1, 4)))
    return recolour(Variant(f"random-{seed}", overlays=overlays), rng)


MIXED_CONTRAST = 100
"""Higher than `LEAST_CONTRAST`, because fog and darkness take some of it away."""
_CLEAR_AHEAD = np.array([(side, ahead, 1) for side in (-40, 40) for ahead in range(-40, 320, 20)])
"""The car and the road just ahead of it, as `projection_of` takes them."""


def mixed_variant(seed: int) -> Variant:
    """Return a random combination of features in which a person can see the car and the road."""
    rng = np.random.default_rng([seed, 2])
    variant = Variant(f"mixed-{seed}", dashboard=bool(rng.random() < 0.75))
    while True:
        variant = recolour(variant, rng, MIXED_CONTRAST)
        beside_car = np.subtract([variant.road, variant.ground], variant.car)
        if np.linalg.norm(beside_car, axis=1).min() >= MIXED_CONTRAST:
            break
    features: dict[str, Any] = {}
    while len(features) < 2:
        features = _random_camera(rng) | _random_texture(variant, rng) | _random_lighting(rng)
    variant = replace(variant, **features)

    x, y, depth = projection_of(variant) @ _CLEAR_AHEAD.T
    x, y = x / depth, y / depth
    overlays = [_random_overlay(rng) for _ in range(rng.choice([0, 0, 1, 2]))]
    harmless = [
        box
        for box in overlays
        if not np.any(
            (box.x < x) & (x < box.x + box.width) & (box.y < y) & (y < box.y + box.height)
        )
    ]
    return replace(variant, overlays=tuple(harmless))


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return round(float(rng.uniform(low, high)), 2)


def _random_camera(rng: np.random.Generator) -> dict[str, Any]:
    camera: dict[str, Any] = {"mirror": True} if rng.random() < 0.35 else {}
    if rng.random() < 0.5:
        most = 180 if rng.random() < 0.3 else 40
        camera["rotation"] = _between(rng, -most, most)
    if rng.random() < 0.4:
        # The car starts near an edge of the frame, so it moves away from that edge.
        inwards = -1 if abs(camera.get("rotation", 0)) < 90 else 1
        camera["shift"] = _between(rng, -14, 14), inwards * _between(rng, 0, 10)
    if rng.random() < 0.3:
        camera["tilt"] = _between(rng, 20, 45)
    if rng.random() < 0.4:
        camera["zoom"] = _between(rng, 0.75, 1.25)
    return camera


def _random_texture(variant: Variant, rng: np.random.Generator) -> dict[str, Any]:
    width, across = int(rng.integers(2, 5)), rng.random() < 0.5
    colours = variant.ground, variant.road
    textures: list[dict[str, Any]] = [
        {},
        {"stripes": Stripes(colours, width, "horizontal" if across else "vertical")},
        {"outline": True},
        {"background": "noise"},
        {"background": "picture", "drift": (_between(rng, -1, 1), _between(rng, -1, 1))},
        {"background": "animated"},
    ]
    return textures[rng.choice(len(textures), p=[0.4, 0.15, 0.1, 0.1, 0.125, 0.125])]


def _random_lighting(rng: np.random.Generator) -> dict[str, Any]:
    lightings: list[dict[str, Any]] = [
        {},
        {"fog": _between(rng, 0.4, 0.8)},
        {"darkness": _between(rng, 0.5, 0.85), "sensor_noise": _between(rng, 3, 9)},
    ]
    return lightings[rng.choice(len(lightings), p=[0.55, 0.2, 0.25])]
