"""Scores a policy on standard episodes, using every core."""

import os
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from itertools import chain
from operator import add
from typing import Protocol, get_args, runtime_checkable

from msgspec.structs import asdict

from p3o_teleop.envs.laps import FINISHED_SHARE, GIVE_UP_FRAMES
from p3o_teleop.envs.target import Engine, Step, Target, TargetEnv, TargetLike, load_target, play
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import (
    DRIVING_SEEDS,
    SELECTION_SEEDS,
    TEST_SEEDS,
    TRAINING_SEEDS,
    Actions,
    Pixels,
)
from p3o_teleop.utils.console import progress_bar
from p3o_teleop.utils.plugins import is_plugin, load_plugin
from p3o_teleop.utils.processes import spread, usable_cores
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.envs.vector import score_batch
from p3o_trainer.evaluation.policy import LoadedPolicy, load_policy
from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.nets.foreign import ForeignPolicy
from p3o_trainer.policy_files import AGENTS, PolicyLike, encode_policy, wrap_foreign
from p3o_trainer.threads import at_most_threads, use_threads

TRACK_LIMIT = 100_000
_FAST_BATCH = 32
_TRACKS_PER_PROCESS = 8
"""With fewer tracks than this, starting a process costs more than it saves."""
_BATCHED_SPEEDUP = 16
_SEED_RANGES = {
    "test": TEST_SEEDS,
    "selection": SELECTION_SEEDS,
    "training": TRAINING_SEEDS,
    "driving": DRIVING_SEEDS,
}

_Result = tuple[float, bool | None]
"""An episode's score, and whether its lap was finished."""
_Recipe = tuple[str | bytes, str | None, str | None]


@runtime_checkable
class Policy(Protocol):
    def __call__(self, frame: Pixels, /) -> Actions: ...

    def reset(self) -> None: ...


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
    cores: int | None = None,
    show_progress: bool = True,
) -> Evaluation:
    """Score a run, a policy file, "source", FILE.py:NAME, or a callable like `load_policy`'s.

    The variant defaults to the one that the policy learned. `source` and `method` are as for
    `load_policy`.
    """
    if not 1 <= tracks <= TRACK_LIMIT or not 0 <= first_seed < 2**62:
        raise BadInputError(f"give 1 to {TRACK_LIMIT:,} tracks, and a first seed from 0 to 2⁶²")
    if engine not in get_args(Engine):
        raise BadInputError(f'"{engine}" is not an engine; choose gymnasium or fast')
    loaded = _load(policy, source, method)
    target, seeds = _target_for(loaded, variant), range(first_seed, first_seed + tracks)

    if target.variant.environment:
        _env_of(target, engine)  # Refuse a missing --variant before any worker starts.
    batched = isinstance(loaded, LoadedPolicy) and engine == "fast"
    size = _FAST_BATCH if batched else 1
    batches = [seeds[first : first + size] for first in range(0, tracks, size)]
    worthwhile = tracks // (_TRACKS_PER_PROCESS * (_BATCHED_SPEEDUP if batched else 1))
    processes = min(
        cores or usable_cores(), tracks // 2 if target.variant.environment else worthwhile
    )
    if processes > 1 and (recipe := _recipe(policy, loaded)):
        results = spread(partial(_score_in_worker, recipe, target, engine), batches, processes)
    else:
        results = (_score(loaded, target, engine, batch) for batch in batches)
    with at_most_threads(1), progress_bar(show=show_progress) as bar:
        label = f"driving in {target.variant.name}"
        try:
            episodes = list(bar.track(chain.from_iterable(results), tracks, description=label))
        finally:
            _env_of.cache_clear()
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
        loaded.source or loaded.method or type(loaded.agent) in AGENTS.values()
    ):
        # Send the weights, since a run that is still training may replace its best policy.
        return encode_policy(loaded.agent, loaded.variant), loaded.source, loaded.method
    return None


def _score(policy: Policy, target: Target, engine: Engine, seeds: Sequence[int]) -> list[_Result]:
    if isinstance(policy, LoadedPolicy) and engine == "fast":
        scores, finished, _ = score_batch(policy.agent, target, seeds, to_finish=True)
        return list(zip(scores.tolist(), finished.tolist(), strict=True))

    def drive(env: TargetEnv) -> Actions:
        if isinstance(policy, LoadedPolicy) and not policy.decides:
            return policy.hold()  # The frame is not needed, so it is not drawn.
        return policy(env.observe())

    env, results = _env_of(target, engine), []
    for seed in seeds:
        env.reset(seed)
        policy.reset()
        steps = list(play(env, drive))
        # `sum` rounds differently from the running total that a user's own loop keeps.
        score = reduce(add, (step.reward for step in steps))
        results.append((score, _finishes(env, drive, steps)))
    return results


def _finishes(
    env: TargetEnv, drive: Callable[[TargetEnv], Actions], steps: list[Step]
) -> bool | None:
    """Drive on after the standard episode, for as long as the car keeps finding new tiles."""
    if (visited := env.visited) is None:
        return None
    share, step = visited.mean(), steps[-1]
    last_gain = max((frame for frame, each in enumerate(steps) if each.reward > 0), default=0)
    while share < FINISHED_SHARE:
        if step.terminated or env.frame - last_gain > GIVE_UP_FRAMES:
            return False
        if step.truncated:
            return None  # The environment has a time limit of its own.
        step = env.advance(drive(env))
        if step.reward > 0 and (visited := env.visited) is not None and visited.mean() > share:
            share, last_gain = visited.mean(), env.frame
    return True


@cache
def _env_of(target: Target, engine: Engine) -> TargetEnv:
    """Keep one environment for all tracks, since a user's own takes seconds to start."""
    return target.make_env(engine)


_load_once = cache(_load)


def _score_in_worker(
    recipe: _Recipe, target: Target, engine: Engine, seeds: Sequence[int]
) -> list[_Result]:
    use_threads(1)
    return _score(_load_once(*recipe), target, engine, seeds)
