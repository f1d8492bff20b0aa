"""PPO's decisions a second, driving and updating both."""

import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from statistics import harmonic_mean
from typing import Any

import gymnasium
from gymnasium.wrappers import (
    FrameStackObservation,
    GrayscaleObservation,
    RepeatAction,
    ResizeObservation,
)
from torch import nn

from p3o_trainer.api import pretrain
from p3o_trainer.bench.rows import Row
from p3o_trainer.nets.policy import FEATURES, scene_convolutions
from p3o_trainer.runs import Run

_FAST = "P3O/CarRacingFast-v0"


def measure() -> Iterator[Row]:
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
