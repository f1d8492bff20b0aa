"""Scripted demonstrations for experiments, good and bad, driven on Gymnasium's engine."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from p3o_datasets import DriverKind, Episode, Setup, make_episode
from p3o_datasets.store.schema import DRIVER_KINDS
from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.envs.laps import Progress
from p3o_teleop.envs.scripted import BRAKE_KEY, GAS_KEY, ScriptedDriver
from p3o_teleop.sim.track import HALF_WIDTH, RIGHT_X, RIGHT_Y, Track, make_track
from p3o_teleop.spec import (
    DRIVING_SEEDS,
    Actions,
    Pose,
    as_actions,
)
from p3o_teleop.variants import Variant

Driving = Literal["keys", "analog", "quarter", "poor", "shuffled", "random"]
"""As the recorder's scripted driver on keys or a stick; a quarter of a lap; a lap with long idling,
a spin and half of its length off the road; a lap whose actions are shuffled; random keys."""

_LONGEST, _RANDOM_FRAMES = 4000, 1400
_LAPS_A_SEED = 1000

Choose = Callable[[VariantCarRacing], tuple[Actions, DriverKind]]
"""The next action, and who chose it."""


def scripted_lap(
    variant: Variant, seed: int, lap: int, driving: Driving = "keys", frames: int = _LONGEST
) -> Episode:
    track_seed = DRIVING_SEEDS[(seed * _LAPS_A_SEED + lap) % len(DRIVING_SEEDS)]
    rng = np.random.default_rng(track_seed)
    frames = min(frames, _RANDOM_FRAMES) if driving == "random" else frames
    share = 0.25 if driving == "quarter" else 1
    episode = record(variant, track_seed, _driver(track_seed, driving, rng), frames, share)
    if driving != "shuffled":
        return episode
    arrays = episode.arrays() | {"actions": rng.permutation(episode.actions)}
    return make_episode(episode.info, episode.ending, **arrays)


def record(variant: Variant, seed: int, choose: Choose, frames: int, share: float = 1) -> Episode:
    """Drive for so many frames, or until more than that share of the lap is behind the car."""
    environment = VariantCarRacing(variant)
    observations, poses, steps = [environment.reset(seed=seed)[0]], [environment.pose], []
    progress = Progress(environment.course)
    for _ in range(frames):
        action, driver = choose(environment)
        observation, reward, terminated, _, _ = environment.step(action)
        observations.append(observation)
        poses.append(environment.pose)
        steps.append((action, reward, DRIVER_KINDS.index(driver)))
        progress.update(poses[-1])
        if terminated or progress.finished or progress.share > share:
            break
    actions, rewards, drivers = zip(*steps, strict=True)
    return make_episode(
        Setup(variant=variant, seed=seed, look_seed=seed, driver="scripted"),
        "lap" if progress.finished else "kept",
        observations=np.stack(observations),
        poses=np.array(poses, np.float32),
        actions=np.stack(actions),
        rewards=np.array(rewards),
        drivers=np.array(drivers, np.uint8),
    )


def _driver(track_seed: int, driving: Driving, rng: np.random.Generator) -> Choose:
    scripted, track = ScriptedDriver(track_seed, analog=driving == "analog"), make_track(track_seed)
    track = _half_off_the_road(track) if driving == "poor" else track
    keys = np.column_stack(
        [rng.integers(-1, 2, _RANDOM_FRAMES), rng.random((_RANDOM_FRAMES, 2)) < (0.5, 0.05)]
    ) * (1, GAS_KEY, BRAKE_KEY)

    def act(frame: int, pose: Pose) -> Actions:
        if driving == "random":
            return as_actions(keys[frame // 10])
        if driving == "poor" and frame < 300:
            return as_actions([0, 0, 0])
        if driving == "poor" and 500 <= frame < 540:
            return as_actions([1, 1, 0])
        return scripted.act(track, pose)

    return lambda environment: (act(environment.frame, environment.pose), "scripted")


def _half_off_the_road(track: Track) -> Track:
    """A line to follow that runs beside the road in every other quarter of the lap."""
    phase = np.linspace(0, 4 * np.pi, len(track.centres))
    aside = 2.5 * HALF_WIDTH * np.clip(-4 * np.sin(phase), 0, 1)
    right = track.tiles[[RIGHT_X, RIGHT_Y]].T
    return track._replace(centres=track.centres + aside[:, None] * right)
