"""The two prompts that go before a frozen policy."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.agent import Agent, Percepts
from p3o_trainer.nets.images import scene_rows, to_floats, to_levels
from p3o_trainer.nets.policy import FEATURES, Encoder, convolve, initialise


class PromptTransformer(nn.Module):
    """The paper's prompt: four 4×4 convolutions of stride 2, and a linear layer."""

    def __init__(self, size: int) -> None:
        super().__init__()
        widths = 3, 8, 16, 32, 64
        self.convolutions = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.convolutions += nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.ReLU(True))
        self.output = nn.Linear(widths[-1] * (size // 16) ** 2, FEATURES)
        initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.output(convolve(self.convolutions, images))
        return features


class PromptedAgent(Agent):
    """The paper's prompt makes the features that the source's encoder would."""

    kind = "prompt-transformer"

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.prompt = PromptTransformer(config.size)

    def features(self, percepts: Percepts) -> Tensor:
        return self.prompt.forward(to_floats(percepts[0]))


class Repaint(nn.Module):
    """Gives each pixel the colour that it would have in the source, once it is fitted."""

    fitted: Tensor
    mean: Tensor
    spread: Tensor
    stand_ins: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.rows = scene_rows(size)
        self.network = nn.Sequential(nn.Linear(3, 16), nn.ReLU(True), nn.Linear(16, 3))
        self.register_buffer("fitted", torch.tensor(False))
        # Of the target's colours.
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("spread", torch.ones(3))
        # For each pixel, itself or, under an overlay, the nearest one that shows the scene.
        self.register_buffer("stand_ins", torch.arange(self.rows * size))

    def recolour(self, colours: Tensor) -> Tensor:
        recoloured: Tensor = self.network((colours - self.mean) / self.spread)
        return recoloured

    def forward(self, images: Tensor) -> Tensor:
        if not self.fitted:
            return images
        scene = self.recolour(images.flatten(1, 2).index_select(1, self.stand_ins)).clamp(-1, 1)
        return torch.cat([scene.unflatten(1, (self.rows, -1)), images[:, self.rows :]], 1)


class RepaintedAgent(Agent):
    """The whole source sees a repainted image, and a correction is added to its features.

    The correction starts at zero. It sees both images, and mends what colour cannot explain.
    """

    kind = "repaint"

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.repaint = Repaint(config.size)
        self.correction = Encoder(config.size, channels=6)
        nn.init.zeros_(self.correction.output.weight)

    @torch.no_grad()
    def take_over(self, source: Agent) -> None:
        """The correction borrows the source's convolutions, which already know a road."""
        super().take_over(source)
        theirs = source.policy.encoder.state_dict()
        for name, weight in self.correction.named_parameters():
            if not name.startswith("output"):
                weight.zero_()[tuple(map(slice, theirs[name].shape))] = theirs[name]

    def perceive(self, images: Tensor) -> Percepts:
        repainted = self.repaint(to_floats(images))
        return torch.cat([to_levels(repainted), images], 3), self.policy.encoder(repainted)

    def features(self, percepts: Percepts) -> Tensor:
        both, source_features = percepts
        return source_features + self.correction.forward(to_floats(both))

    def prompted(self, percepts: Percepts) -> Tensor:
        return percepts[0][..., :3]
