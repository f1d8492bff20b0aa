"""Fits the colour prompt, for demonstrations whose path cannot be recovered."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, mse_loss

from p3o_teleop.spec import STEER, STEERING_LOCK, ZOOM_IN_FRAMES
from p3o_trainer.algos.stage import (
    Count,
    DemoEpisode,
    Fit,
    Learner,
    Materials,
    Positive,
    Stage,
    correlation,
)
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.images import to_floats, to_images
from p3o_trainer.nets.prompts import Repaint
from p3o_trainer.nets.road import RoadPrompt

_IMAGES = 1000
"""The number of images sampled from each of the source and the target."""
_MIN_AGREEMENT, _MIN_AGREEMENT_IF_WHOLE = 0.15, 0.35
"""The least correlation of the agent's steering with the driver's. An episode with every frame
should have had a path, so its actions may be wrong, and it needs more."""
_MIN_LAYOUT = 0.75
"""The least correlation of the mean recoloured image with the source's."""


class Align(Stage, frozen=True, kw_only=True):
    """Matches the source in where the road tends to lie, and in how much of it shows.

    This holds only if the camera is the source's and colour tells the road from the ground.
    """

    relative: bool = False
    """Use the contrast within each frame, for variants whose colours change."""
    rate: Positive = 2e-2
    pixels: Count = 2048
    """The number of pixels in each update."""
    warm_up: float = 0.25
    """The share of the stage that uses position alone, which settles which colour is the road."""
    palette_weight: float = 2.0
    """The weight of the distance between the colours, relative to the mean image's error."""

    def start(self, materials: Materials) -> Learner:
        return Alignment(self, materials)


class Alignment(Learner):
    def __init__(self, stage: Align, materials: Materials) -> None:
        super().__init__()
        self.agent, shown = materials.agent, materials.demonstrations
        (repaint,) = (part for part in self.agent.modules() if isinstance(part, Repaint))
        (road,) = (part for part in self.agent.modules() if isinstance(part, RoadPrompt))
        road.fitted.fill_(False)
        self.stage, self.repaint = stage, repaint
        is_whole = all(episode.stride == 1 for episode in shown.episodes)
        self.needed = _MIN_AGREEMENT_IF_WHOLE if is_whole else _MIN_AGREEMENT
        overlaid = _overlaid(shown.episodes[0], self.agent.config)
        repaint.stand_ins[:] = _nearest_shown(overlaid[: repaint.rows])
        repaint.relative.fill_(stage.relative)
        self.places = torch.unique(repaint.stand_ins)

        on_road = shown.on_road.nonzero()[:, 0]
        rows = on_road[torch.randperm(len(on_road))[:_IMAGES]]
        self.images, self.actions = shown.images[rows], shown.actions[rows]
        self.target = repaint.describe(to_floats(self.images))
        self.source = materials.source_images(_IMAGES)[:, : repaint.rows].flatten(1, 2)
        self.mean_source = to_floats(self.source).mean(0)

        descriptions, _ = self._sample(20_000)
        repaint.mean[:], repaint.spread[:] = descriptions.mean(0), descriptions.std(0) + 0.01
        repaint.fitted.fill_(True)
        repaint.hidden.reset_parameters()
        repaint.output.reset_parameters()
        self.optimise(repaint.parameters(), stage.rate)

    def update(self, progress: float) -> float:
        descriptions, places = self._sample(self.stage.pixels)
        repainted = self.repaint.recolour(descriptions)
        loss = mse_loss(repainted, self.mean_source[places])
        if progress >= self.stage.warm_up:
            wanted = to_floats(self.source[torch.randint_like(places, len(self.source)), places])
            loss = loss + self.stage.palette_weight * sliced_wasserstein(repainted, wanted)
        return self.descend(loss, progress)

    @torch.no_grad()
    def assess(self) -> Fit:
        """Colours match in a mirror too, so this compares steering, which it never fits."""
        images, actions = self.images, self.actions
        agreement = 0.0
        if len(images) > 1:
            stacked = torch.split(images.repeat(1, 1, 1, self.agent.config.stack), 64)
            steering = torch.cat([self.agent.act(batch) for batch in stacked])[:, STEER]
            both = torch.stack([steering.clamp(-STEERING_LOCK, STEERING_LOCK), actions[:, STEER]])
            agreement = float(both.corrcoef()[0, 1].nan_to_num())
        mean = self.repaint.recolour(self.target[:200]).mean(0)
        if correlation(mean[self.places], self.mean_source[self.places]) < _MIN_LAYOUT:
            cause = "put the road where the source has it"
        elif agreement < self.needed:
            cause = f"make the policy steer as they do (fit {agreement:.2f}, needs {self.needed})"
        else:
            return Fit(agreement, None)
        return Fit(
            agreement,
            f"the episodes have no usable path, and recolouring alone does not {cause}; record "
            "every frame of a lap, or leave out --offline",
        )

    def _sample(self, count: int) -> tuple[Tensor, Tensor]:
        places = self.places[torch.randint(len(self.places), (count,))]
        return self.target[torch.randint_like(places, len(self.target)), places], places


def sliced_wasserstein(points: Tensor, others: Tensor, slices: int = 4) -> Tensor:
    """The earth mover's distance between two equally large sets, along random directions."""
    directions = torch.randn(slices, points.shape[1], device=points.device)
    directions /= directions.norm(dim=1, keepdim=True)
    ours, theirs = (directions @ points.T).sort().values, (directions @ others.T).sort().values
    return (ours - theirs).abs().mean()


def _nearest_shown(hidden: Tensor) -> Tensor:
    """For each pixel, the flat index of the nearest that is not hidden."""
    places = torch.ones_like(hidden).nonzero().float()
    shown = (~hidden | hidden.all()).flatten().nonzero()[:, 0]
    return shown[torch.cdist(places, places[shown]).argmin(1)]


def _overlaid(episode: DemoEpisode, config: PolicyConfig) -> Tensor:
    """Return the pixels that never change, even in the opening zoom, and their neighbours."""
    last = len(episode.actions) - 1
    opening = torch.linspace(0, min(ZOOM_IN_FRAMES // episode.stride, last), 12)
    rows = torch.cat([opening, torch.linspace(0, last, 24)]).long()
    low, high = to_images(episode.frames(rows.numpy()).numpy(), config).aminmax(dim=0)
    still = (low == high).all(2)
    return max_pool2d(still[None].float(), 3, 1, 1)[0].bool()
