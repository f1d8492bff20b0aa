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
from gymnasium.wrappers import (
    FrameStackObservation,
    GrayscaleObservation,
    RepeatAction,
    ResizeObservation,
)
from msgspec import Struct
from torch import nn

from p3o_teleop.errors import P3OError
from p3o_teleop.spec import EPISODE_FRAMES, HIGH, LOW, ZOOM_IN_FRAMES
from p3o_teleop.utils.processes import P3O, usable_cores
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.api import pretrain
from p3o_trainer.evaluation.policy import load_policy
from p3o_trainer.evaluation.statistics import Scores
from p3o_trainer.nets.policy import FEATURES, scene_convolutions
from p3o_trainer.runs import Run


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
_TRACKS, _PLAIN_TRACKS = 100, 4
_EPISODE = EPISODE_FRAMES + 1
"""Steps in a whole episode, with its opening zoom and its reset."""


def simulator() -> Iterator[Row]:
    """Measure steps per second through each library's vector interface, with 96×96 frames."""
    ours = _step_rate("fast, 1 thread", _fast(64), 64)
    plain = _step_rate("Gymnasium", gymnasium.make_vec("CarRacing-v3", 1), 1)
    yield from (plain, ours.beside(plain))
    if find_spec("envpool"):
        import envpool

        pool = _step_rate(
            "EnvPool, 1 thread",
            envpool.make_gymnasium("CarRacing-v3", num_envs=8, num_threads=1),
            8,
        )
        yield from (pool, ours.beside(pool))

    sizes = {
        num_envs: _step_rate(
            f"fast, {num_envs:,} cars",
            _fast(num_envs),
            num_envs,
            80_000 // num_envs,
            ZOOM_IN_FRAMES,
        )
        for num_envs in (256, 16, 4096)
    }
    yield from (row.beside(ours) for row in sizes.values())
    if (cores := usable_cores()) > 1:
        for num_envs in (256, 4096):
            name, many = f"fast, {num_envs:,} cars, {cores} threads", _fast(num_envs, threads=cores)
            yield _step_rate(name, many, num_envs, 160_000 // num_envs, ZOOM_IN_FRAMES).beside(
                sizes[num_envs]
            )
    variants = [
        _step_rate(f"fast, slowest variant: {name}", _fast(32, name), 32) for name in BUILT_IN
    ]
    yield min(variants, key=lambda row: row.value).beside(ours)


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
    """Measure decisions per second, including both the rollouts and the updates."""
    with tempfile.TemporaryDirectory() as folder:
        pretrain(folder, settings={"updates": 40})
        rates = [metric.decisions_per_second for metric in Run.open(folder).metrics()]
    ours = Row("our PPO", harmonic_mean([rate for rate in rates if rate][1:]), "decisions/s")
    if not find_spec("stable_baselines3"):
        yield ours
        return
    zoo = _stable_baselines("SB3, RL Zoo's settings", "CarRacing-v3")
    faster = _stable_baselines("SB3 on our simulator", _FAST)
    smaller = _stable_baselines("SB3 on our simulator, with our size of network", _FAST, small=True)
    yield from (zoo, ours.beside(zoo), faster.beside(zoo), smaller.beside(faster))
    yield ours.beside(smaller)


def _stable_baselines(name: str, environment: str, *, small: bool = False) -> Row:
    """The rollout is a quarter of RL Zoo's, which leaves the work for each decision the same."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    def make() -> Any:
        repeated = RepeatAction(gymnasium.make(environment), 2)
        grey = GrayscaleObservation(ResizeObservation(repeated, (48, 48) if small else (64, 64)))
        return FrameStackObservation(grey, 2)

    heads = [128] if small else [256]
    network = {"activation_fn": nn.GELU, "net_arch": {"pi": heads, "vf": heads}}
    model = PPO(
        "CnnPolicy",
        DummyVecEnv([make] * 8),
        learning_rate=1e-4,
        n_steps=128,
        batch_size=128,
        n_epochs=10,
        use_sde=True,
        sde_sample_freq=4,
        policy_kwargs=network | ({"features_extractor_class": _SmallCnn} if small else {}),
        device="cpu",
    )
    started = time.perf_counter()
    model.learn(8 * 128)
    return Row(name, 8 * 128 / (time.perf_counter() - started), "decisions/s")


class _SmallCnn(nn.Sequential):
    """Our encoder's convolutions, in the shape of a features extractor."""

    features_dim = FEATURES

    def __init__(self, space: Any) -> None:
        convolutions = scene_convolutions(48, channels=space.shape[0])
        super().__init__(convolutions, nn.Flatten(), nn.Linear(32 * 5 * 5, FEATURES), nn.ReLU())


def commands() -> Iterator[Row]:
    """Time whole commands, from launch to exit."""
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
