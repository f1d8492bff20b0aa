"""Environments of your own. Give any of these functions as `--variant FILE.py:NAME`:

    p3o drive --variant examples/own_environment.py:mirrored

`P3O/CarRacing-v0` has the pixels of `CarRacing-v3`, and steps several times as fast.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import GrayscaleObservation, TransformObservation
from PIL import Image, ImageFilter, ImageOps

BASE = "p3o_teleop:P3O/CarRacing-v0"


def transformed(change, shape=(96, 96, 3)):
    """Change the whole frame, dashboard included, with a function of a Pillow image."""
    return TransformObservation(
        gymnasium.make(BASE),
        lambda frame: np.asarray(change(Image.fromarray(frame))),
        Box(0, 255, shape, np.uint8),
    )


def mirrored():
    return transformed(ImageOps.mirror)


def rotated():
    return transformed(lambda image: image.rotate(90))


def grey():
    return GrayscaleObservation(gymnasium.make(BASE))


def blurred():
    return transformed(lambda image: image.filter(ImageFilter.GaussianBlur(1.5)))


def cropped():
    """Cut off the dashboard, and some of the other three sides."""
    return transformed(lambda image: image.crop((12, 8, 84, 84)), (76, 72, 3))


def randomized():
    """Stock CarRacing, with new colours in each episode."""
    return gymnasium.make("CarRacing-v3", domain_randomize=True)


class WetRoad(gymnasium.Wrapper):
    """The road has 80% of its usual grip, so the source policy often spins the car."""

    def reset(self, **options):
        result = super().reset(**options)
        for tile in self.unwrapped.road:
            tile.road_friction = 0.8
        return result


def wet():
    return WetRoad(gymnasium.make(BASE, variant="env6"))
