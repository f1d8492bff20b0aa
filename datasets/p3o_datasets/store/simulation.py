"""Simulates recorded episodes again, to check them or to draw them in another variant."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from p3o_datasets.store.episode import Episode, make_episode
from p3o_datasets.store.labels import spans
from p3o_datasets.store.schema import Setup, library_versions, this_platform
from p3o_teleop.envs.target import Target, TargetEnv, TargetLike, load_target, replay
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import FRAME_SHAPE, Actions, Pose
from p3o_teleop.utils.processes import spread, usable_cores

Made = TypeVar("Made")

REWARD_TOLERANCE = 1e-4
"""Other tools round rewards to float32."""
_LEAST_FRAMES_A_PROCESS = 1000
"""With fewer frames, starting a process takes longer than it saves."""
_MOST_FRAMES_TO_SEND = 30_000
"""A longer episode is read chunk by chunk in this process, because sending it would copy it all."""


def simulate(
    setup: Setup, actions: Actions, target: Target | None = None
) -> Iterator[tuple[TargetEnv, float]]:
    """Yield the environment and its last reward, at reset and after each action.

    It stops early if the episode ends. Nothing is drawn unless the caller calls `observe()`.
    It yields nothing if there is no seed, or if it would take a user's code that was not given.
    """
    if setup.seed is None or (target is None and setup.variant.environment):
        return
    env = load_target(target or setup.variant).make_env(timed=False)
    env.reset(setup.seed, setup.look_seed)
    yield env, 0.0
    for step in replay(env, actions):
        yield env, step.reward


def map_episodes(work: Callable[[Episode], Made], episodes: Sequence[Episode]) -> Iterator[Made]:
    """Apply `work` to each episode, in parallel if that is faster. It must be picklable."""
    worthwhile = sum(each.frames for each in episodes) // _LEAST_FRAMES_A_PROCESS
    width = min(usable_cores(), len(episodes), worthwhile)
    if width < 2 or any(each.frames > _MOST_FRAMES_TO_SEND for each in episodes):
        return (work(each.copy()) for each in episodes)
    return spread(work, episodes, width)


def _derived(episode: Episode, how: object) -> Setup:
    """Return the setup for an episode that is made from this one. Its id follows from `how`."""
    fields = {name: getattr(episode.info, name) for name in Setup.__struct_fields__}
    derived_id = hashlib.sha256(msgspec.json.encode([episode.id, how])).hexdigest()[:32]
    fields.update(driver=episode.driver, driver_name=episode.driver_name)
    return replace(Setup(**fields), id=derived_id, origin=episode.id)


def _require_redrawable(episode: Episode) -> None:
    if episode.seed is None or episode.stride != 1:
        raise BadInputError(
            f"episode {episode.short_id} lacks its track seed or some of its frames, "
            "so it cannot be redrawn; leave out --variant"
        )


def redraw(episode: Episode, variant: TargetLike) -> Episode:
    """Simulate the episode again on Gymnasium's engine, and draw it in another variant."""
    _require_redrawable(episode)
    target = load_target(variant)
    observations = np.empty((episode.frames + 1, *FRAME_SHAPE), np.uint8)
    poses = np.empty((episode.frames + 1, len(Pose._fields)), np.float32)
    rewards = np.full(episode.frames + 1, np.nan)
    for frame, (env, reward) in enumerate(simulate(episode.info, episode.actions, target)):
        observations[frame], poses[frame], rewards[frame] = env.observe(), env.pose or 0, reward
    recorded = rewards[1:] if episode.rewards is None else episode.rewards
    if not np.allclose(rewards[1:], recorded, rtol=0, atol=REWARD_TOLERANCE):
        raise P3OError(
            f"episode {episode.short_id} drives differently in {target.variant.name} here than "
            "where it was recorded; redraw it there, in a variant with the same physics and tracks"
        )
    setup = replace(
        _derived(episode, target.variant),
        variant=target.variant,
        conversion=env.conversion,
        platform=this_platform(),
        versions=library_versions(),
    )
    arrays = {
        name: episode.array(name) for name in episode.info.layouts() if name != "observations"
    }
    arrays.update(observations=observations, poses=poses, rewards=rewards[1:])
    arrays["drivers"] = episode.driver_codes()
    redrawn = make_episode(setup, episode.ending, **arrays)
    return Episode(redrawn.info, episode.labels, redrawn.read)


def redraw_all(episodes: Sequence[Episode], variant: TargetLike) -> Iterator[Episode]:
    for each in episodes:
        _require_redrawable(each)
    return map_episodes(partial(redraw, variant=variant), episodes)


def usable_parts(episode: Episode, only: Iterable[str]) -> Iterator[Episode]:
    """Yield each run of frames that training would use as an episode."""
    for start, stop in spans(episode.usable(only)):
        if (start, stop) == (0, episode.frames):
            yield episode
            continue
        whole = episode.arrays() | {"drivers": episode.driver_codes()}
        arrays = {
            name: array[start : stop + (name in ("observations", "poses"))]
            for name, array in whole.items()
        }
        # The seed leads to the episode's first frame, and to no later one.
        setup = replace(_derived(episode, (start, stop)), seed=None if start else episode.seed)
        yield make_episode(setup, episode.ending if stop == episode.frames else "kept", **arrays)
