"""Scores a policy on standard episodes, using every core."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import Protocol, get_args, runtime_checkable

from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import (
    EPISODE_FRAMES,
    TEST_SEEDS,
    Actions,
    Pixels,
)
from p3o_teleop.utils.console import progress_bar
from p3o_teleop.utils.plugins import is_plugin, load_plugin
from p3o_teleop.utils.processes import Child, Ended, usable_cores
from p3o_teleop.variants import Variant, VariantLike, load_variant
from p3o_trainer.config import Engine
from p3o_trainer.envs.vector import drive_tracks
from p3o_trainer.evaluation.policy import LoadedPolicy, load_policy
from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.evaluation.worker import Scored, Share
from p3o_trainer.policy_files import AGENTS, PolicyLike, encode_policy
from p3o_trainer.threads import at_most_threads

_FAST_BATCH = 32


@runtime_checkable
class Policy(Protocol):
    def __call__(self, frame: Pixels, /) -> Actions: ...

    def reset(self) -> None: ...


def score_tracks(
    policy: Policy, variant: Variant, engine: Engine, tracks: Sequence[int]
) -> Iterator[tuple[int, float]]:
    """Each track's seed and score."""
    if isinstance(policy, LoadedPolicy) and engine == "fast":
        for first in range(0, len(tracks), _FAST_BATCH):
            batch = tracks[first : first + _FAST_BATCH]
            yield from zip(batch, drive_tracks(policy.agent, variant, batch)[0], strict=True)
        return
    from p3o_teleop.envs.box2d import VariantCarRacing
    from p3o_teleop.envs.fast import FastCarRacing

    environment = (VariantCarRacing if engine == "gymnasium" else FastCarRacing)(variant)
    for seed in tracks:
        frame, _ = environment.reset(seed=seed)
        policy.reset()
        score = 0.0
        for _ in range(EPISODE_FRAMES):
            reward, terminated = environment.advance(policy(frame))
            score += reward
            if terminated:
                break
            if not isinstance(policy, LoadedPolicy) or policy.decides:
                frame = environment.observe()
        yield seed, score


TRACK_LIMIT = 100_000
_LEAST_TRACKS_A_PROCESS = 8
"""Fewer would not repay its start."""
_BATCHED_SPEED = 16
"""How many times as fast the fast engine scores a policy of ours."""


def evaluate(
    policy: Policy | PolicyLike,
    variant: VariantLike | None = None,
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
    variant, chosen = load_variant(variant), range(first_seed, first_seed + tracks)

    weights, code = None, None
    if is_plugin(policy):
        code = str(policy)
    elif isinstance(loaded, LoadedPolicy) and (source or loaded.agent.kind in AGENTS):
        # A copy, since a run that is still training may replace its best policy meanwhile.
        weights, code = encode_policy(loaded.agent, variant), source
    is_batched = isinstance(loaded, LoadedPolicy) and engine == "fast"
    repaying = tracks // (_LEAST_TRACKS_A_PROCESS * (_BATCHED_SPEED if is_batched else 1))
    processes = max(min(cores or usable_cores(), repaying), 1) if weights or code else 1

    scores: dict[int, float] = {}
    news: SimpleQueue[Scored | Ended] = SimpleQueue()
    with at_most_threads(1), progress_bar(show=show_progress) as bar, ExitStack() as children:
        task = bar.add_task(f"driving in {variant.name}", total=tracks)

        def hear(message: Scored | Ended) -> None:
            if isinstance(message, Scored):
                scores[message.track] = message.score
                bar.advance(task)
            news.put(message)

        for number in range(1, processes):
            child = children.enter_context(
                closing(Child(["p3o_trainer.evaluation.worker"], Scored, hear))
            )
            theirs = list(chosen[number::processes])
            child.send(Share(weights, code, list(map(str, sys.path)), variant, engine, theirs))
        for track, score in score_tracks(loaded, variant, engine, chosen[::processes]):
            hear(Scored(track, score))
        while len(scores) < tracks:
            if isinstance(ended := news.get(), Ended):
                raise P3OError(f"a process that was scoring tracks {ended}; any error is above")
    return summarise(scores[seed] for seed in chosen)


def _load(policy: Policy | PolicyLike, source: str | None) -> Policy:
    if not isinstance(policy, str | os.PathLike):
        return policy
    if is_plugin(policy):
        return load_plugin(os.fspath(policy), Policy)  # type: ignore[type-abstract]
    return load_policy(policy, source)
