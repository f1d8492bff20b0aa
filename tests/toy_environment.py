"""A small environment that is not a CarRacing, and ways in which one can be broken."""

import os
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import RescaleAction, TimeLimit


class Toy(gymnasium.Env):
    """A grey 64×48 frame shows the seed and the step. The reward is the brake, minus 2."""

    action_space = Box(np.float32([-1, 0, 0]), np.float32([1, 1, 1]))
    observation_space = Box(0, 255, (48, 64), np.uint8)

    def __init__(self, on_step_30=lambda step: step, seconds=0):
        self._on_step_30, self._seconds = on_step_30, seconds

    def reset(self, *, seed=None, options=None):
        self._seed, self._steps = seed, 0
        return self._frame(), {}

    def step(self, action):
        time.sleep(self._seconds)
        self._steps += 1
        step = self._frame(), action[2] - 2, False, False, {}
        return self._on_step_30(step) if self._steps == 30 else step

    def _frame(self):
        frame = np.full((48, 64), self._steps % 256, np.uint8)
        frame[24:] = self._seed % 256
        return frame


def short():
    return TimeLimit(Toy(), 42)


def slow():
    return Toy(seconds=0.04)


def raises():
    return Toy(lambda step: 1 / 0)


def hangs():
    return Toy(lambda step: time.sleep(600))


def crashes():
    return Toy(lambda step: os._exit(3))


def stacked():
    return Toy(lambda step: (np.zeros((4, 96, 96, 3)), *step[1:]))


def old_api():
    return Toy(lambda step: step[:4])


def nan_reward():
    return Toy(lambda step: (step[0], np.nan, *step[2:]))


def discrete():
    env = Toy()
    env.action_space = Discrete(5)
    return env


def rescaled():
    return RescaleAction(Toy(), np.float32(-1), np.float32(1))


def nothing():
    return None
