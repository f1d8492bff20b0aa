"""Stable-Baselines3's PPO with RL Zoo's settings for CarRacing, on the batched simulator."""

import cv2
import numpy as np
from gymnasium.spaces import Box
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize
from torch import nn

from p3o_teleop.envs.sb3 import make_vec_env

SIDE, DECISIONS = 64, 4_000_000


def grey(frame):
    small = cv2.resize(frame, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)[..., None]


class SkipAndGrey(VecEnvWrapper):
    """Holds each action for two frames, and shows the second in grey."""

    def __init__(self, venv):
        super().__init__(venv, Box(0, 255, (SIDE, SIDE, 1), np.uint8))

    def reset(self):
        return np.stack([grey(frame) for frame in self.venv.reset()])

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        _, first_rewards, first_dones, first_infos = self.venv.step(self._actions)
        frames, rewards, dones, infos = self.venv.step(self._actions)
        for car in np.flatnonzero(first_dones):  # Its second frame belongs to the next episode.
            rewards[car], dones[car], infos[car] = 0, True, first_infos[car]
        for car in np.flatnonzero(dones):
            infos[car]["terminal_observation"] = grey(infos[car]["terminal_observation"])
        return np.stack([grey(frame) for frame in frames]), first_rewards + rewards, dones, infos


def make_model(variant, seed):
    env = VecFrameStack(SkipAndGrey(make_vec_env(8, variant=variant, threads=1)), 2)
    network = {"activation_fn": nn.GELU, "net_arch": {"pi": [256], "vf": [256]}}
    return PPO(
        "CnnPolicy",
        VecNormalize(env, norm_obs=False),
        learning_rate=lambda remaining: 1e-4 * remaining,
        n_steps=512,
        batch_size=128,
        n_epochs=10,
        use_sde=True,
        sde_sample_freq=4,
        policy_kwargs=network | {"log_std_init": -2, "ortho_init": False},
        seed=seed,
        device="cpu",
    )


class ZooPolicy:
    """The model as `p3o_trainer.evaluate` takes it, with the preprocessing of its training."""

    def __init__(self, model):
        self._model = model

    def reset(self):
        self._frames, self._last = 0, np.zeros((SIDE, SIDE, 1), np.uint8)

    def __call__(self, frame):
        if self._frames % 2 == 0:
            stack = np.concatenate([self._last, image := grey(frame)], 2)
            self._action, self._last = self._model.predict(stack, deterministic=True)[0], image
        self._frames += 1
        return self._action
