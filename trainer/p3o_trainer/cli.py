"""`p3o pretrain`, `p3o transfer`, `p3o eval`, `p3o export` and `p3o restore`."""

import shlex
import sys
import time
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from p3o_teleop.envs.target import ENGINE_NAMES, Engine
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.options import DEFAULT_METHOD, Device
from p3o_teleop.spec import TEST_SEEDS
from p3o_teleop.utils import console
from p3o_teleop.utils.plugins import is_plugin
from p3o_trainer.config import ActionKind, Size
from p3o_trainer.runs import Run

if TYPE_CHECKING:
    from p3o_trainer.api import TrainResult

Settings = Annotated[dict[str, float] | None, tyro.conf.arg(metavar="KEY VALUE ...")]


def _default(value: object) -> object:
    """Show a default in the help. The option is None when omitted, so that --resume can tell."""
    return tyro.conf.arg(help_behavior_hint=f"(default: {value})")


Seed = Annotated[int | None, _default(0)]
DeviceOption = Annotated[Device | None, _default("auto or, with --resume, the run's own")]


def pretrain(
    *,
    out: Path,
    variant: Annotated[str | None, _default("env0")] = None,
    seconds: float | None = None,
    seed: Seed = None,
    size: Annotated[Size | None, _default(48)] = None,
    actions: Annotated[ActionKind | None, _default("discrete")] = None,
    settings: Settings = None,
    device: DeviceOption = None,
    resume: bool = False,
    json: bool = False,
) -> None:
    """Train a source policy from scratch, with PPO on the fast simulator.

    Args:
        out: A new folder for the run.
        variant: The variant to learn: a built-in name or a TOML file.
        seconds: Stop within this time.
        seed: The seed for the weights and the training tracks.
        size: The side of the policy's input image. The paper uses 96.
        actions: The action distribution. The paper uses gaussian.
        settings: PPO's hyperparameters, as in: updates 2000 rate 5e-4.
        device: The device to train on.
        resume: Continue the run in --out with its original options. Only --device may differ.
        json: Write the result as JSON.
    """
    started = _launch()
    from p3o_trainer import api

    result = api.pretrain(
        out,
        variant=variant,
        size=size,
        actions=actions,
        seconds=seconds,
        seed=seed,
        device=device,
        settings=settings,
        resume=resume,
        started=started,
    )
    _report(result, json=json)


def transfer(
    store: Path,
    /,
    *,
    out: Path,
    method: Annotated[str | None, _default(DEFAULT_METHOD)] = None,
    source: Annotated[str | None, _default("the shipped policy")] = None,
    variant: str | None = None,
    only: tuple[str, ...] = (),
    offline: bool = False,
    seconds: float | None = None,
    frames: int | None = None,
    seed: Seed = None,
    settings: Settings = None,
    device: DeviceOption = None,
    resume: bool = False,
    json: bool = False,
) -> None:
    """Adapt the source policy to a variant, using the episodes in a store.

    Args:
        store: The store that holds the demonstrations.
        out: A new folder for the run.
        method: p3o-repaint, p3o, bc, ppo-ft, lusr, wappo, ..., or FILE.py:NAME.
        source: A run of p3o pretrain, a Stable-Baselines3 zip, or FILE.py:NAME. Options follow a
            zip, as in model.zip:skip=2,variant=env1.
        variant: The name or TOML file of the variant to learn, if the store has several. For your
            own environment, give its FILE.py:NAME unless you use --offline.
        only: Learn only from frames with these tags or drivers' names.
        offline: Learn from the store alone. The target is never run, so there is no step 2.
        seconds: Stop within this time from launch.
        frames: Use at most this many target frames, including those of the episodes.
        seed: The seed for the weights and the training tracks.
        settings: Hyperparameters of the last stage, as in: updates 2000 rate 5e-4.
        device: The device to train on.
        resume: Continue the run in --out with its original options. Only --device may differ.
        json: Write the result as JSON.
    """
    started = _launch()
    from p3o_trainer import api

    with redirect_stdout(sys.stderr):
        result = api.transfer(
            store,
            out,
            method=method,
            source=source,
            variant=variant,
            only=only,
            offline=offline,
            seconds=seconds,
            frames=frames,
            seed=seed,
            device=device,
            settings=settings,
            resume=resume,
            started=started,
        )
    _report(result, json=json, method=method, source=source, variant=variant)


def evaluate(
    policies: Annotated[tuple[str, ...], tyro.conf.arg(metavar="POLICY ...")],
    /,
    *,
    variant: str | None = None,
    tracks: int = 100,
    first_seed: int = TEST_SEEDS.start,
    engine: Engine = "gymnasium",
    source: str | None = None,
    method: str | None = None,
    video: Path | None = None,
    json: bool = False,
) -> None:
    """Score a policy over standard 1,000-frame episodes, or compare several on the same tracks.

    Args:
        policies: A run, RUN@N for its round N, a policy file, "source", a Stable-Baselines3 zip,
            or FILE.py:NAME where NAME() returns a policy.
        variant: A built-in name, a TOML file or FILE.py:NAME. By default, the one that the first
            policy learned.
        tracks: The number of tracks, with one episode on each.
        first_seed: The first track's seed. Only 0 to 999 are test tracks.
        engine: Gymnasium's Box2D, or the fast simulator.
        source: The FILE.py:NAME that the run was given, if its source is a ForeignPolicy.
        method: The FILE.py:NAME that the run was given, if that method has its own Agent class.
        video: Film the episodes, as a new FILE.mp4 or FILE.gif, or a folder with a GIF per track.
        json: Write the result as JSON.
    """
    if video and len(policies) > 1:
        raise BadInputError("--video films one policy; give each its own command")
    if not policies:
        raise BadInputError('give a policy to score, such as a run or "source"')
    from p3o_trainer.evaluation import comparison, scoring

    options: dict[str, Any] = {"tracks": tracks, "first_seed": first_seed, "engine": engine}
    options |= {"source": source, "method": method}
    if len(policies) > 1:
        comparison.compare_policies(policies, variant, json=json, **options)
        return
    with redirect_stdout(sys.stderr):
        scores = scoring.evaluate(policies[0], variant, video=video, **options)
    if tracks == 1:
        line = f"{scores.mean:.1f} on track {first_seed} (one track gives no interval)"
    else:
        line = (
            f"{scores.mean:.1f} ± {scores.ci95:.1f} (95% interval; std {scores.std:.1f}) "
            f"over tracks {first_seed}–{first_seed + tracks - 1}"
        )
    line += f" on {ENGINE_NAMES[engine]}"
    if scores.laps_finished is not None:
        line += f"; {scores.laps_finished:.0%} of laps finished with no time limit"
    if not scores.unseen:
        kinds = " and ".join(name for name in scores.seed_ranges if name != "test") or "non-test"
        line += f". This is not a test score: it includes {kinds} tracks, which a run may have seen"
    console.report(scores, line, json=json)


def export(
    policy: str,
    /,
    *,
    out: Path,
    source: str | None = None,
    method: str | None = None,
    json: bool = False,
) -> None:
    """Write a policy as one ONNX graph, with its preprocessing and action repeat inside.

    Its inputs are `frame` and `state`, and its outputs are `action` and `next_state`.

    Args:
        policy: A run, RUN@N for its round N, a policy file, "source" or a Stable-Baselines3 zip.
        out: A new file, such as policy.onnx.
        source: The FILE.py:NAME that the run was given, if its source is a ForeignPolicy.
        method: The FILE.py:NAME that the run was given, if that method has its own Agent class.
        json: Write the result as JSON.
    """
    from p3o_trainer.policy_files import onnx

    with redirect_stdout(sys.stderr):
        size = onnx.export(policy, out, source=source, method=method)
    line = (
        f"Wrote {out}. Run it on every frame, and start each episode with {size:,} zeros as state."
    )
    console.report({"file": out, "state_size": size}, line, json=json)


def restore(
    run: Path,
    number: Annotated[int, tyro.conf.arg(metavar="ROUND")],
    /,
    *,
    source: str | None = None,
    method: str | None = None,
) -> None:
    """Make the policy of an earlier round the run's best again. No round is lost.

    Args:
        run: The run's folder.
        number: The round, as `p3o report RUN` numbers it.
        source: The FILE.py:NAME that the run was given, if its source is a ForeignPolicy.
        method: The FILE.py:NAME that the run was given, if its method is your own.
    """
    from p3o_trainer.runner.runner import Runner
    from p3o_trainer.runs import Run

    opened = Run.open(run)
    if (source and not opened.config.source_code) or (
        method and not is_plugin(opened.config.method)
    ):
        raise BadInputError("this run needs no --source or --method of your own; leave them out")
    with closing(Runner(opened, "cpu", method, source)) as runner:
        runner.restore_round(number)
    console.say(f"{run} has the policy of round {number} again")


def _launch() -> float:
    """Estimate when the process began. Until now it has only computed, so CPU time will do."""
    return time.perf_counter() - time.thread_time()


def _report(result: "TrainResult", *, json: bool, **options: str | None) -> None:
    code = [f"--{name}={value}" for name, value in options.items() if is_plugin(value)]
    if (name := Run.open(result).variant.environment) and not is_plugin(options.get("variant")):
        code.append(f"--variant={name}")
    outcome = "trained" if result.fit is None else f"fit {result.fit:.2f} of 1 on held-out frames"
    if result.selection_score is not None:
        outcome = (
            f"best score {result.selection_score:.0f} on the selection tracks in {result.scored_in}"
        )
    lines = (
        f"{result.run}: {outcome}, after {result.seconds:.0f} s and "
        f"{result.target_frames:,} target frames.\n"
        f"Score it on unseen tracks with: p3o eval {shlex.join([str(result.run), *code])}"
    )
    console.report(result, lines, json=json)
