"""The driving policy, in the paper's parts: encoder, policy layer, action layer, value layer."""

import math

import torch
from torch import Tensor, nn

from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.action_sets import ActionSet, DiscreteActions, GaussianActions
from p3o_trainer.nets.images import gauge_count, gauges_of

FEATURES = 128
SCENE_FEATURES = 32 * 5 * 5
_GAUGE_FEATURES = 32


def initialise(module: nn.Module, gain: float = math.sqrt(2)) -> None:
    """Initialise weights orthogonally, and put convolutions in the CPU's fastest layout."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            weight = nn.init.orthogonal_(torch.empty(layer.weight.shape), gain)
            is_conv = weight.dim() == 4
            layer.weight.data = weight.to(memory_format=torch.channels_last) if is_conv else weight
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def convolve(convolutions: nn.Module, images: Tensor) -> Tensor:
    """Apply convolutions to (N, height, width, channels), and flatten, copying nothing."""
    maps: Tensor = convolutions(images.permute(0, 3, 1, 2))
    return maps.permute(0, 2, 3, 1).flatten(1)


def scene_convolutions(size: int, channels: int = 3) -> nn.Module:
    """Return layers that give 32 maps of 5×5. The first has no overlap, which trains faster."""
    return nn.Sequential(
        nn.Conv2d(channels, 16, kernel_size=size // 12, stride=size // 12),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, kernel_size=4, stride=2),
        nn.ReLU(inplace=True),
    )


class Encoder(nn.Module):
    def __init__(self, size: int, channels: int = 3) -> None:
        super().__init__()
        self.convolutions = scene_convolutions(size, channels)
        self.gauges = nn.Linear(gauge_count(size), _GAUGE_FEATURES)
        self.output = nn.Linear(SCENE_FEATURES + _GAUGE_FEATURES, FEATURES)
        initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        both = torch.cat([convolve(self.convolutions, images), self.gauges(gauges_of(images))], 1)
        features: Tensor = self.output(both)
        return features


class ActorCritic(nn.Module):
    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        self.encoder: nn.Module = Encoder(config.size)
        self.trunk = nn.Sequential(
            nn.LayerNorm(FEATURES), nn.ReLU(), nn.Linear(FEATURES, FEATURES), nn.ReLU()
        )
        self.action_set: ActionSet = (
            DiscreteActions(config) if config.actions == "discrete" else GaussianActions()
        )
        self.action = nn.Linear(FEATURES, self.action_set.width)
        self.value = nn.Linear(FEATURES, 1)
        initialise(self.trunk)
        initialise(self.action, gain=0.01)
        initialise(self.value, gain=1.0)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The action layer's outputs and the value, from an encoder's or a prompt's features."""
        hidden = self.trunk(features)
        return self.action(hidden), self.value(hidden).squeeze(1)
