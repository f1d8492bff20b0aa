"""Scores a policy: standard episodes, unshaped reward, one for each track."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import msgspec
from msgspec import Struct

from p3o_teleop import seeds
from p3o_teleop.actions import Actions
from p3o_teleop.console import progress_bar
from p3o_teleop.cores import usable_cores
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.observation import EPISODE_FRAMES, Pixels
from p3o_teleop.variants import Variant, VariantLike, load_variant
from p3o_trainer.arena import drive_tracks
from p3o_trainer.driver import Driver, load_policy
from p3o_trainer.plugins import is_plugin, load_plugin
from p3o_trainer.policy_files import AGENTS, PolicyLike, encode_policy
from p3o_trainer.statistics import Scores, summarise
from p3o_trainer.threads import at_most_threads, use_threads

Engine = Literal["gymnasium", "fast"]
TRACK_LIMIT = 100_000
_FAST_BATCH = 128
_LEAST_TRACKS_A_PROCESS = 8
"""Fewer would not repay its start."""


@runtime_checkable
class Policy(Protocol):
    def __call__(self, frame: Pixels, /) -> Actions: ...

    def reset(self) -> None: ...


class Share(Struct):
    """The tracks that another process drives."""

    policy: str
    source: str | None
    variant: Variant
    engine: Engine
    tracks: list[int]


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
    if not 1 <= tracks <= TRACK_LIMIT or first_seed < 0:
        raise BadInputError(f"give 1 to {TRACK_LIMIT:,} tracks, and a first seed of 0 or more")
    if engine not in ("gymnasium", "fast"):
        raise BadInputError(f'"{engine}" is not an engine; choose gymnasium or fast')
    loaded = _load(os.fspath(policy), source) if isinstance(policy, str | os.PathLike) else policy
    if variant is None:
        if not isinstance(loaded, Driver):
            raise BadInputError("say which variant to drive in, with --variant")
        variant = loaded.variant
    look, chosen = load_variant(variant), range(first_seed, first_seed + tracks)
    processes = max(min(cores or usable_cores(), tracks // _LEAST_TRACKS_A_PROCESS), 1)
    if isinstance(loaded, Driver) and engine == "fast":
        processes = 1

    scores: dict[int, float] = {}
    with at_most_threads(1), ExitStack() as stack:
        bar = stack.enter_context(progress_bar(show=show_progress))
        task = bar.add_task(f"driving in {look.name}", total=tracks)

        def collect(results: Iterable[tuple[int, float]]) -> None:
            for seed, score in results:
                scores[seed] = score
                bar.advance(task)

        if is_plugin(policy):
            shared = str(policy)
        elif isinstance(loaded, Driver) and (source or loaded.agent.kind in AGENTS):
            # A copy, since a run that is still training may replace its best policy meanwhile.
            shared = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "policy"))
            Path(shared).write_bytes(encode_policy(loaded.agent, look))
        else:
            shared, processes = "", 1
        shares = [
            Share(shared, source, look, engine, list(chosen[i::processes]))
            for i in range(processes)
        ]
        readers = [_delegate(share, collect, stack) for share in shares[1:]]
        collect(_drive(loaded, shares[0]))
        for reader in readers:
            reader.join()
    if len(scores) < tracks:
        raise P3OError("a process that was scoring tracks failed; its error is above")
    return summarise(scores[seed] for seed in chosen)


def _load(name: str, source: str | None) -> Policy:
    if is_plugin(name):
        return load_plugin(name, Policy)  # type: ignore[type-abstract]
    return load_policy(name, source)


def _delegate(
    share: Share, collect: Callable[[Iterable[tuple[int, float]]], None], stack: ExitStack
) -> threading.Thread:
    """A plain child process, as `multiprocessing` would run the caller's script again."""
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    child = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
    stack.callback(child.kill)

    def converse() -> None:
        assert child.stdin and child.stdout
        with child.stdin:
            child.stdin.write(msgspec.json.encode(share))
        collect(msgspec.json.decode(line, type=tuple[int, float]) for line in child.stdout)

    reader = threading.Thread(target=converse, daemon=True)
    reader.start()
    return reader


def _drive(policy: Policy, share: Share) -> Iterator[tuple[int, float]]:
    if isinstance(policy, Driver) and share.engine == "fast":
        for first in range(0, len(share.tracks), _FAST_BATCH):
            batch = share.tracks[first : first + _FAST_BATCH]
            yield from zip(batch, drive_tracks(policy.agent, share.variant, batch)[0], strict=True)
        return
    from p3o_teleop.envs.box2d import VariantCarRacing
    from p3o_teleop.envs.fast import FastCarRacing

    environment = (VariantCarRacing if share.engine == "gymnasium" else FastCarRacing)(
        share.variant
    )
    for seed in share.tracks:
        frame, _ = environment.reset(seed=seed)
        policy.reset()
        score = 0.0
        for _ in range(EPISODE_FRAMES):
            reward, terminated = environment.advance(policy(frame))
            score += reward
            if terminated:
                break
            if not isinstance(policy, Driver) or policy.looks:
                frame = environment.observe()
        yield seed, score


if __name__ == "__main__":
    given, results = msgspec.json.decode(sys.stdin.buffer.read(), type=Share), os.dup(1)
    use_threads(1)
    os.dup2(2, 1)  # whatever a user's policy prints stays out of the results
    for result in _drive(_load(given.policy, given.source), given):
        os.write(results, msgspec.json.encode(result) + b"\n")
