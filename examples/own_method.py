"""A method of your own: fit the source's first layers to the data, then tune all with PPO.

p3o transfer laps --out run --method examples/own_method.py:method
"""

import torch

from p3o_trainer.algos.ppo import PPO
from p3o_trainer.algos.stage import Learner, Materials, Stage
from p3o_trainer.methods import Method
from p3o_trainer.nets.agent import Percepts


class MatchFeatures(Learner):
    """Moves the mean of the features in the target to where it was in the source."""

    def __init__(self, materials: Materials) -> None:
        super().__init__()
        self.agent, self.images = materials.agent, materials.demonstrations.images
        self.wanted = self.mean_features((materials.source_images(500),))
        self.optimise(self.agent.policy.encoder.convolutions.parameters(), rate=1e-3)

    def mean_features(self, percepts: Percepts) -> torch.Tensor:
        return self.agent.features(percepts).mean(0)

    def update(self, progress: float) -> float:
        batch = self.images[torch.randint(len(self.images), (128,))]
        return self.descend((self.mean_features((batch,)) - self.wanted).square().mean(), progress)


class Match(Stage, frozen=True, kw_only=True):
    def start(self, materials: Materials) -> Learner:
        return MatchFeatures(materials)


def method() -> Method:
    match = Match(name="match", updates=100)
    tune = PPO(name="tune", trains="policy", updates=800, score_every=48, patience=3)
    return Method(stages=(match, tune))
