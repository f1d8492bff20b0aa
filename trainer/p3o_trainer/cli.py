"""`p3o pretrain`, `p3o transfer` and `p3o eval`."""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from p3o_teleop.envs.target import Engine
from p3o_teleop.protocol.messages import DEFAULT_METHOD, Device
from p3o_teleop.spec import TEST_SEEDS
from p3o_teleop.utils import console
from p3o_trainer.config import ActionKind, Size

if TYPE_CHECKING:
    from p3o_trainer.api import TrainResult

Settings = Annotated[dict[str, float] | None, tyro.conf.arg(metavar="KEY VALUE ...")]


def pretrain(
    *,
    out: Path,
    variant: str = "env0",
    seconds: float | None = None,
    seed: int = 0,
    size: Size = 48,
    actions: ActionKind = "discrete",
    settings: Settings = None,
    device: Device = "auto",
    resume: bool = False,
    json: bool = False,
) -> None:
    """Train a source policy from nothing, with PPO on the fast simulator.

    Args:
        out: A new folder for the run.
        variant: Where to learn: a built-in name or a TOML file.
        seconds: Stop within this time.
        seed: For the weights and the training tracks.
        size: The side of the image that the policy sees. The paper's is 96.
        actions: The kind of action distribution. The paper's is gaussian.
        settings: PPO's settings, as in: updates 2000 rate 5e-4.
        device: Where the network runs.
        resume: Go on with the run in --out, as it was configured.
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
    method: str = DEFAULT_METHOD,
    source: str = "source",
    variant: str | None = None,
    only: tuple[str, ...] = (),
    seconds: float | None = None,
    frames: int | None = None,
    seed: int = 0,
    settings: Settings = None,
    device: Device = "auto",
    resume: bool = False,
    json: bool = False,
) -> None:
    """Teach the source policy a store's variant, with no window or socket.

    Args:
        store: The demonstrations.
        out: A new folder for the run.
        method: p3o-repaint, p3o, p3o-step1, bc, ppo-ft, lusr, wappo, ..., or FILE.py:NAME.
        source: The frozen policy: a run of p3o pretrain, FILE.py:NAME, or the shipped one.
        variant: Which variant to learn, if the store has several.
        only: Learn only from frames with these tags or drivers' names.
        seconds: Stop within this time from launch.
        frames: Use at most this many target frames, the demonstrations' included.
        seed: For the weights and the training tracks.
        settings: The last stage's settings, as in: updates 2000 rate 5e-4.
        device: Where the network runs.
        resume: Go on with the run in --out, as it was configured.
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
            seconds=seconds,
            frames=frames,
            seed=seed,
            device=device,
            settings=settings,
            resume=resume,
            started=started,
        )
    _report(result, json=json)


def evaluate(
    policy: str,
    /,
    *,
    variant: str | None = None,
    tracks: int = 100,
    first_seed: int = TEST_SEEDS.start,
    engine: Engine = "gymnasium",
    source: str | None = None,
    json: bool = False,
) -> None:
    """Score a policy over standard 1,000-frame episodes.

    Args:
        policy: A run, a policy file, "source", or FILE.py:NAME where NAME() returns a policy.
        variant: A built-in name or a TOML file. By default, the one that the policy learned.
        tracks: How many.
        first_seed: The first track's seed. Nothing is trained or chosen on 0 to 999.
        engine: Gymnasium's Box2D, or the fast simulator.
        source: The FILE.py:NAME that the run was given, if its source was trained elsewhere.
        json: Write the result as JSON.
    """
    from p3o_trainer.evaluation import scoring

    with redirect_stdout(sys.stderr):
        scores = scoring.evaluate(
            policy, variant, tracks, first_seed=first_seed, engine=engine, source=source
        )
    line = (
        f"{scores.mean:.1f} ± {scores.ci95:.1f} (95% interval; std {scores.std:.1f}) over tracks "
        f"{first_seed}–{first_seed + tracks - 1} on the {engine} engine"
    )
    console.report(scores, line, json=json)


def _launch() -> float:
    """Estimate when the process began. Until now it has only computed, so CPU time will do."""
    return time.perf_counter() - time.thread_time()


def _report(result: "TrainResult", *, json: bool) -> None:
    lines = (
        f"{result.run}: best score {result.selection_score:.0f} on the fast engine's selection "
        f"tracks, after {result.seconds:.0f} s and {result.target_frames:,} target frames.\n"
        f"Score it on unseen tracks with: p3o eval {result.run}"
    )
    console.report(result, lines, json=json)
