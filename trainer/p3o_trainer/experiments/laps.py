"""Scripted demonstrations for experiments, good and bad, driven on Gymnasium's engine."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from p3o_datasets import Episode, Setup, make_episode
from p3o_teleop import seeds
from p3o_teleop.actions import Actions, as_actions
from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.laps import Progress
from p3o_teleop.scripted import BRAKE_KEY, GAS_KEY, ScriptedDriver
from p3o_teleop.sim.track import HALF_WIDTH, RIGHT_X, RIGHT_Y, Track
from p3o_teleop.variants import Variant

Driving = Literal["keys", "analog", "quarter", "poor", "shuffled", "random"]
"""As the recorder's scripted driver on keys or a stick; a quarter of a lap; a lap with long idling,
a spin and half of its length off the road; a lap whose actions are shuffled; random keys."""

_FRAME_LIMIT, _RANDOM_FRAMES = 4000, 1400
_LAPS_A_SEED = 1000


def scripted_lap(variant: Variant, seed: int, lap: int, driving: Driving = "keys") -> Episode:
    track_seed = seeds.DRIVING[(seed * _LAPS_A_SEED + lap) % len(seeds.DRIVING)]
    environment, rng = VariantCarRacing(variant), np.random.default_rng(track_seed)
    observations = [environment.reset(seed=track_seed)[0]]
    act, progress = _driver(environment, driving, rng), Progress(environment.course)
    actions, rewards = [], []
    for _ in range(_RANDOM_FRAMES if driving == "random" else _FRAME_LIMIT):
        actions.append(act())
        observation, reward, terminated, _, _ = environment.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
        progress.update(environment.pose)
        if terminated or progress.finished or (driving == "quarter" and progress.share > 0.25):
            break
    return make_episode(
        Setup(variant=variant, seed=track_seed, look_seed=track_seed, driver="scripted"),
        "lap" if progress.finished else "kept",
        observations=np.stack(observations),
        actions=rng.permutation(actions) if driving == "shuffled" else np.stack(actions),
        rewards=np.array(rewards),
    )


def _driver(
    environment: VariantCarRacing, driving: Driving, rng: np.random.Generator
) -> Callable[[], Actions]:
    scripted = ScriptedDriver(environment.look_seed, analog=driving == "analog")
    track = _half_off_the_road(environment.course) if driving == "poor" else environment.course
    keys = np.column_stack(
        [rng.integers(-1, 2, _RANDOM_FRAMES), rng.random((_RANDOM_FRAMES, 2)) < (0.5, 0.05)]
    ) * (1, GAS_KEY, BRAKE_KEY)

    def act() -> Actions:
        frame = environment.frame
        if driving == "random":
            return as_actions(keys[frame // 10])
        if driving == "poor" and frame < 300:
            return as_actions([0, 0, 0])
        if driving == "poor" and 500 <= frame < 540:
            return as_actions([1, 1, 0])
        return scripted.act(track, environment.pose)

    return act


def _half_off_the_road(track: Track) -> Track:
    """A line to follow that runs beside the road in every other quarter of the lap."""
    phase = np.linspace(0, 4 * np.pi, len(track.centres))
    aside = 2.5 * HALF_WIDTH * np.clip(-4 * np.sin(phase), 0, 1)
    right = track.tiles[[RIGHT_X, RIGHT_Y]].T
    return track._replace(centres=track.centres + aside[:, None] * right)
