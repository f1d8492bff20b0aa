"""Scores a policy on many tracks, on every core."""

import os
import sys
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import get_args

from p3o_teleop import seeds
from p3o_teleop.console import progress_bar
from p3o_teleop.cores import usable_cores
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.messages.children import Child, Ended
from p3o_teleop.variants import VariantLike, load_variant
from p3o_trainer.config import Engine
from p3o_trainer.loaded_policy import LoadedPolicy, load_policy
from p3o_trainer.plugins import is_plugin, load_plugin
from p3o_trainer.policy_files import AGENTS, PolicyLike, encode_policy
from p3o_trainer.scorer import Scored, Share
from p3o_trainer.scoring import Policy, score_tracks
from p3o_trainer.statistics import Scores, summarise
from p3o_trainer.threads import at_most_threads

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
    first_seed: int = seeds.TEST.start,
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
            child = children.enter_context(closing(Child(["p3o_trainer.scorer"], Scored, hear)))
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
