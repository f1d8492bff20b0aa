"""Training from start to end in this process, with no window or socket."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import msgspec
import torch
from msgspec import Struct

from p3o_datasets import Episode, open_store
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol.messages import DEFAULT_METHOD, Device
from p3o_teleop.utils.console import progress_bar, say
from p3o_teleop.utils.files import PathLike, user_path
from p3o_teleop.variants import Variant, VariantLike, load_variant
from p3o_trainer.config import ActionKind, PolicyConfig, RunConfig, Size
from p3o_trainer.data import select
from p3o_trainer.methods import PRETRAIN, method_of
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import PolicyLike, encode_policy
from p3o_trainer.runner.budget import Budget
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run
from p3o_trainer.threads import at_most_threads

Config = TypeVar("Config", RunConfig, PolicyConfig)


class TrainResult(Struct, frozen=True):
    run: Path
    seconds: float
    target_frames: int
    selection_score: float
    """The best policy's, on the fast engine. It chose that policy, so it flatters it."""

    def __fspath__(self) -> str:
        return str(self.run)


def transfer(
    store: PathLike,
    out: PathLike,
    *,
    method: str = DEFAULT_METHOD,
    source: PolicyLike = "source",
    variant: VariantLike | None = None,
    only: str | Sequence[str] = (),
    seconds: float | None = None,
    frames: int | None = None,
    seed: int = 0,
    device: Device = "auto",
    settings: dict[str, float] | None = None,
    resume: bool = False,
    started: float | None = None,
) -> TrainResult:
    """Train on a store's episodes, as `p3o transfer` does. The result can be used as a path.

    `started` is the `time.perf_counter()` from which `seconds` count, by default now.
    """
    started = started or time.perf_counter()
    config = _checked(
        RunConfig,
        method=method,
        seed=seed,
        seconds=seconds,
        frames=frames,
        only=[only] if isinstance(only, str) else only,
        device=device,
        settings=settings or {},
    )
    wanted = None
    if resume:
        run = _run_to_resume(out, config)
        config, wanted = run.config, run.variant
    elif variant is not None:
        wanted = load_variant(variant)
    target, episodes = _episodes_in(store, wanted, config)
    runner = Runner(run) if resume else Runner.create(user_path(out), target, config, source)
    return train(runner, episodes, started)


def pretrain(
    out: PathLike,
    *,
    variant: VariantLike = "env0",
    seconds: float | None = None,
    seed: int = 0,
    size: Size = 48,
    actions: ActionKind = "discrete",
    device: Device = "auto",
    settings: dict[str, float] | None = None,
    resume: bool = False,
    started: float | None = None,
) -> TrainResult:
    """Train a source from nothing, as `p3o pretrain` does."""
    started = started or time.perf_counter()
    config = _checked(
        RunConfig,
        method=PRETRAIN,
        seed=seed,
        seconds=seconds,
        device=device,
        settings=settings or {},
    )
    if resume:
        return train(Runner(_run_to_resume(out, config)), (), started)
    variant, shape = load_variant(variant), _checked(PolicyConfig, size=size, actions=actions)
    torch.manual_seed(seed)
    untrained = encode_policy(Agent(shape), variant)
    return train(Runner.create(user_path(out), variant, config, untrained), (), started)


def train(
    runner: Runner, episodes: Iterable[Episode], started: float, *, show_progress: bool = True
) -> TrainResult:
    spent = runner.state.spent
    spent.seconds += time.perf_counter() - started
    with closing(runner), at_most_threads(), progress_bar(show=show_progress) as bar:
        runner.set_demonstrations(episodes)
        task = bar.add_task("", total=1)
        while not runner.done:
            stage = runner.state.stage
            runner.step()
            if runner.state.stage != stage:
                bar.reset(task)
            label = f"{runner.stage}, best score {runner.best_score:.0f}"
            bar.update(task, description=label, completed=runner.progress)
    if runner.best_score is None:
        raise P3OError("no episode could be read; p3o data verify tells what is damaged")
    return TrainResult(runner.run.path, spent.seconds, spent.frames, runner.best_score)


def _run_to_resume(out: PathLike, given: RunConfig) -> Run:
    run, default = Run.open(out), RunConfig()
    if (given.method == PRETRAIN) != (run.config.method == PRETRAIN):
        command = "pretrain" if run.config.method == PRETRAIN else "transfer"
        raise BadInputError(f"{out} is a run of p3o {command}; resume it with that")
    for name in RunConfig.__struct_fields__:
        if getattr(given, name) not in (getattr(default, name), getattr(run.config, name)):
            say(f"--{name} has no effect: a run is resumed with the options that it began with")
    return run


def _checked(kind: type[Config], **fields: object) -> Config:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise BadInputError(str(error).replace("`$.", "`--")) from None


def _episodes_in(
    path: PathLike, variant: Variant | None, config: RunConfig
) -> tuple[Variant, list[Episode]]:
    """The variant to learn, and the store's episodes in it. Variants are never blended."""
    store, method = open_store(path), method_of(config)
    for damage in store.damaged.values():
        say(f"{damage}; training goes on without it")
    if not len(store):
        raise BadInputError(f"{path} has no episodes; record one with p3o drive --store {path}")
    picked = [episode for episode in store if episode.picked(config.only).any()] or list(store)
    variants = list(dict.fromkeys(episode.variant for episode in picked))
    names = ", ".join(each.name for each in variants)
    if variant is None and len(variants) > 1:
        raise BadInputError(f"{path} mixes variants ({names}); choose one with --variant")
    variant = variant or variants[0]
    if not method.needs_demonstrations:
        return variant, []
    if variant not in variants:
        raise BadInputError(
            f"{path} has no episode in {variant.name} as it is defined now, only in {names}; "
            "record one, or leave out --variant"
        )
    chosen = select((each for each in picked if each.variant == variant), config.only)
    if not chosen:
        mend = (
            "check --only against p3o data list" if config.only else "drive a lap, or restore one"
        )
        raise BadInputError(f"{path} has no frames to learn from; {mend}")
    Budget(config, method, repeat=1).require_room(sum(each.frames for each in chosen))
    return variant, [each.episode for each in chosen]
