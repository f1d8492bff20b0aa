"""Scores a policy on standard episodes, using every core."""

import os
from collections.abc import Sequence
from functools import cache, partial, reduce
from itertools import chain
from operator import add
from typing import Protocol, get_args, runtime_checkable

from p3o_teleop.envs.target import Engine, Target, TargetEnv, TargetLike, load_target, play
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import TEST_SEEDS, Actions, Pixels
from p3o_teleop.utils.console import progress_bar
from p3o_teleop.utils.plugins import is_plugin, load_plugin
from p3o_teleop.utils.processes import spread, usable_cores
from p3o_trainer.envs.vector import score_batch
from p3o_trainer.evaluation.policy import LoadedPolicy, load_policy
from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.policy_files import AGENTS, PolicyLike, decode_policy, encode_policy
from p3o_trainer.threads import at_most_threads, use_threads

TRACK_LIMIT = 100_000
_FAST_BATCH = 32
_TRACKS_PER_PROCESS = 8
"""With fewer tracks than this, starting a process costs more than it saves."""
_BATCHED_SPEEDUP = 16


@runtime_checkable
class Policy(Protocol):
    def __call__(self, frame: Pixels, /) -> Actions: ...

    def reset(self) -> None: ...


def evaluate(
    policy: Policy | PolicyLike,
    variant: TargetLike | None = None,
    tracks: int = 100,
    *,
    first_seed: int = TEST_SEEDS.start,
    engine: Engine = "gymnasium",
    source: str | None = None,
    cores: int | None = None,
    show_progress: bool = True,
) -> Scores:
    """Score a run, a policy file, "source", FILE.py:NAME, or a callable like `load_policy`'s.

    The variant defaults to the one that the policy learned. `source` is as for `load_policy`.
    """
    if not 1 <= tracks <= TRACK_LIMIT or not 0 <= first_seed < 2**62:
        raise BadInputError(f"give 1 to {TRACK_LIMIT:,} tracks, and a first seed from 0 to 2⁶²")
    if engine not in get_args(Engine):
        raise BadInputError(f'"{engine}" is not an engine; choose gymnasium or fast')
    loaded = _load(policy, source)
    if variant is None:
        if not isinstance(loaded, LoadedPolicy):
            raise BadInputError("say which variant to drive in, with --variant")
        variant = loaded.variant
    target, seeds = load_target(variant), range(first_seed, first_seed + tracks)

    portable: str | bytes | None = None
    if is_plugin(policy):
        portable = str(policy)
    elif isinstance(loaded, LoadedPolicy) and (source or loaded.agent.kind in AGENTS):
        # Send the weights, since a run that is still training may replace its best policy.
        portable = encode_policy(loaded.agent, loaded.variant)
    batched = isinstance(loaded, LoadedPolicy) and engine == "fast"
    size = _FAST_BATCH if batched else 1
    batches = [seeds[first : first + size] for first in range(0, tracks, size)]
    worthwhile = tracks // (_TRACKS_PER_PROCESS * (_BATCHED_SPEEDUP if batched else 1))
    processes = min(cores or usable_cores(), worthwhile)
    if portable and processes > 1:
        work = partial(_score_in_worker, portable, source, target, engine)
        results = spread(work, batches, processes)
    else:
        results = (_score(loaded, target, engine, batch) for batch in batches)
    with at_most_threads(1), progress_bar(show=show_progress) as bar:
        label = f"driving in {target.variant.name}"
        return summarise(bar.track(chain.from_iterable(results), tracks, description=label))


def _load(policy: Policy | PolicyLike | bytes, source: str | None) -> Policy:
    if isinstance(policy, bytes):
        return LoadedPolicy(decode_policy(policy, source=source))
    if not isinstance(policy, str | os.PathLike):
        return policy
    if is_plugin(policy):
        return load_plugin(os.fspath(policy), Policy)  # type: ignore[type-abstract]
    return load_policy(policy, source)


def _score(policy: Policy, target: Target, engine: Engine, seeds: Sequence[int]) -> list[float]:
    if isinstance(policy, LoadedPolicy) and engine == "fast":
        return list(score_batch(policy.agent, target, seeds))

    def drive(env: TargetEnv) -> Actions:
        if isinstance(policy, LoadedPolicy) and not policy.decides:
            return policy.hold()  # The frame is not needed, so it is not drawn.
        return policy(env.observe())

    env, scores = target.make_env(engine), []
    for seed in seeds:
        env.reset(seed)
        policy.reset()
        # `sum` rounds differently from the running total that a user's own loop keeps.
        scores.append(reduce(add, (step.reward for step in play(env, drive))))
    return scores


_load_once = cache(_load)


def _score_in_worker(
    policy: str | bytes, source: str | None, target: Target, engine: Engine, seeds: Sequence[int]
) -> list[float]:
    use_threads(1)
    return _score(_load_once(policy, source), target, engine, seeds)
