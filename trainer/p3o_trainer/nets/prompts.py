"""The paper's prompt, the colour prompt, and the agents that put prompts before a policy."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from p3o_teleop.spec import Pixels
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.agent import Agent, Percepts
from p3o_trainer.nets.images import (
    gauge_count,
    gauges_of,
    scene_rows,
    to_floats,
    to_levels,
    to_tensor,
)
from p3o_trainer.nets.policy import FEATURES, Encoder, convolve, initialise
from p3o_trainer.nets.road import RoadPrompt


class PromptTransformer(nn.Module):
    """The paper's prompt: four 4×4 convolutions of stride 2, and a linear layer.

    The linear layer also reads the dashboard, whose few pixels the convolutions are slow to find.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        widths = 3, 8, 16, 32, 64
        self.convolutions = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.convolutions += nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.ReLU(True))
        self.output = nn.Linear(widths[-1] * (size // 16) ** 2 + gauge_count(size), FEATURES)
        initialise(self)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.output(
            torch.cat([convolve(self.convolutions, images), gauges_of(images)], 1)
        )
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
    relative: Tensor
    mean: Tensor
    spread: Tensor
    stand_ins: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.rows = scene_rows(size)
        self.hidden, self.output = nn.Linear(3, 16), nn.Linear(16, 3)
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("relative", torch.tensor(False))
        # Of the target's descriptions.
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("spread", torch.ones(3))
        # For each pixel, itself or, under an overlay, the nearest one that shows the scene.
        self.register_buffer("stand_ins", torch.arange(self.rows * size))

    def describe(self, images: Tensor) -> Tensor:
        """Three numbers for each pixel of the scene: its colour, or its contrast if `relative`."""
        colours = images.flatten(1, 2).index_select(1, self.stand_ins)
        return _contrasts(colours, self.rows) if self.relative else colours

    def recolour(self, descriptions: Tensor) -> Tensor:
        # Standardising the few weights, and not the many pixels, gives the same in half the time.
        weight = self.hidden.weight / self.spread
        hidden = linear(descriptions.view(-1, 3), weight, self.hidden.bias - weight @ self.mean)
        return self.output.forward(hidden.relu_()).view_as(descriptions)

    def forward(self, images: Tensor) -> Tensor:
        if not self.fitted:
            return images
        scene = self.recolour(self.describe(images)).clamp(-1, 1)
        return torch.cat([torch.unflatten(scene, 1, (self.rows, -1)), images[:, self.rows :]], 1)


def _contrasts(colours: Tensor, rows: int) -> Tensor:
    """Each pixel's offset from the frame's usual colour, along and across that of the way ahead.

    This stays the same when the palette does not.
    """
    few = colours[:, ::7]  # Their median is taken with `topk`, since ONNX has no median.
    offsets = colours - few.topk(few.shape[1] // 2 + 1, 1, sorted=False).values.amin(1, True)
    scene = torch.unflatten(offsets, 1, (rows, -1))
    size = scene.shape[2]
    ahead = scene[:, size // 2 : size * 2 // 3, size * 3 // 8 : size * 5 // 8].mean((1, 2))
    along = (offsets @ normalize(ahead, dim=1)[:, :, None])[..., 0]
    across = (offsets.square().sum(2) - along.square()).relu().sqrt()
    sample = along[:, ::7]
    full = sample.topk(sample.shape[1] // 12, sorted=False).values.amin(1, keepdim=True)
    parts = torch.stack([along, across, torch.zeros_like(along)], 2)
    return (parts / full.clamp(min=0.05)[..., None]).clamp(-2, 2)


class RepaintedAgent(Agent):
    """The whole source sees a repainted image, and a correction is added to its features.

    Either the road prompt or the colour prompt paints the image, whichever was fitted last. The
    correction starts at zero and sees both the painted image and the target's. Step 2 trains it.
    """

    kind = "repaint"
    state_size = RoadPrompt.state_size
    added_in_format_2 = ("road.",)

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.repaint = Repaint(config.size)
        self.correction = Encoder(config.size, channels=6)
        nn.init.zeros_(self.correction.output.weight)
        self.road = RoadPrompt(config.size, config.repeat)

    @classmethod
    def around(cls, source: Agent) -> Agent:
        """The correction borrows the source's convolutions, which already know a road."""
        agent, theirs = super().around(source), source.policy.encoder.state_dict()
        for name, weight in agent.get_submodule("correction").state_dict().items():
            if not name.startswith("output"):
                weight.zero_()[tuple(map(slice, theirs[name].shape))] = theirs[name]
        return agent

    def preprocess(
        self, frames: Pixels | Tensor, actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """With the road prompt, an image has six channels: the painted ones, then the target's."""
        images, state = super().preprocess(frames, actions, state)
        if self.road.fitted:
            painted, state = self.road(to_tensor(frames).to(self.device), actions, state)
            images = torch.cat([painted, images], 3)
        return images, state

    def perceive(self, images: Tensor) -> Percepts:
        if images.shape[3] == 6:
            return images, self.policy.encoder(to_floats(images[..., :3].contiguous()))
        repainted = self.repaint(to_floats(images))
        return torch.cat([to_levels(repainted), images], 3), self.policy.encoder(repainted)

    def features(self, percepts: Percepts) -> Tensor:
        both, source_features = percepts
        return source_features + self.correction.forward(to_floats(both))

    def prompted(self, percepts: Percepts) -> Tensor:
        return percepts[0][..., :3]
