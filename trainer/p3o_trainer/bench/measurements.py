"""The measurements of `p3o bench`: the simulator, PPO and whole commands."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import harmonic_mean
from typing import Any

import gymnasium
import msgspec
import numpy as np
from msgspec import Struct

from p3o_teleop.errors import P3OError
from p3o_teleop.spec import EPISODE_FRAMES, HIGH, LOW, ZOOM_IN_FRAMES
from p3o_teleop.utils.processes import P3O, usable_cores
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.algos.ppo import PPO
from p3o_trainer.api import pretrain
from p3o_trainer.evaluation.policy import load_policy
from p3o_trainer.evaluation.statistics import Scores
from p3o_trainer.methods import method_of
from p3o_trainer.runner.devices import choose_device
from p3o_trainer.runs import Run
from p3o_trainer.threads import at_most_threads


class Row(Struct):
    name: str
    value: float
    unit: str
    ratio: float | None = None
    """The speed relative to the row named by `against`."""
    against: str = ""

    def beside(self, other: "Row") -> "Row":
        return Row(self.name, self.value, self.unit, self.value / other.value, other.name)


_FAST = "P3O/CarRacingFast-v0"
_TRACKS, _PLAIN_TRACKS = 100, 2
_STEPS = 120_000
_PPO_UPDATES = 30
_EPISODE = EPISODE_FRAMES + 1
"""Steps in a whole episode, with its opening zoom and its reset."""


def simulator() -> Iterator[Row]:
    """Measure steps per second through each library's vector interface, with 96×96 frames."""
    ours = _step_rate("fast, 1 thread", _fast(64), 64)
    plain = _step_rate("Gymnasium", gymnasium.make_vec("CarRacing-v3", 1), 1)
    yield from (plain, ours.beside(plain))
    peer = plain
    if find_spec("envpool"):
        import envpool

        peer = _step_rate(
            "EnvPool, 1 thread",
            envpool.make_gymnasium("CarRacing-v3", num_envs=8, num_threads=1),
            8,
        )
        yield from (peer, ours.beside(peer))

    sizes = {
        num_envs: _step_rate(
            f"fast, {num_envs:,} cars",
            _fast(num_envs),
            num_envs,
            _STEPS // num_envs,
            ZOOM_IN_FRAMES,
        )
        for num_envs in (256, 16, 4096)
    }
    yield from (row.beside(ours) for row in sizes.values())
    if (cores := usable_cores()) > 1:
        for num_envs in (256, 4096):
            name, many = f"fast, {num_envs:,} cars, {cores} threads", _fast(num_envs, threads=cores)
            yield _step_rate(
                name, many, num_envs, cores * _STEPS // num_envs, ZOOM_IN_FRAMES
            ).beside(sizes[num_envs])
    variants = [
        _step_rate(f"fast, slowest variant: {name}", _fast(16, name), 16) for name in BUILT_IN
    ]
    yield min(variants, key=lambda row: row.value).beside(peer)


def _fast(num_envs: int, variant: str = "env1", threads: int = 1) -> Any:
    return gymnasium.make_vec(_FAST, num_envs, variant=variant, threads=threads)


def _step_rate(
    name: str, environments: Any, num_envs: int, steps: int = _EPISODE, warm_up: int = 2
) -> Row:
    """Random actions mostly brake, so the road stays in view, which is the costly case."""
    actions = np.random.default_rng(0).uniform(LOW, HIGH, (16, num_envs, 3)).astype(np.float32)
    environments.reset()
    for step in range(-warm_up, steps):
        if step == 0:
            started = time.perf_counter()
        _frames, *_ = environments.step(actions[step % len(actions)])
    seconds = time.perf_counter() - started
    environments.close()
    return Row(name, num_envs * steps / seconds, "steps/s")


def ppo() -> Iterator[Row]:
    """Measure decisions per second, including both the rollouts and the updates.

    Both libraries get the same network, batches, epochs, optimiser and number of threads.
    """
    with tempfile.TemporaryDirectory() as folder:
        pretrain(folder, settings={"updates": _PPO_UPDATES, "muon": 0})
        run = Run.open(folder)
        rates = [metric.decisions_per_second for metric in run.metrics()]
        stage, device = method_of(run.config).stages[0], choose_device("auto")
    ours = Row("our PPO", harmonic_mean([rate for rate in rates if rate][1:]), "decisions/s")
    if not find_spec("stable_baselines3") or device.type != "cpu":
        yield ours
        return
    from p3o_trainer.bench.sb3 import decisions_per_second

    assert isinstance(stage, PPO)
    with at_most_threads():
        peer = Row("Stable-Baselines3's PPO", decisions_per_second(stage), "decisions/s")
    yield from (peer, ours.beside(peer))


def commands() -> Iterator[Row]:
    """Time whole commands, from launch to exit."""
    with tempfile.TemporaryDirectory() as folder:
        store = str(Path(folder, "store"))
        scripted = "--driver=scripted", "--headless", "--trainer=none"
        _p3o("drive", *scripted, "--variant=env1", "--store", store)
        for name, arguments in (("--help", ["--help"]), ("data list", ["data", "list", store])):
            yield Row(f"p3o {name}", min(_p3o(*arguments)[0] for _ in range(3)), "s")

        run = str(Path(folder, "run"))
        seconds, _ = _p3o("transfer", store, "--out", run, "--offline")
        yield Row("p3o transfer --offline", seconds, "s")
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
    """Launch it as a shell would, so that the time includes Python's own start and exit."""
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
