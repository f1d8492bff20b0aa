"""A Stable-Baselines3 policy on grey, stacked frames, as a source for p3o.

python examples/sb3_source.py        # trains it in env0, and writes sb3-source.zip
p3o transfer laps --out run --source examples/sb3_source.py:source
p3o eval run --source examples/sb3_source.py:source
"""

import sys
from collections import deque

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn
from torch.distributions import Categorical
from torch.nn.functional import avg_pool2d

from p3o_trainer.nets.foreign import ForeignPolicy

MODEL = "sb3-source.zip"
REPEAT, STACK = 4, 2
PEDALS = ((0, 0), (1, 0), (0, 0.8))
ACTIONS = torch.tensor([(steer, *pedal) for steer in (-1, -0.1, 0, 0.1, 1) for pedal in PEDALS])


def grey(frames: Tensor) -> Tensor:
    """(N, stack, 96, 96, 3) to (N, stack, 48, 48). It is in torch, so that gradients pass."""
    return avg_pool2d(frames @ frames.new_tensor([0.299, 0.587, 0.114]), 2)


class Source(ForeignPolicy):
    variant, repeat, stack = "env0", REPEAT, STACK

    def __init__(self) -> None:
        super().__init__()
        self.network = PPO.load(MODEL, device="cpu").policy

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.extract_features(grey(frames))
        for_action, for_value = self.network.mlp_extractor(features)
        return self.network.action_net(for_action), self.network.value_net(for_value)

    def distribution(self, outputs: Tensor) -> Categorical:
        return Categorical(logits=outputs)

    def to_actions(self, choices: Tensor) -> Tensor:
        return ACTIONS[choices.cpu()]


def source() -> Source:
    return Source()


# The rest is ordinary Stable-Baselines3 training, on the fast simulator.


class GreyStack(gymnasium.Wrapper):
    """Holds each action, and ends an episode that has stopped finding tiles."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("p3o_teleop:P3O/CarRacingFast-v0", variant="env0"))
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))
        self.observation_space = gymnasium.spaces.Box(0, 255, (STACK, 48, 48), np.uint8)

    def reset(self, **options):
        frame, info = self.env.reset(seed=int(np.random.randint(20_000, 1_000_000)))
        self.greys, self.idle = deque(maxlen=STACK), 0
        return [self.stacked(frame) for _ in range(STACK)][-1], info

    def step(self, choice):
        total = 0.0
        for _ in range(REPEAT):
            frame, reward, terminated, truncated, info = self.env.step(ACTIONS[choice].numpy())
            total += reward
            if terminated or truncated:
                break
        self.idle = 0 if total > 0 else self.idle + 1
        ended = self.idle > 12 or total < -50
        return self.stacked(frame), total / 50, ended, terminated or truncated, info

    def stacked(self, frame):
        self.greys.append(grey(torch.from_numpy(frame)[None].float())[0].byte().numpy())
        return np.stack(self.greys)


class SmallCnn(BaseFeaturesExtractor):
    def __init__(self, space) -> None:
        super().__init__(space, 128)
        self.layers = nn.Sequential(
            *(nn.Conv2d(STACK, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(800, 128), nn.LayerNorm(128), nn.ReLU()),
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(2 * observations - 1)


if __name__ == "__main__":
    model = PPO(
        "CnnPolicy",
        make_vec_env(GreyStack, 32),
        learning_rate=lambda remaining: 1e-3 * remaining,
        n_steps=64,
        batch_size=256,
        n_epochs=3,
        gamma=0.98,
        gae_lambda=0.9,
        ent_coef=0.005,
        policy_kwargs={"features_extractor_class": SmallCnn, "net_arch": [128]},
        seed=0,
    )
    model.learn(int(sys.argv[1]) if sys.argv[1:] else 300_000).save(MODEL)
