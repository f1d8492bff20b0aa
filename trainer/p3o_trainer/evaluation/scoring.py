"""Scores a policy on standard episodes, using every core."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import get_args

from msgspec.structs import asdict

from p3o_teleop.envs.target import (
    Engine,
    ExternalTarget,
    Target,
    TargetEnv,
    TargetLike,
    load_target,
)
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import DRIVING_SEEDS, SELECTION_SEEDS, TEST_SEEDS, TRAINING_SEEDS
from p3o_teleop.utils.console import progress_bar
from p3o_teleop.utils.files import PathLike
from p3o_teleop.utils.plugins import is_plugin, load_plugin
from p3o_teleop.utils.processes import spread, usable_cores
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.envs.vector import score_batch
from p3o_trainer.evaluation.episodes import Policy, Result, drive_alone, drive_together
from p3o_trainer.evaluation.policy import LoadedPolicy, load_policy
from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.evaluation.video import Shot, open_video
from p3o_trainer.nets.agent import Agent
from p3o_trainer.nets.foreign import ForeignPolicy
from p3o_trainer.nets.sb3 import SB3Policy
from p3o_trainer.policy_files import AGENTS, PolicyLike, encode_policy, wrap_foreign
from p3o_trainer.threads import at_most_threads, use_threads

TRACK_LIMIT = 100_000
_BATCH_SIZES = {"gymnasium": 10, "fast": 32}
"""They do not depend on the number of cores, so neither do the scores."""
_TRACKS_PER_PROCESS = 8
"""With fewer tracks than this, starting a process costs more than it saves."""
_FAST_SPEEDUP = 16
_SEED_RANGES = {
    "test": TEST_SEEDS,
    "selection": SELECTION_SEEDS,
    "training": TRAINING_SEEDS,
    "driving": DRIVING_SEEDS,
}

_Recipe = tuple[str | bytes, str | None, str | None]


class Evaluation(Scores, frozen=True):
    unseen: bool
    """Whether every track is a test track, on which nothing is trained or selected."""
    seed_ranges: tuple[str, ...]
    """Which of "test", "selection", "training" and "driving" the tracks' seeds fall in."""
    laps_finished: float | None
    """The share of laps finished with no time limit, or None if the environment cannot tell."""


def evaluate(
    policy: Policy | ForeignPolicy | PolicyLike,
    variant: TargetLike | None = None,
    tracks: int = 100,
    *,
    first_seed: int = TEST_SEEDS.start,
    engine: Engine = "gymnasium",
    source: str | None = None,
    method: str | None = None,
    video: PathLike | None = None,
    cores: int | None = None,
    show_progress: bool = True,
) -> Evaluation:
    """Score a run, a policy file, "source", FILE.py:NAME, or a callable like `load_policy`'s.

    The variant defaults to the one that the policy learned. `source` and `method` are as for
    `load_policy`. `video` is a new MP4 file, GIF file or folder in which to film the episodes.
    """
    if not 1 <= tracks <= TRACK_LIMIT or not 0 <= first_seed < 2**62:
        raise BadInputError(f"give 1 to {TRACK_LIMIT:,} tracks, and a first seed from 0 to 2⁶²")
    if engine not in get_args(Engine):
        raise BadInputError(f'"{engine}" is not an engine; choose gymnasium or fast')
    loaded = _load(policy, source, method)
    target, seeds = _target_for(loaded, variant), range(first_seed, first_seed + tracks)

    cores = cores or usable_cores()
    size = _BATCH_SIZES[engine] if _is_batched(loaded, engine) else 1
    if isinstance(target, ExternalTarget):
        target.require_runnable(engine)  # Refuse before any worker starts.
        size = min(size, -(-tracks // cores))  # It may be slow, so every core gets a share.
    batches = [seeds[first : first + size] for first in range(0, tracks, size)]
    speedup = _FAST_SPEEDUP if size > 1 and engine == "fast" else 1
    worthwhile = min(tracks // (_TRACKS_PER_PROCESS * speedup), len(batches))
    processes = min(cores, tracks // 2 if target.variant.environment else worthwhile)
    results: Iterable[list[Result]]
    if video is not None:
        results = _film(loaded, target, engine, seeds, video)
    elif processes > 1 and (recipe := _recipe(policy, loaded)):
        results = spread(partial(_score_in_worker, recipe, target, engine), batches, processes)
    else:
        results = (_score(loaded, target, engine, batch) for batch in batches)
    with at_most_threads(1), progress_bar(show=show_progress) as bar:
        label = f"driving in {target.variant.name}"
        try:
            episodes = list(bar.track(chain.from_iterable(results), tracks, description=label))
        finally:
            _envs_of.cache_clear()
    scores = summarise(score for score, _ in episodes)
    finished = [each for _, each in episodes if each is not None]
    ranges = tuple(
        name
        for name, each in _SEED_RANGES.items()
        if each.start < seeds.stop and seeds.start < each.stop
    )
    return Evaluation(
        **asdict(scores),
        unseen=seeds[-1] in TEST_SEEDS,
        seed_ranges=ranges,
        laps_finished=sum(finished) / tracks if len(finished) == tracks else None,
    )


def target_of(
    policy: PolicyLike, variant: TargetLike | None, source: str | None, method: str | None
) -> Target:
    """Load a policy, and return the target in which `evaluate` would score it."""
    return _target_for(_load(policy, source, method), variant)


def _load(policy: object, source: str | None, method: str | None) -> Policy:
    if isinstance(policy, str | bytes | os.PathLike) and not _names_code(policy):
        return load_policy(policy, source, method)
    if source is not None or method is not None:
        raise BadInputError("--source and --method are only for a run or a policy file")
    named = _names_code(policy)
    made = load_plugin(str(policy), object) if named else policy
    if isinstance(made, ForeignPolicy):
        return LoadedPolicy(wrap_foreign(made))
    if not isinstance(made, Policy):
        raise BadInputError(
            f"{f'{policy}()' if named else 'the policy'} is a {type(made).__name__}; "
            "give a ForeignPolicy, or a callable with a reset method"
        )
    return made


def _names_code(policy: object) -> bool:
    return isinstance(policy, str | os.PathLike) and is_plugin(policy)


def _target_for(policy: Policy, variant: TargetLike | None) -> Target:
    learned = policy.variant if isinstance(policy, LoadedPolicy) else None
    if learned and (variant is None or (variant == learned.name and variant not in BUILT_IN)):
        return load_target(learned)
    if variant is None:
        raise BadInputError("say which variant to drive in, with --variant")
    return load_target(variant)


def _recipe(named: object, loaded: Policy) -> _Recipe | None:
    """Return the arguments with which a worker can `_load` the policy, if it can."""
    if _names_code(named):
        return str(named), None, None
    if type(loaded) is LoadedPolicy and (
        loaded.source
        or loaded.method
        or type(loaded.agent) in AGENTS.values()
        or type(loaded.agent.action_set) is SB3Policy
    ):
        # Send the weights, since a run that is still training may replace its best policy.
        return encode_policy(loaded.agent, loaded.variant), loaded.source, loaded.method
    return None


def _is_batched(policy: Policy, engine: Engine) -> bool:
    if not isinstance(policy, LoadedPolicy):
        return False
    return engine == "fast" or (
        type(policy) is LoadedPolicy and type(policy.agent).act is Agent.act
    )


def _score(policy: Policy, target: Target, engine: Engine, seeds: Sequence[int]) -> list[Result]:
    if isinstance(policy, LoadedPolicy) and engine == "fast":
        scores, finished, _ = score_batch(policy.agent, target, seeds, to_finish=True)
        return list(map(Result, scores.tolist(), finished.tolist()))
    envs = _envs_of(target, engine)[: len(seeds)]
    if isinstance(policy, LoadedPolicy) and len(seeds) > 1:
        return drive_together(policy, envs, seeds)
    return [drive_alone(policy, env, seed) for env, seed in zip(envs, seeds, strict=True)]


def _film(
    policy: Policy, target: Target, engine: Engine, seeds: Sequence[int], video: PathLike
) -> Iterator[list[Result]]:
    with open_video(video, len(seeds)) as add_episode:
        env = target.make_env(engine)
        for seed in seeds:
            shots: list[Shot] = []
            yield [drive_alone(policy, env, seed, shots)]
            add_episode(seed, shots)


@cache
def _envs_of(target: Target, engine: Engine) -> list[TargetEnv]:
    """Keep the environments for all batches, since a user's own takes seconds to start."""
    return target.make_envs(_BATCH_SIZES["gymnasium"], engine)


_load_once = cache(_load)


def _score_in_worker(
    recipe: _Recipe, target: Target, engine: Engine, seeds: Sequence[int]
) -> list[Result]:
    use_threads(1)
    return _score(_load_once(*recipe), target, engine, seeds)
