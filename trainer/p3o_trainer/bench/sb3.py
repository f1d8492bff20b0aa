"""Stable-Baselines3's PPO with our network and settings, on the batched simulator."""

import time
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3 import PPO as SB3PPO
from stable_baselines3.common.vec_env import VecEnvWrapper
from torch import Tensor, nn

from p3o_teleop.envs.sb3 import make_vec_env
from p3o_teleop.spec import TRAINING_SEEDS, Pixels
from p3o_trainer.algos.ppo import PPO
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.images import to_images
from p3o_trainer.nets.policy import FEATURES, Encoder

_CONFIG = PolicyConfig()


def decisions_per_second(stage: PPO) -> float:
    """Each decision simulates one frame, where ours simulates four, which favours the peer."""
    env = make_vec_env(stage.num_envs, TRAINING_SEEDS.start, variant="env0", threads=1)
    model = SB3PPO(
        "MlpPolicy",
        _Halved(env, Box(0, 255, (3 * _CONFIG.size**2,), np.uint8)),
        n_steps=stage.num_steps,
        batch_size=stage.minibatch_size,
        n_epochs=stage.epochs,
        policy_kwargs={
            "features_extractor_class": _OurNetwork,
            "net_arch": [],
            "ortho_init": False,
        },
        device="cpu",
    )
    model.learn(stage.decisions_per_update)
    started, decisions = time.perf_counter(), stage.updates * stage.decisions_per_update
    model.learn(decisions, reset_num_timesteps=False)
    return decisions / (time.perf_counter() - started)


class _Halved(VecEnvWrapper):  # type: ignore[misc]
    """Gives our network's images as flat rows, so that the library does not transpose them."""

    def reset(self) -> Any:
        return _rows(self.venv.reset())

    def step_wait(self) -> Any:
        frames, rewards, dones, infos = self.venv.step_wait()
        for car in np.flatnonzero(dones):
            infos[car]["terminal_observation"] = _rows(infos[car]["terminal_observation"][None])[0]
        return _rows(frames), rewards, dones, infos


def _rows(frames: Pixels) -> Pixels:
    return to_images(frames, _CONFIG).flatten(1).numpy()


class _OurNetwork(nn.Sequential):
    """Our encoder and the layer after it, in the shape of a features extractor."""

    features_dim = FEATURES

    def __init__(self, _space: Any) -> None:
        super().__init__(Encoder(_CONFIG.size), nn.ReLU(), nn.Linear(FEATURES, FEATURES), nn.ReLU())

    def forward(self, rows: Tensor) -> Tensor:
        features = rows.view(-1, _CONFIG.size, _CONFIG.size, 3) / 255
        for layer in self:
            features = layer(features)
        return features
