"""The work that a worker does. A task carries all its inputs, so workers need no shared disk."""

import dataclasses
import hashlib
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from p3o_datasets import Episode, episode_from_bytes, episode_to_bytes
from p3o_teleop.envs.scripted import TAKEOVER_FRAME_LIMIT
from p3o_teleop.envs.target import ExternalTarget, Target, load_target
from p3o_teleop.errors import P3OError, TooLowError
from p3o_teleop.spec import FPS
from p3o_teleop.utils.plugins import PluginCode, isolated_imports
from p3o_teleop.variants import Variant
from p3o_trainer.api import train
from p3o_trainer.config import RunConfig
from p3o_trainer.evaluation.scoring import evaluate
from p3o_trainer.experiments.laps import Correcting, Driving, scripted_lap, supervised_lap
from p3o_trainer.experiments.results import CurvePoint, Outcome
from p3o_trainer.policy_files import encode_policy
from p3o_trainer.runner.runner import Runner
from p3o_trainer.threads import use_threads

_ONE_AT_A_TIME = threading.Lock()
"""A process has one torch generator, so two tasks in it would change each other's results."""

_CANNOT_CHANGE_RESULTS = {
    "p3o_teleop": ("cli/", "protocol/", "gif.py"),
    "p3o_datasets": ("commands/", "formats/"),
    "p3o_trainer": (
        "bench/",
        "evaluation/video.py",
        "policy_files/onnx.py",
        "service/",
        "experiments/report.py",
        "experiments/tables.py",
    ),
}


@cache
def code_digest() -> str:
    """Hash all of our source that a result may depend on."""
    digest = hashlib.sha256()
    for package, skipped in _CANNOT_CHANGE_RESULTS.items():
        root = Path(str(files(package)))
        for name in sorted(file.relative_to(root).as_posix() for file in root.rglob("[!.]*.py")):
            if not name.startswith(skipped):
                # Reading it as text makes a checkout with Windows line endings hash the same.
                digest.update((root / name).read_text("utf-8").encode())
    return digest.hexdigest()


PortableTarget = Variant | PluginCode
"""A variant, or the code of a user's own environment."""


def _install(target: PortableTarget, folder: Path) -> Target:
    if isinstance(target, Variant):
        return load_target(target)
    installed = load_target(target.install(folder))
    assert isinstance(installed, ExternalTarget)
    return dataclasses.replace(installed, cores=1)  # The other cores have tasks of their own.


class Task(Struct):
    """One training run. A method that never sees its target is scored in several variants."""

    config: RunConfig
    targets: list[PortableTarget]
    tracks: int
    source: bytes
    source_code: PluginCode | None
    episodes: list[bytes]
    corrections: int
    corrections_per_round: int
    correcting: Correcting
    takeover_seconds: float | None
    plugin: PluginCode | None
    keep_policy: bool
    code_digest: str


Answer = list[tuple[Outcome, bytes | None]] | str
"""An outcome and an optional policy file for each variant, or the cause of the failure."""


class Lap(Struct, frozen=True):
    target: PortableTarget
    seed: int
    lap: int
    driving: Driving


def drive(lap: Lap) -> bytes:
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as folder, isolated_imports():
        target = _install(lap.target, Path(folder))
        return episode_to_bytes(scripted_lap(target, lap.seed, lap.lap, lap.driving))


def work(task: Task) -> Answer:
    if task.code_digest != code_digest():
        return "the worker has different p3o-teleop code; install the same version everywhere"
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory() as folder, isolated_imports():
        try:
            return _train_and_score(task, Path(folder))
        except Exception as error:
            return str(error) if isinstance(error, P3OError) else traceback.format_exc()


def _train_and_score(task: Task, folder: Path) -> Answer:
    use_threads(1)
    started, config = time.perf_counter(), task.config
    if task.plugin:
        config = replace(config, method=task.plugin.install(folder / "code"))
    if task.source_code:
        config = replace(config, source_code=task.source_code.install(folder / "source"))
    targets = [_install(each, folder / f"target-{i}") for i, each in enumerate(task.targets)]
    runner = Runner.create(folder / "run", targets[0], config, task.source)
    episodes = list(map(episode_from_bytes, task.episodes))
    added: list[Episode] = []

    def learn(started: float) -> None:
        with suppress(TooLowError):  # A low score is a result like any other.
            train(runner, episodes + added, started, show_progress=False)

    learn(started)
    limit = round(FPS * (task.takeover_seconds or 0)) or TAKEOVER_FRAME_LIMIT * task.corrections
    takeover_frames = 0
    for lap in range(len(episodes), len(episodes) + task.corrections) if episodes else ():
        share = max(TAKEOVER_FRAME_LIMIT, limit // task.corrections)
        if (left := min(limit - takeover_frames, share)) <= 0:
            break
        policy = runner.load_best()
        if episode := supervised_lap(targets[0], policy, config.seed, lap, task.correcting, left):
            added.append(episode)
            takeover_frames += int(episode.usable().sum())
            if len(added) % task.corrections_per_round == 0:
                learn(time.perf_counter())
    if len(added) % task.corrections_per_round:
        learn(time.perf_counter())
    spent, policy = runner.state.spent, runner.load_best()
    curve = [
        CurvePoint(metric.stage, metric.target_frames, metric.seconds, round(metric.score, 1))
        for metric in runner.run.metrics()
        if metric.score is not None and runner.method.drives_in_target
    ]
    answer = []
    for target in targets:
        result = evaluate(policy, target, task.tracks, cores=1, show_progress=False)
        outcome = Outcome(
            scores=[round(score, 1) for score in result.scores],
            seconds=round(spent.seconds, 1),
            target_frames=spent.frames,
            repeat=policy.agent.config.repeat,
            curve=curve,
            laps_finished=result.laps_finished,
            takeover_frames=takeover_frames,
        )
        kept = encode_policy(policy.agent, target.variant) if task.keep_policy else None
        answer.append((outcome, kept))
    return answer
