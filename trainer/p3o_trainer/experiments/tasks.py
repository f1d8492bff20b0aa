"""The work that a worker does. All that it needs arrives as bytes, so it shares no disk."""

import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from p3o_datasets import episode_from_bytes, episode_to_bytes
from p3o_teleop.errors import P3OError, TooLowError
from p3o_teleop.variants import Variant
from p3o_trainer.api import train
from p3o_trainer.config import RunConfig
from p3o_trainer.evaluation.policy import load_policy
from p3o_trainer.evaluation.scoring import evaluate
from p3o_trainer.experiments.laps import Driving, scripted_lap
from p3o_trainer.experiments.results import CurvePoint, Outcome
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run
from p3o_trainer.threads import use_threads

_ONE_AT_A_TIME = threading.Lock()
"""A process has one torch generator, which two threads would disturb for each other."""


class Task(Struct):
    """One training run. A method that never sees its target is scored in several variants."""

    config: RunConfig
    variants: list[Variant]
    tracks: int
    source: bytes
    episodes: list[bytes]
    method_code: bytes | None


class Lap(Struct, frozen=True):
    variant: Variant
    seed: int
    lap: int
    driving: Driving


def drive(lap: Lap) -> bytes:
    with _ONE_AT_A_TIME:
        return episode_to_bytes(scripted_lap(lap.variant, lap.seed, lap.lap, lap.driving))


def work(task: Task) -> list[Outcome] | str:
    """Return an outcome for each variant, or the cause of the failure."""
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as folder:
        try:
            return _work(task, Path(folder))
        except Exception as error:
            return str(error) if isinstance(error, P3OError) else traceback.format_exc()


def _work(task: Task, folder: Path) -> list[Outcome]:
    use_threads(1)
    started, config, path = time.perf_counter(), task.config, folder / "run"
    if task.method_code is not None:
        (folder / "method.py").write_bytes(task.method_code)
        config = replace(config, method=f"{folder / 'method.py'}:{config.method.split(':')[-1]}")
    runner = Runner.create(path, task.variants[0], config, task.source)
    with suppress(TooLowError):  # a low score is a result like any other
        train(runner, map(episode_from_bytes, task.episodes), started, show_progress=False)
    spent, policy = runner.state.spent, load_policy(path)
    curve = [
        CurvePoint(metric.stage, metric.target_frames, metric.seconds, round(metric.score, 1))
        for metric in Run.open(path).metrics()
        if metric.score is not None
    ]
    return [
        Outcome(
            scores=[
                round(score, 1)
                for score in evaluate(
                    policy, variant, task.tracks, cores=1, show_progress=False
                ).scores
            ],
            seconds=round(spent.seconds, 1),
            target_frames=spent.frames,
            repeat=policy.agent.config.repeat,
            curve=curve if runner.method.drives_in_target else [],
        )
        for variant in task.variants
    ]
