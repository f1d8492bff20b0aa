"""Scripted demonstrations for experiments, good and bad, driven on Gymnasium's engine."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from p3o_datasets import DriverKind, Episode, Labels, Setup, make_episode
from p3o_datasets.store.schema import DRIVER_KINDS
from p3o_teleop.envs.laps import Progress
from p3o_teleop.envs.scripted import (
    BRAKE_KEY,
    GAS_KEY,
    TAKEOVER_FRAME_LIMIT,
    ScriptedDriver,
    ScriptedSupervisor,
)
from p3o_teleop.envs.target import TargetEnv, TargetLike, load_target, play
from p3o_teleop.errors import BadInputError
from p3o_teleop.sim.track import RIGHT_X, RIGHT_Y, Track
from p3o_teleop.spec import DRIVING_SEEDS, HALF_WIDTH, Actions, as_actions
from p3o_trainer.evaluation.policy import LoadedPolicy

Driving = Literal["keys", "analog", "quarter", "short", "poor", "shifted", "shuffled", "random"]
"""The kind of scripted episode. docs/experiments.md describes each."""

Correcting = Literal["takeovers", "laps"]
"""What a supervised episode adds: its takeovers or, as a control, as many frames of a plain lap."""

_UNDER_WAY = 150
"""By this frame the scripted driver has left the start line, and the camera has zoomed in."""
_MAX_FRAMES, _RANDOM_FRAMES, _SHORT_FRAMES, _SHIFT_FRAMES = 4000, 1400, 1000, 500
_LAPS_PER_SEED = 1000

Choose = Callable[[TargetEnv], tuple[Actions, DriverKind] | None]
"""Returns the next action and who chose it, or None to end the episode."""


def scripted_lap(
    variant: TargetLike, seed: int, lap: int, driving: Driving = "keys", frames: int = _MAX_FRAMES
) -> Episode:
    track_seed = _track_seed(seed, lap)
    rng = np.random.default_rng(track_seed)
    frames = min(frames, {"random": _RANDOM_FRAMES, "short": _SHORT_FRAMES}.get(driving, frames))
    share = 0.25 if driving == "quarter" else 1
    episode = record(variant, track_seed, _driver(track_seed, driving, rng), frames, share)
    if driving == "shifted":
        actions = np.roll(episode.actions, _SHIFT_FRAMES, axis=0)
    elif driving == "shuffled":
        actions = rng.permutation(episode.actions)
    else:
        return episode
    return make_episode(episode.info, episode.ending, **episode.arrays() | {"actions": actions})


def supervised_lap(
    variant: TargetLike,
    policy: LoadedPolicy,
    seed: int,
    lap: int,
    correcting: Correcting,
    frame_limit: int = TAKEOVER_FRAME_LIMIT,
) -> Episode | None:
    """Have the policy drive under the scripted supervisor. Return None if it never took over."""
    supervisor = ScriptedSupervisor(_track_seed(seed, lap), frame_limit=frame_limit)

    def choose(env: TargetEnv) -> tuple[Actions, DriverKind] | None:
        assert env.track and env.pose
        if supervisor.has_had_enough:
            return None
        own = policy(env.observe())
        if (action := supervisor.act(env.track, env.pose)) is None:
            return own, "agent"
        policy.override(action)
        return action, "scripted"

    policy.reset()
    episode = record(variant, _track_seed(seed, lap), choose, _MAX_FRAMES)
    if not (frames := int(episode.usable().sum())):
        return None
    if correcting == "laps":
        episode = scripted_lap(variant, seed, lap, frames=_UNDER_WAY + frames)
        episode.labels = Labels(trim=(_UNDER_WAY, episode.frames))
    return episode


def _track_seed(seed: int, lap: int) -> int:
    return DRIVING_SEEDS[(seed * _LAPS_PER_SEED + lap) % len(DRIVING_SEEDS)]


def record(
    variant: TargetLike, seed: int, choose: Choose, frames: int, share: float = 1
) -> Episode:
    """Drive for so many frames, or until more than that share of the lap is behind the car."""
    target = load_target(variant)
    env = target.make_env(timed=False)
    env.reset(seed)
    if env.track is None:
        raise BadInputError(
            f"{target.variant.name} is not built on CarRacing, so the scripted driver has no track "
            'to follow; record episodes with p3o drive, and give them as "store"'
        )
    observations, poses, steps, drivers = [env.observe()], [env.pose], [], []
    progress = Progress(env.track)

    def drive(_: object) -> Actions | None:
        if (chosen := choose(env)) is None:
            return None
        action, driver = chosen
        drivers.append(DRIVER_KINDS.index(driver))
        return action

    for step in play(env, drive, frames):
        observations.append(env.observe())
        assert env.pose
        poses.append(env.pose)
        steps.append(step)
        progress.update(env.pose)
        if progress.finished or progress.share > share:
            break
    setup = Setup(
        variant=target.variant,
        seed=seed,
        look_seed=seed,
        driver=DRIVER_KINDS[drivers[0]],
        conversion=env.conversion,
    )
    return make_episode(
        setup,
        "lap" if progress.finished or (step.terminated and not step.left_field) else "kept",
        observations=np.stack(observations),
        actions=np.stack([step.action for step in steps]),
        rewards=np.array([step.reward for step in steps]),
        drivers=np.array(drivers, np.uint8),
        poses=np.array(poses, np.float32),
    )


def _driver(track_seed: int, driving: Driving, rng: np.random.Generator) -> Choose:
    scripted = ScriptedDriver(track_seed, analog=driving == "analog")
    keys = np.column_stack(
        [rng.integers(-1, 2, _RANDOM_FRAMES), rng.random((_RANDOM_FRAMES, 2)) < (0.5, 0.05)]
    ) * (1, GAS_KEY, BRAKE_KEY)

    def act(env: TargetEnv) -> Actions:
        frame, track, pose = env.frame, env.track, env.pose
        assert track and pose
        if driving == "random":
            return as_actions(keys[frame // 10])
        if driving == "poor" and frame < 300:
            return as_actions([0, 0, 0])
        if driving == "poor" and 500 <= frame < 540:
            return as_actions([1, 1, 0])
        return scripted.act(_half_off_the_road(track) if driving == "poor" else track, pose)

    return lambda env: (act(env), "scripted")


def _half_off_the_road(track: Track) -> Track:
    """A line to follow that runs beside the road in every other quarter of the lap."""
    phase = np.linspace(0, 4 * np.pi, len(track.centres))
    aside = 2.5 * HALF_WIDTH * np.clip(-4 * np.sin(phase), 0, 1)
    right = track.tiles[[RIGHT_X, RIGHT_Y]].T
    return track._replace(centres=track.centres + aside[:, None] * right)
