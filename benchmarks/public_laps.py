"""Shows laps that were imported in the stock variant through other cameras, for people.toml.

    python -m benchmarks.public_laps IMPORTED_STORE p3o-data/people/teacher2

Only the pixels are warped, since such laps have no seed. What the stock camera did not see is
filled with the frame's median colour, and the dashboard stays where it is.
"""

import sys

import numpy as np
from PIL import Image

from p3o_datasets import Setup, create_store, make_episode, open_store
from p3o_teleop.spec import SCENE_HEIGHT, SIZE
from p3o_teleop.variants import BUILT_IN
from p3o_teleop.variants.definition import projection_of

ROWS = round(SIZE * SCENE_HEIGHT)


def to_pixels(variant):
    return np.diag([SIZE, SIZE, 1]) @ projection_of(variant) * (variant.zoom, variant.zoom, 1)


def warped(frame, variant):
    to_stock = to_pixels(BUILT_IN["env1"]) @ np.linalg.inv(to_pixels(variant))
    scene = Image.fromarray(frame[:ROWS]).transform(
        (SIZE, ROWS),
        Image.Transform.PERSPECTIVE,
        (to_stock / to_stock[2, 2]).flatten()[:8].tolist(),
        Image.Resampling.BILINEAR,
        fillcolor=tuple(np.median(frame[:ROWS], axis=(0, 1)).astype(int).tolist()),
    )
    return np.concatenate([scene, frame[ROWS:]])


if __name__ == "__main__":
    imported, out = sys.argv[1:]
    store = create_store(out)
    for episode in open_store(imported):
        for variant in (BUILT_IN[name] for name in ("mirror", "rotated", "chase")):
            frames = np.stack([warped(frame, variant) for frame in episode.observations])
            setup = Setup(variant=variant, driver=episode.info.driver)
            store.add(make_episode(setup, "kept", observations=frames, actions=episode.actions))
