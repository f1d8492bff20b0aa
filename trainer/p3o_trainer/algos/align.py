"""Fits the repaint prompt, so that the demonstration looks as the source's driving does."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, mse_loss

from p3o_teleop.spec import ZOOM_IN_FRAMES
from p3o_trainer.algos.stage import Count, Learner, Materials, Positive, Stage
from p3o_trainer.nets.images import to_floats
from p3o_trainer.nets.prompts import Repaint

_PROBE_CARS = 2
_IMAGES = 1000
"""Of each look."""


class Align(Stage, frozen=True, kw_only=True):
    """Two things are alike in any look: where the road tends to lie, and how much of it shows."""

    relative: bool = False
    """Go by contrast within each frame, for looks whose colours change."""
    rate: Positive = 2e-2
    pixels: Count = 2048
    """In each update."""
    warm_up: float = 0.25
    """The share of the stage that uses position alone, which settles which colour is the road."""
    palette_weight: float = 2.0
    """Of the distance between the two sets of colours, beside the error from the mean image."""

    def start(self, materials: Materials) -> Learner:
        return Alignment(self, materials)


class Alignment(Learner):
    def __init__(self, stage: Align, materials: Materials) -> None:
        super().__init__()
        (repaint,) = (part for part in materials.agent.modules() if isinstance(part, Repaint))
        self.stage, self.repaint = stage, repaint
        repaint.stand_ins[:] = _nearest_shown(_overlaid(materials)[: repaint.rows])
        repaint.relative.fill_(stage.relative)
        self.places = torch.unique(repaint.stand_ins)

        shown = materials.demonstrations
        on_road = shown.on_road.nonzero()[:, 0]
        images = shown.images[on_road[torch.randperm(len(on_road))[:_IMAGES]]]
        self.target = repaint.describe(to_floats(images))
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


def _overlaid(materials: Materials) -> Tensor:
    """Pixels that stay the same while the opening zoom changes all else, and their neighbours."""
    environment, agent = materials.target(_PROBE_CARS), materials.agent
    images = []
    for _ in range(ZOOM_IN_FRAMES // agent.config.repeat + 1):
        images.append(environment.observe())
        environment.step(torch.zeros(_PROBE_CARS, 3))
    low, high = torch.cat(images).aminmax(dim=0)
    still = (low == high).all(2)
    return max_pool2d(still[None].float(), 3, 1, 1)[0].bool()
