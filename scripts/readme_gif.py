"""Draws the README's GIF from a store and the run that learned from it.

python scripts/readme_gif.py STORE RUN docs/figures/loop.gif
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from p3o_datasets import open_store
from p3o_teleop.envs.target import load_target, play
from p3o_teleop.gif import save_gif
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import make_track
from p3o_teleop.spec import Pose
from p3o_trainer import load_policy

SIZE, CAPTION_HEIGHT = (250, 200), 26
FRAMES = range(20, 440, 3)


def driven_by(policy, variant, track):
    env, driver = load_target(variant).make_env(), load_policy(policy)
    env.reset(track)
    poses = [env.pose] + [env.pose for _ in play(env, lambda _: driver(env.observe()), FRAMES.stop)]
    return poses + poses[-1:] * (FRAMES.stop - len(poses))


def panel(variant, caption, track, poses):
    strip = Image.new("RGB", (SIZE[0], CAPTION_HEIGHT))
    font = ImageFont.load_default(15)
    ImageDraw.Draw(strip).text((SIZE[0] / 2, CAPTION_HEIGHT / 2), caption, font=font, anchor="mm")
    scene, course = Scene(variant, SIZE), make_track(track)
    frames = (np.vstack([strip, scene.draw(course, poses[i], i, track)]) for i in FRAMES)
    return [np.pad(frame, ((0, 0), (2, 2), (0, 0))) for frame in frames]


if __name__ == "__main__":
    store, run, gif = sys.argv[1:]
    lap = open_store(store)[0]
    panels = [
        panel(lap.variant, "1. A new variant: it fails", 0, driven_by("source", lap.variant, 0)),
        panel(lap.variant, f"2. One {lap.driver} lap", lap.seed, [Pose(*row) for row in lap.poses]),
        panel(lap.variant, "3. Seconds later", 0, driven_by(run, lap.variant, 0)),
    ]
    save_gif(Path(gif), map(np.hstack, zip(*panels, strict=True)), fps=50 / FRAMES.step)
