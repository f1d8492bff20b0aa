"""An agent is a policy network, together with any prompt in front of it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from p3o_teleop.spec import Pixels
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.action_sets import ActionSet
from p3o_trainer.nets.images import stack_onto, to_floats, to_images
from p3o_trainer.nets.policy import ActorCritic

Percepts = tuple[Tensor, ...]
"""The output of `Agent.perceive`: tensors with one row for each image."""


class Observation(NamedTuple):
    """What an agent has seen of each car's episode so far."""

    images: Tensor
    state: Tensor
    """The recurrent state of `Agent.preprocess`."""


class Agent(nn.Module):
    """The bare policy. Subclasses put a prompt before it."""

    kind = "plain"
    """Names a built-in class in a policy file. A subclass of your own need not set it."""
    state_size = 0
    added_in_format_2: tuple[str, ...] = ()
    """Prefixes of the weights that files of format 1 lack. They have no effect while zero."""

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

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Load a policy file's or a checkpoint's weights, of any format."""
        added = {
            name: torch.zeros_like(weight)
            for name, weight in self.state_dict().items()
            if name.startswith(self.added_in_format_2)
        }
        self.load_state_dict(added | weights)

    @classmethod
    def around(cls, source: "Agent") -> "Agent":
        """Return a new agent of this kind that starts with the source's weights."""
        agent = cls(source.config)
        agent.policy.load_state_dict(source.policy.state_dict())
        return agent

    @torch.no_grad()
    def observe(
        self, frames: Pixels | Tensor, actions: Tensor, first: Tensor, last: Observation | None
    ) -> Observation:
        """Take in the frames of one decision. `actions` are the mean of those applied since `last`.

        `first` marks the cars whose episodes have just begun.
        """
        first = first.to(self.device)
        continuing = ~first[:, None]
        state = (
            last.state if last else torch.zeros(len(frames), self.state_size, device=self.device)
        )
        images, state = self.preprocess(
            frames, actions.to(self.device) * continuing, state * continuing
        )
        return Observation(
            stack_onto(last.images if last else None, images, first, self.config.stack), state
        )

    def preprocess(
        self, frames: Pixels | Tensor, actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the images for `perceive`, and the next state, which starts as zeros."""
        return to_images(frames, self.config).to(self.device), state

    def perceive(self, images: Tensor) -> Percepts:
        """Compute the frozen part. PPO calls this once per rollout step, not in every epoch."""
        return (images,)

    def features(self, percepts: Percepts) -> Tensor:
        features: Tensor = self.policy.encoder(to_floats(percepts[0]))
        return features

    def forward(self, percepts: Percepts) -> tuple[Tensor, Tensor]:
        """Return the outputs for `action_set`, and the values."""
        return self.policy.forward(self.features(percepts))

    def prompted(self, percepts: Percepts) -> Tensor | None:
        """Return the prompt's output, if that is an image."""
        return None

    @torch.no_grad()
    def act(self, images: Tensor) -> Tensor:
        """Return the most likely actions."""
        return self.likeliest(self.forward(self.perceive(images))[0])

    def likeliest(self, outputs: Tensor) -> Tensor:
        return self.action_set.to_actions(self.action_set.distribution(outputs).mode)


class CloneAgent(Agent):
    """Acts on the mean of its distribution.

    A keyboard steers in short taps, so a clone's likeliest choice is nearly always not to steer.
    """

    kind = "clone"
    added_in_format_2 = ("gas",)
    gas: Tensor
    """How far its teacher presses the gas. While this is zero, it takes the likeliest choice."""

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.register_buffer("gas", torch.tensor(0.0))

    def likeliest(self, outputs: Tensor) -> Tensor:
        steer, gas, brake = self.action_set.mean_action(outputs).unbind(1)
        mean = torch.stack([steer, gas * self.gas, brake], 1)
        return torch.where(self.gas > 0, mean, super().likeliest(outputs))
