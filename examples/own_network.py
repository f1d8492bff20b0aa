"""A method with its own network, whose output is added to the frozen source's features.

p3o transfer laps --out run --method examples/own_network.py:method
p3o eval run --method examples/own_network.py:method
"""

from torch import Tensor, nn

from p3o_trainer.algos.bc import BC
from p3o_trainer.algos.ppo import PPO
from p3o_trainer.config import PolicyConfig
from p3o_trainer.methods import Method
from p3o_trainer.nets.agent import Agent, Percepts
from p3o_trainer.nets.images import to_floats


class ResidualAgent(Agent):
    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        patch = config.size // 12
        self.residual = nn.Sequential(
            nn.Conv2d(3, 16, patch, stride=patch),  # (N, 16, 12, 12)
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, stride=2),  # (N, 32, 5, 5)
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 5 * 5, 128),
        )

    def perceive(self, images: Tensor) -> Percepts:
        """The source's encoder is frozen, so PPO can reuse its output in every epoch."""
        return images, self.policy.encoder(to_floats(images))

    def features(self, percepts: Percepts) -> Tensor:
        images, source_features = percepts
        return source_features + self.residual(to_floats(images).permute(0, 3, 1, 2))


def method() -> Method:
    imitate = BC(name="imitate", trains="residual", updates=300)
    tune = PPO(name="tune", trains="residual", updates=100, score_every=48)
    return Method(agent=ResidualAgent, stages=(imitate, tune))
