"""How a network's outputs become CarRacing's actions, and a driver's actions become labels."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.nn.functional import pad

from p3o_teleop.spec import BRAKE, GAS, STEER, STEERING_LOCK
from p3o_trainer.config import PolicyConfig

_PEDAL_NAMES = ("brake", "coast", "gas")
_NEVER = -1e4  # a logit


class ActionSet(nn.Module, ABC):
    """A choice is a sample of the policy's distribution; an action is what the car is given."""

    width: int
    """How many outputs the network needs."""

    @abstractmethod
    def distribution(self, outputs: Tensor) -> Distribution: ...

    @abstractmethod
    def to_actions(self, choices: Tensor) -> Tensor: ...

    @abstractmethod
    def to_choices(self, actions: Tensor) -> Tensor: ...

    def mean_action(self, outputs: Tensor) -> Tensor:
        return self.to_actions(self.distribution(outputs).mean)

    def describe(self, outputs: Tensor) -> dict[str, float]:
        """For one frame, the probability of each named choice, if choices have names."""
        return {}


class DiscreteActions(ActionSet):
    """One steering angle and one pedal, chosen independently."""

    steering: Tensor
    pedals: Tensor

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        self.register_buffer("steering", torch.tensor(config.steering), persistent=False)
        self.register_buffer("pedals", torch.tensor(config.pedals), persistent=False)
        self.names = [*(f"steer {angle:g}" for angle in config.steering), *_PEDAL_NAMES]
        self.width = len(self.names)

    def distribution(self, outputs: Tensor) -> Distribution:
        longest = max(len(self.steering), len(self.pedals))
        parts = [
            pad(part, (0, longest - part.shape[1]), value=_NEVER) for part in self._split(outputs)
        ]
        both = Categorical(logits=torch.stack(parts, 1), validate_args=False)
        return Independent(both, 1, validate_args=False)

    def to_actions(self, choices: Tensor) -> Tensor:
        return torch.cat([self.steering[choices[:, :1]], self.pedals[choices[:, 1]]], 1)

    def to_choices(self, actions: Tensor) -> Tensor:
        """Rounds at random, so that on average the choices do what an analog driver did."""
        angles = self.steering.clamp(-STEERING_LOCK, STEERING_LOCK)
        steering = _round_at_random(actions[:, STEER], angles)
        pushes = self.pedals[:, 0] - self.pedals[:, 1]
        pedal = _round_at_random(actions[:, GAS] - actions[:, BRAKE], pushes)
        return torch.stack([steering, pedal], 1)

    def mean_action(self, outputs: Tensor) -> Tensor:
        steering, pedals = (part.softmax(1) for part in self._split(outputs))
        angles = self.steering.clamp(-STEERING_LOCK, STEERING_LOCK)
        return torch.cat([steering @ angles[:, None], pedals @ self.pedals], 1)

    def describe(self, outputs: Tensor) -> dict[str, float]:
        probabilities = torch.cat([part.softmax(1) for part in self._split(outputs)], 1)
        return dict(zip(self.names, probabilities[0].tolist(), strict=True))

    def _split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[:, : len(self.steering)], outputs[:, len(self.steering) :]


class GaussianActions(ActionSet):
    """The paper's actions. The choices are steering, in units of full lock, and gas less brake."""

    width = 2

    def __init__(self) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((self.width,), -0.7))

    def distribution(self, outputs: Tensor) -> Distribution:
        each = Normal(outputs, self.log_std.exp(), validate_args=False)
        return Independent(each, 1, validate_args=False)

    def to_actions(self, choices: Tensor) -> Tensor:
        steer, push = choices.clamp(-1, 1).unbind(1)
        return torch.stack([STEERING_LOCK * steer, push.relu(), 0.8 * (-push).relu()], 1)

    def to_choices(self, actions: Tensor) -> Tensor:
        push = actions[:, GAS] - actions[:, BRAKE] / 0.8
        return torch.stack([actions[:, STEER] / STEERING_LOCK, push], 1).clamp(-1, 1)


def _round_at_random(values: Tensor, levels: Tensor) -> Tensor:
    """Round each value stochastically to a neighbouring level, and return its index."""
    thresholds = levels[:-1] + torch.rand_like(values)[:, None] * levels.diff()
    return (values[:, None] > thresholds).sum(1)
