"""An agent is a policy network, together with any prompt in front of it."""

import torch
from torch import Tensor, nn

from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.action_sets import ActionSet
from p3o_trainer.nets.images import to_floats
from p3o_trainer.nets.policy import ActorCritic

Percepts = tuple[Tensor, ...]
"""What `Agent.perceive` made of a batch of images."""


class Agent(nn.Module):
    """The bare policy. Subclasses put a prompt before it."""

    kind = "plain"
    """Names a built-in class in a policy file. A subclass of your own need not set it."""

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        self.config = config
        self.policy = ActorCritic(config)

    @property
    def action_set(self) -> ActionSet:
        return self.policy.action_set

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def is_finite(self) -> bool:
        return bool(torch.stack([weight.sum() for weight in self.parameters()]).isfinite().all())

    @classmethod
    def around(cls, source: "Agent") -> "Agent":
        """A new agent of this kind, which starts with the source's policy."""
        agent = cls(source.config)
        agent.policy.load_state_dict(source.policy.state_dict())
        return agent

    def perceive(self, images: Tensor) -> Percepts:
        """Compute the frozen part. PPO calls this once per rollout step, not in every epoch."""
        return (images,)

    def features(self, percepts: Percepts) -> Tensor:
        features: Tensor = self.policy.encoder(to_floats(percepts[0]))
        return features

    def forward(self, percepts: Percepts) -> tuple[Tensor, Tensor]:
        """The outputs for `action_set`, and the value."""
        return self.policy.forward(self.features(percepts))

    def prompted(self, percepts: Percepts) -> Tensor | None:
        """The images that the prompt made, if it makes any."""
        return None

    @torch.no_grad()
    def act(self, images: Tensor) -> Tensor:
        """The likeliest actions."""
        return self.likeliest(self.forward(self.perceive(images))[0])

    def likeliest(self, outputs: Tensor) -> Tensor:
        return self.action_set.to_actions(self.action_set.distribution(outputs).mode)
