"""The actor of a Stable-Baselines3 PPO or SAC policy, with the preprocessing of its wrappers.

It is plain torch, so that a run opens on a machine that does not have Stable-Baselines3.
"""

from collections import OrderedDict
from itertools import pairwise
from typing import Annotated, Literal

import torch
from msgspec import Meta, Struct
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from p3o_teleop.spec import DISCRETE_ACTIONS, HIGH, LOW, SIZE
from p3o_trainer.nets.foreign import ForeignPolicy

Activation = Literal[
    "ReLU", "Tanh", "GELU", "ELU", "LeakyReLU", "SiLU", "SELU", "Mish", "Sigmoid", "Softplus"
]
Grey = Literal["gymnasium", "opencv"]
_GREY_WEIGHTS = {"gymnasium": (0.2125, 0.7154, 0.0721), "opencv": (0.299, 0.587, 0.114)}
_WEIGHT_LIMIT = 50_000_000
_Side = Annotated[int, Meta(ge=1, le=256)]
_Width = Annotated[int, Meta(ge=1)]


class SB3Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All that is needed to rebuild the actor, so that a policy file needs no code."""

    sha256: str
    """The hash of the checkpoint."""
    height: _Side
    width: _Side
    grey: Grey | None
    stack: Annotated[int, Meta(ge=1, le=16)]
    skip: Annotated[int, Meta(ge=1, le=50)]
    divides: bool
    """Whether the network's input runs from 0 to 1, and not to 255."""
    features: _Width | None
    """The outputs of NatureCNN, or None if the image is only flattened."""
    hidden: Annotated[tuple[_Width, ...], Meta(max_length=16)]
    activation: Activation
    head: Literal["discrete", "gaussian", "sac", "sde"]
    """The source of the deviation: a parameter, a layer (SAC), or gSDE's matrix."""
    full_std: bool
    use_expln: bool
    clip_mean: float
    """A limit on the mean, or 0 for none."""
    squash: bool
    """Whether samples pass through tanh."""
    rescale: bool
    """Whether all three controls run from -1 to 1, and are mapped to CarRacing's ranges."""

    def __post_init__(self) -> None:
        # NatureCNN leaves about one value for each pixel.
        inputs = self.height * self.width * (1 if self.features else self.channels)
        sizes = [inputs, *filter(None, [self.features]), *self.hidden]
        if sum(a * b for a, b in pairwise(sizes)) > _WEIGHT_LIMIT:
            raise ValueError(f"its actor has over {_WEIGHT_LIMIT:,} weights")
        if self.features and min(self.height, self.width) < 36:
            raise ValueError("its images are too small for NatureCNN")

    @property
    def channels(self) -> int:
        return self.stack * (1 if self.grey else 3)


class SB3Policy(ForeignPolicy):
    rows: Tensor
    columns: Tensor
    low: Tensor
    high: Tensor
    table: Tensor

    def __init__(self, config: SB3Config) -> None:
        super().__init__()
        self.config, self.repeat, self.stack = config, config.skip, config.stack
        self.extractor = _nature_cnn(config, config.features) if config.features else nn.Flatten()
        sizes = [config.features or config.channels * config.height * config.width, *config.hidden]
        self.latent = nn.Sequential()
        for inputs, outputs in pairwise(sizes):
            self.latent.extend([nn.Linear(inputs, outputs), getattr(nn, config.activation)()])
        self.mean = nn.Linear(sizes[-1], len(DISCRETE_ACTIONS) if config.head == "discrete" else 3)
        if config.head == "sac":
            self.deviation = nn.Linear(sizes[-1], 3)
        elif config.head == "gaussian":
            self.log_std = nn.Parameter(torch.zeros(3))
        elif config.head == "sde":
            self.log_std = nn.Parameter(torch.zeros(sizes[-1], 3 if config.full_std else 1))
        constants = {"rows": _area_weights(config.height), "columns": _area_weights(config.width)}
        constants |= {"low": torch.tensor(LOW), "high": torch.tensor(HIGH)}
        for name, value in (constants | {"table": torch.tensor(DISCRETE_ACTIONS)}).items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, frames: Tensor) -> tuple[Tensor, None]:
        """The outputs are logits, or the means followed by the standard deviations."""
        config = self.config
        if config.grey:
            images = frames @ frames.new_tensor(_GREY_WEIGHTS[config.grey])
        else:
            images = frames.permute(0, 1, 4, 2, 3).flatten(1, 2)
        if (config.height, config.width) != (SIZE, SIZE):
            images = self.rows @ images @ self.columns.T
        latent = self.latent(self.extractor(images / 255 if config.divides else images))
        mean = self.mean(latent)
        if config.head == "discrete":
            return mean, None
        if config.clip_mean:
            mean = mean.clamp(-config.clip_mean, config.clip_mean)
        if config.head == "sde":
            weights = self.log_std.exp()
            if config.use_expln:
                weights = torch.where(self.log_std > 0, self.log_std.relu().log1p() + 1, weights)
            std = (latent.detach().square() @ weights.square() + 1e-6).sqrt().expand_as(mean)
        elif config.head == "sac":
            std = self.deviation(latent).clamp(-20, 2).exp()
        else:
            std = self.log_std.exp().expand_as(mean)
        return torch.cat([mean, std], 1), None

    def distribution(self, outputs: Tensor) -> Distribution:
        """Samples are taken before tanh, whose derivative cancels in PPO's ratio."""
        if self.config.head == "discrete":
            return Categorical(logits=outputs, validate_args=False)
        each = Normal(outputs[:, :3], outputs[:, 3:], validate_args=False)
        return Independent(each, 1, validate_args=False)

    def to_actions(self, choices: Tensor) -> Tensor:
        if self.config.head == "discrete":
            return self.table[choices]
        if self.config.squash:
            choices = choices.tanh()
        if self.config.squash or self.config.rescale:
            choices = torch.lerp(self.low, self.high, (choices + 1) / 2)
        return choices.clamp(self.low, self.high)


def _nature_cnn(config: SB3Config, features: int) -> nn.Module:
    """Return the network of Mnih et al. (2015), under the names that a checkpoint has for it."""
    cnn, height, width = nn.Sequential(), config.height, config.width
    for inputs, outputs, side, stride in (
        (config.channels, 32, 8, 4),
        (32, 64, 4, 2),
        (64, 64, 3, 1),
    ):
        cnn.extend([nn.Conv2d(inputs, outputs, side, stride), nn.ReLU()])
        height, width = (height - side) // stride + 1, (width - side) // stride + 1
    linear = nn.Sequential(nn.Linear(outputs * height * width, features), nn.ReLU())
    return nn.Sequential(OrderedDict(cnn=cnn.append(nn.Flatten()), linear=linear))


def _area_weights(size: int) -> Tensor:
    """Return the matrix that resizes one axis of a frame by area, as Gymnasium's wrapper does."""
    edges, pixels = torch.linspace(0, SIZE, size + 1)[:, None], torch.arange(SIZE)
    overlap = edges[1:].minimum(pixels + 1) - edges[:-1].maximum(pixels)
    return overlap.clamp(min=0) * size / SIZE
