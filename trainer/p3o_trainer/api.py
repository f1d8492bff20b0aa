"""The public training functions, which run in the caller's process."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import msgspec
import torch
from msgspec import Struct
from msgspec.structs import replace

from p3o_datasets import Episode, open_store
from p3o_teleop.envs.target import Target, TargetLike, load_target
from p3o_teleop.errors import BadInputError, P3OError, suggest
from p3o_teleop.protocol.options import Device
from p3o_teleop.spec import TEST_SEEDS
from p3o_teleop.utils.console import count, progress_bar, say
from p3o_teleop.utils.files import PathLike, user_path
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.variants import BUILT_IN, Variant, VariantLike, load_variant
from p3o_trainer.config import ActionKind, PolicyConfig, RunConfig, Size
from p3o_trainer.data import on_test_track, select
from p3o_trainer.methods import PRETRAIN, Method, method_of
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import PolicyLike, encode_policy, load_agent, read_policy
from p3o_trainer.runner.budget import Budget
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run
from p3o_trainer.threads import at_most_threads

Config = TypeVar("Config", RunConfig, PolicyConfig)


class TrainResult(Struct, frozen=True):
    run: Path
    seconds: float
    target_frames: int
    selection_score: float | None
    """The best policy's score on the tracks that selected it, which is optimistic."""
    scored_in: str
    """The variant of that score. For a method that gets no target reward, it is the source's."""
    fit: float | None = None
    """In an offline run, which has no score, how well the prompt fits held-out frames (up to 1)."""

    def __fspath__(self) -> str:
        return str(self.run)


def transfer(
    store: PathLike,
    out: PathLike,
    *,
    method: str | None = None,
    source: PolicyLike | None = None,
    variant: TargetLike | None = None,
    only: str | Sequence[str] = (),
    offline: bool = False,
    seconds: float | None = None,
    frames: int | None = None,
    seed: int | None = None,
    device: Device | None = None,
    settings: dict[str, float] | None = None,
    resume: bool = False,
    started: float | None = None,
) -> TrainResult:
    """Train on a store's episodes, as `p3o transfer` does. The result can be used as a path.

    An option that is None takes the command's default or, with `resume`, the run's own value.
    `started` is the `time.perf_counter()` from which `seconds` count, by default now.
    """
    started = started or time.perf_counter()
    given = _given(
        method=method,
        seed=seed,
        seconds=seconds,
        frames=frames,
        only=([only] if isinstance(only, str) else list(only)) or None,
        offline=offline or None,
        device=device,
        settings=settings or None,
    )
    config = _checked(RunConfig, given)
    if config.method == PRETRAIN:
        raise BadInputError(f'"{PRETRAIN}" is not a transfer method; use p3o pretrain')
    if not resume:
        target, episodes = _episodes_in(store, variant, config, _method_for(config))
        _check_environment(target, config)
        runner = Runner.create(user_path(out), target, config, source or "source")
        return train(runner, episodes, started)
    run, code = _run_to_resume(out, "transfer", given, variant), str(source) if source else None
    config = run.config_with_code(method, code)
    if source and not config.source_code:
        digest = None if is_plugin(source) else hashlib.sha256(read_policy(source)).hexdigest()
        _require_unchanged("source", digest == run.record.source_sha256)
    target = _find_target(run.variant if variant is None else variant, [run.variant])
    _, episodes = _episodes_in(store, target, config, method_of(config))
    _check_environment(target, config)
    return train(Runner(run, device, method, code, [target]), episodes, started)


def pretrain(
    out: PathLike,
    *,
    variant: VariantLike | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    size: Size | None = None,
    actions: ActionKind | None = None,
    device: Device | None = None,
    settings: dict[str, float] | None = None,
    resume: bool = False,
    started: float | None = None,
) -> TrainResult:
    """Train a source policy from scratch, as `p3o pretrain` does."""
    started = started or time.perf_counter()
    given = _given(seed=seed, seconds=seconds, device=device, settings=settings or None)
    config, shape = _checked(RunConfig, given), _given(size=size, actions=actions)
    if resume:
        run = _run_to_resume(out, PRETRAIN, given, variant)
        for name, value in shape.items():
            _require_unchanged(name, value == getattr(load_agent(run.source).header.config, name))
        return train(Runner(run, device), (), started)
    config, variant = replace(config, method=PRETRAIN), load_variant(variant or "env0")
    _method_for(config)
    torch.manual_seed(config.seed)
    untrained = encode_policy(Agent(_checked(PolicyConfig, shape)), variant)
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
            best = "" if runner.best_score is None else f", best score {runner.best_score:.0f}"
            bar.update(task, description=runner.stage + best, completed=runner.progress)
    if not runner.finished:
        raise P3OError("no episode could be read; run p3o data verify to find the damage")
    return TrainResult(
        runner.run.path,
        spent.seconds,
        spent.frames,
        runner.best_score,
        runner.scored_in.name,
        runner.state.fit,
    )


def _given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _checked(kind: type[Config], fields: dict[str, object]) -> Config:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise BadInputError(str(error).replace("`$.", "`--")) from None


def _method_for(config: RunConfig) -> Method:
    """Return the method, after refusing the options that it would not use."""
    method = method_of(config)
    if config.only and not method.needs_demonstrations:
        raise BadInputError(f"{config.method} uses no demonstrations; leave out --only")
    if config.settings and not method.stages:
        raise BadInputError(f"{config.method} trains nothing; leave out --settings")
    return method


def _run_to_resume(
    out: PathLike, command: str, given: dict[str, object], variant: TargetLike | None
) -> Run:
    run, config = Run.open(out), _checked(RunConfig, given)
    if command != (own := PRETRAIN if run.config.method == PRETRAIN else "transfer"):
        raise BadInputError(f"{out} is a run of p3o {own}; resume it with that")
    for name in given:
        if name != "device" and not (name == "method" and is_plugin(run.config.method)):
            _require_unchanged(name, getattr(config, name) == getattr(run.config, name))
    if variant is not None:
        _require_unchanged("variant", _find_target(variant, [run.variant]).variant == run.variant)
    return run


def _require_unchanged(option: str, is_unchanged: bool) -> None:
    if not is_unchanged:
        raise BadInputError(
            f"--{option} differs from the value that the run began with; leave it out to resume, "
            "or start a new run with another --out"
        )


def _check_environment(target: Target, config: RunConfig) -> None:
    if not config.offline:
        target.check()


def _find_target(variant: TargetLike, known: list[Variant]) -> Target:
    """Accept the name of one of the `known` variants, or anything that `load_target` does."""
    named = [each for each in known if each.name == variant]
    if len(named) == 1:
        return load_target(named[0])
    if named and variant not in BUILT_IN:
        raise BadInputError(
            f'the store has {len(named)} different variants called "{variant}"; '
            "give the TOML file of one, or tag its episodes and use --only"
        )
    return load_target(variant)


def _episodes_in(
    path: PathLike, variant: TargetLike | None, config: RunConfig, method: Method
) -> tuple[Target, list[Episode]]:
    """Return the variant to learn, and the store's episodes in it. Variants are never mixed."""
    store = open_store(path)
    for damage in store.damaged.values():
        say(f"{damage}; training continues without it")
    if not (episodes := list(store)):
        raise BadInputError(f"{path} has no episodes; record one with p3o drive --store {path}")
    picked = [each for each in episodes if each.picked(config.only).any()]
    _require_known_names(config.only, episodes, path)
    variants = list(dict.fromkeys(episode.variant for episode in picked))
    names = ", ".join(each.name for each in variants)
    if variant is None and len(variants) > 1:
        raise BadInputError(f"{path} mixes variants ({names}); choose one with --variant")
    target = _find_target(variants[0] if variant is None else variant, variants)
    if not method.needs_demonstrations:
        return target, []
    if target.variant not in variants:
        raise BadInputError(
            f"{path} has no episode in {target.variant.name} as it is defined now, only in "
            f"{names}; record one, or leave out --variant"
        )
    picked = [each for each in picked if each.variant == target.variant]
    chosen, on_test = select(picked, config.only), sum(map(on_test_track, picked))
    left_out = f"{count(on_test)} on test tracks (seeds 0 to {TEST_SEEDS[-1]})"
    if not chosen:
        cause = f", as training leaves out {left_out}" if on_test else ""
        fix = (
            "check --only against p3o data list" if config.only else "record or restore an episode"
        )
        raise BadInputError(f"{path} has no frames to learn from{cause}; {fix}")
    budget = Budget(config, method, repeat=1, external=bool(target.variant.environment))
    budget.require_room(sum(each.frames for each in chosen))
    if on_test:
        say(f"training leaves out {left_out}")
    return target, [each.episode for each in chosen]


def _require_known_names(only: Sequence[str], episodes: list[Episode], path: PathLike) -> None:
    for name in only:
        if not any(episode.picked([name]).any() for episode in episodes):
            known = {episode.driver_name for episode in episodes} - {""}
            for labels in (episode.labels for episode in episodes):
                known |= {*labels.tags, *(each.tag for each in labels.ranges)}
            fix = suggest(name, sorted(known)) if known else "leave out --only"
            raise BadInputError(f'{path} has no frames with the tag or driver "{name}"; {fix}')
