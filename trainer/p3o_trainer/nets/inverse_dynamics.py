"""PAD's agent: a policy whose convolutions also serve to tell which action joined two images."""

import torch
from torch import Tensor, nn

from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.agent import Agent
from p3o_trainer.nets.images import scene_rows, to_floats
from p3o_trainer.nets.policy import FEATURES, SCENE_FEATURES, convolve, initialise


class InverseDynamicsAgent(Agent):
    kind = "inverse-dynamics"

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.head = nn.Sequential(
            nn.Linear(2 * SCENE_FEATURES, FEATURES),
            nn.LayerNorm(FEATURES),
            nn.ReLU(),
            nn.Linear(FEATURES, self.action_set.width),
        )
        initialise(self.head)
        initialise(self.head[-1], gain=0.01)

    @property
    def convolutions(self) -> nn.Module:
        return self.get_submodule("policy.encoder.convolutions")

    def dynamics_loss(self, images: Tensor, actions: Tensor, next_images: Tensor) -> Tensor:
        """Return the actions' negative log-likelihood. The dashboard would give them away."""
        both = torch.cat([images, next_images])
        both[:, scene_rows(self.config.size) :] = 0
        before, after = convolve(self.convolutions, to_floats(both)).chunk(2)
        guess = self.action_set.distribution(self.head(torch.cat([before, after - before], 1)))
        loss: Tensor = -guess.log_prob(self.action_set.to_choices(actions)).mean()
        return loss
