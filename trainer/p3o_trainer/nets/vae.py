"""LUSR's autoencoder, which splits an image into content and style, and the agent built on it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.agent import Agent, Percepts
from p3o_trainer.nets.images import gauge_count, gauges_of, scene_rows, to_floats
from p3o_trainer.nets.policy import (
    FEATURES,
    SCENE_FEATURES,
    convolve,
    initialise,
    scene_convolutions,
)

CONTENT, STYLE = 16, 8
"""Dimensions of the two codes."""


class Codes(NamedTuple):
    content: Tensor
    log_variance: Tensor
    """The log variance of the content code."""
    style: Tensor


class CodeEncoder(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.convolutions = scene_convolutions(size)
        self.codes = nn.Sequential(
            nn.Linear(SCENE_FEATURES, FEATURES), nn.ReLU(), nn.Linear(FEATURES, 2 * CONTENT + STYLE)
        )
        initialise(self)
        initialise(self.codes[-1], gain=0.1)

    def forward(self, scenes: Tensor) -> Codes:
        codes = self.codes(convolve(self.convolutions, scenes))
        return Codes(*codes.split([CONTENT, CONTENT, STYLE], 1))


class CodeDecoder(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.patch = size // 12
        self.maps = nn.Sequential(
            nn.Linear(CONTENT + STYLE, FEATURES),
            nn.ReLU(),
            nn.Linear(FEATURES, 12 * 12 * 16),
            nn.ReLU(),
            nn.Unflatten(1, (12, 12, 16)),
            nn.Linear(16, self.patch**2 * 3),
        )

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        patches: Tensor = self.maps(torch.cat([content, style], 1))
        rows = torch.unflatten(patches, 3, (self.patch, -1)).transpose(2, 3)
        return rows.reshape(len(content), 12 * self.patch, 12 * self.patch, 3)


def without_dashboard(images: Tensor) -> Tensor:
    scenes = to_floats(images)
    scenes[:, scene_rows(images.shape[1]) :] = 0
    return scenes


class ContentAgent(Agent):
    """The policy sees the frozen content code and the dashboard."""

    kind = "content"

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.coder = CodeEncoder(config.size)
        inputs = CONTENT + gauge_count(config.size)
        self.policy.encoder = nn.Sequential(
            nn.Linear(inputs, FEATURES), nn.ReLU(), nn.Linear(FEATURES, FEATURES)
        )
        initialise(self.policy.encoder)

    def perceive(self, images: Tensor) -> Percepts:
        content = self.coder.forward(without_dashboard(images)).content
        return (torch.cat([content, gauges_of(to_floats(images))], 1),)

    def features(self, percepts: Percepts) -> Tensor:
        features: Tensor = self.policy.encoder(percepts[0])
        return features
