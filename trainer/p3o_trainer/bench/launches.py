"""Whole commands, from launch to exit."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import msgspec

from p3o_teleop.errors import P3OError
from p3o_teleop.utils.processes import P3O
from p3o_trainer.bench.rows import Row
from p3o_trainer.evaluation.policy import load_policy
from p3o_trainer.evaluation.statistics import Scores

_TRACKS, _PLAIN_TRACKS = 100, 4


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        store = str(Path(folder, "store"))
        scripted = "--driver=scripted", "--headless", "--trainer=none"
        _p3o("drive", *scripted, "--variant=env1", "--store", store)
        for name, arguments in (("--help", ["--help"]), ("data list", ["data", "list", store])):
            yield Row(f"p3o {name}", min(_p3o(*arguments)[0] for _ in range(3)), "s")

        run = str(Path(folder, "run"))
        _p3o("transfer", store, "--out", run, "--method", "p3o-repaint-step1")
        seconds, output = _p3o("eval", run, "--tracks", str(_TRACKS), "--json")
        started = time.perf_counter()
        scores = _plain_loop(run)
        plain = Row("a plain loop", _PLAIN_TRACKS / (time.perf_counter() - started), "tracks/s")
    if tuple(scores) != msgspec.json.decode(output, type=Scores).scores[:_PLAIN_TRACKS]:
        raise P3OError("p3o eval and a plain loop over CarRacing-v3 gave different scores")
    yield from (
        plain,
        Row(f"p3o eval, {_TRACKS} tracks", _TRACKS / seconds, "tracks/s").beside(plain),
    )


def _p3o(*arguments: str) -> tuple[float, bytes]:
    started = time.perf_counter()
    result = subprocess.run([*P3O, *arguments], capture_output=True)
    if result.returncode:
        raise P3OError(f"p3o {arguments[0]} failed: {result.stderr.decode(errors='replace')}")
    return time.perf_counter() - started, result.stdout


def _plain_loop(run: str) -> list[float]:
    policy, environment, scores = load_policy(run), gymnasium.make("CarRacing-v3"), []
    for seed in range(_PLAIN_TRACKS):
        frame, _ = environment.reset(seed=seed)
        policy.reset()
        score, ended = 0.0, False
        while not ended:
            frame, reward, terminated, truncated, _ = environment.step(policy(frame))
            score, ended = score + float(reward), terminated or truncated
        scores.append(score)
    return scores
