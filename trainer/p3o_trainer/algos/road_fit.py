"""Step 1 of the default method: fits the road prompt so that it shows road where the lap drove."""

import math
from copy import deepcopy
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, interpolate

from p3o_teleop.spec import HALF_WIDTH, SIZE
from p3o_trainer.algos.augmentation import (
    PIXELS,
    random_fold,
    random_transforms,
    resampled,
    transformed,
)
from p3o_trainer.algos.camera import Geometry, refine_geometry, search_camera
from p3o_trainer.algos.optimisers import muon_step
from p3o_trainer.algos.path import Drive, recover_drives
from p3o_trainer.algos.stage import (
    Count,
    Fit,
    Learner,
    Materials,
    NoDataError,
    Positive,
    Stage,
    correlation,
)
from p3o_trainer.nets.images import as_float
from p3o_trainer.nets.painter import GAUGES
from p3o_trainer.nets.prompts import Repaint
from p3o_trainer.nets.road import (
    OVERHEAD,
    OVERHEAD_CAMERA,
    PALETTES,
    RoadPrompt,
    Segmenter,
    by_colour,
    project,
    sample,
)

_MIN_FIT, _MIN_FIT_UNREFINED = 0.5, 0.75
"""The share of the held-out labels' variance that a fit must explain. It needs more if the frames
never agreed about the road's place, since a segmenter can partly memorise a short lap."""
_MIN_FRAMES = 100
"""With fewer frames, which is about 5 s of driving, a path has too few bends to show a camera."""
_STEPS_PER_UPDATE = 6
_REFINE_AT = (0.12, 0.28, 0.46)
"""The progress at which the geometry is refined. Until the first, the segmenter has no context."""
_HELD_OUT_RUN, _HELD_OUT_EVERY = 12, 7
_MIN_CORRELATION, _MIN_RECALL = 0.5, 0.75
_GOOD_ERROR, _POOR_ERROR = 0.12, 0.25
"""How far frames disagree about the road's middle, in world units. A good error needs no edges."""
_MOST_TRANSFORMS = 24
"""Folding turns part of a frame, so it is used only if more transforms than this are harmless."""
_MIN_GAIN, _MAX_GAIN = 1.15, 7.0
_TOLERANCE, _MIN_FIT_BY_COLOUR = 16, 0.7
_PATH_COLOUR = torch.tensor([255.0, 0.0, 200.0])


class FitRoad(Stage, frozen=True, kw_only=True):
    """Fits a camera and a segmenter to frames and actions. It always runs on the CPU."""

    rate: Positive = 0.05
    frames: Count = 320
    """Frames taken from the longest episode. Each other episode gives up to as many."""
    minibatch_size: Count = 12
    augmentation: float = 0.7
    """The share of minibatches that are turned, mirrored or zoomed."""
    folding: float = 0.3
    """The share in which one side of a line is replaced by its mirror image. That makes hairpins
    and neighbouring roads, of which a lap has few."""

    @property
    def resumable(self) -> bool:
        return False

    def start(self, materials: Materials) -> Learner:
        return RoadFitter(self, materials)


class RoadFitter(Learner):
    """Alternates between training the segmenter and correcting its labels and the camera.

    The first labels take the driver to be in the middle of the road. Once the segmenter shows
    where the road is, the labels follow its centre line instead.
    """

    def __init__(self, stage: FitRoad, materials: Materials) -> None:
        super().__init__()
        self.stage = stage
        episodes = materials.demonstrations.episodes
        drives = recover_drives(episodes, materials.open_loop, stage.frames)
        if not drives or len(drives[0].frames) < min(_MIN_FRAMES, stage.frames):
            raise NoDataError("no episode has every frame of 5 s or more of driving")
        runs = [torch.arange(len(drive.frames)) // _HELD_OUT_RUN for drive in drives]
        self.held_out = torch.cat(runs) % _HELD_OUT_EVERY == _HELD_OUT_EVERY // 2
        # A short correction may be the only sight of something, so it is sampled more often.
        shares = torch.cat([torch.full((len(run),), len(run) ** -0.5) for run in runs])
        self.sampling, self.trusted = shares * ~self.held_out, torch.ones_like(self.held_out)

        parts = list(materials.agent.modules())
        (self.agent_prompt,) = (part for part in parts if isinstance(part, RoadPrompt))
        (colour_prompt,) = (part for part in parts if isinstance(part, Repaint))
        colour_prompt.fitted.fill_(False)
        self.prompt = prompt = deepcopy(self.agent_prompt).cpu()
        prompt.fitted.fill_(True)
        prompt.use_painter(materials.painter())
        self.recorded = drives[0].frames
        prompt.extra_gain[:] = _flat_field_gain(self.recorded)[..., None] - 1
        self.drives = [
            drive._replace(frames=prompt.evenly_lit(drive.frames).short().byte())
            for drive in drives
        ]
        self.frames = torch.cat([drive.frames for drive in self.drives])
        prompt.segmenter = self.segmenter = Segmenter()
        colours = self.frames[::16].float().flatten(0, 2)
        self.segmenter.mean[:] = colours.mean(0)
        self.segmenter.scale.fill_(1 / (colours - colours.mean(0)).std().clamp(min=4))
        self.momenta = {weight: torch.zeros_like(weight) for weight in self.segmenter.parameters()}

        self.refinements, self.error, self.steps = 0, math.inf, 0
        self.context, self.usual_palette = False, torch.zeros(1, 6)
        self.transforms, self.road_size = [torch.eye(3)], torch.ones(2)
        self._use(search_camera(self.drives[0]), [drive.path for drive in self.drives], edge=1.0)

    def update(self, progress: float) -> float:
        if progress >= (*_REFINE_AT, math.inf)[self.refinements]:
            self._refine()
        steps = round(_STEPS_PER_UPDATE * len(self.frames) / len(self.drives[0].frames))
        loss = fmean(self._step(progress) for _ in range(steps))
        self._remember_width()
        self.agent_prompt.load_state_dict(self.prompt.state_dict())
        return loss

    @torch.no_grad()
    def assess(self) -> Fit:
        rows = self.held_out & self.trusted
        fit = self._fit(self._logits(self.frames[rows]), self.labels[rows])
        needed = _MIN_FIT if math.isfinite(self.error) else _MIN_FIT_UNREFINED
        problem = (
            f"the frames show no road along the path that the actions drive (fit {fit:.2f}, "
            f"needs {needed}); check that each action belongs to its frame, that the episode "
            "starts at rest and stays mostly on the road, and that the road is visible"
        )
        return Fit(fit, None if fit >= needed else problem)

    @torch.no_grad()
    def picture(self) -> Tensor:
        """Return a frame with the path that the actions drove, beside the prompted frame."""
        drive, prompt = self.drives[0], self.prompt
        ahead = drive.from_car(drive.path[drive.around_car(torch.arange(26))])
        row = int((ahead[:, -1, 0].abs() - 14).abs().argmin())  # A bend shows the most.
        line = interpolate(ahead[row].T[None], scale_factor=6, mode="linear")[0].T
        pixels = project(prompt.camera, line)
        nearness = 1.5 - torch.cdist(PIXELS.flatten(0, 1), pixels).amin(1) * SIZE / 2
        cover = nearness.clamp(0, 1).view(SIZE, SIZE, 1)
        marked = torch.lerp(self.recorded[row].float(), _PATH_COLOUR, cover).byte()

        road = prompt.road_at(self._logits(drive.frames[row][None]), prompt.source_pixels)
        painted = prompt.painter(road, drive.poses[row, None][:, GAUGES])[0]
        zoom = SIZE // len(painted)
        return torch.cat([marked, painted.repeat_interleave(zoom, 0).repeat_interleave(zoom, 1)], 1)

    def _minibatch(self) -> Tensor:
        return torch.multinomial(self.sampling * self.trusted, self.stage.minibatch_size, True)

    def _step(self, progress: float) -> float:
        rows = self._minibatch()
        frames, camera = as_float(self.frames[rows]), self.prompt.camera
        labels, weights = self.labels[rows], self._weights(camera)
        if len(self.transforms) > _MOST_TRANSFORMS and torch.rand(()) < self.stage.folding:
            fold = random_fold()
            frames = resampled(frames, project(camera, fold(project(camera.inverse(), PIXELS))))
            labels = sample(labels, shown := project(OVERHEAD_CAMERA, fold(OVERHEAD)))
            weights = weights * _inside(shown) * _inside(project(camera, fold(OVERHEAD)))
        if len(self.transforms) > 1 and torch.rand(()) < self.stage.augmentation:
            transform = self.transforms[int(torch.randint(len(self.transforms), ()))]
            frames, camera = transformed(frames, transform), transform.inverse() @ camera
            weights = weights * self._weights(camera, outside=0.0)
        tint = 0.05 / self.segmenter.scale * torch.randn(len(rows), 1, 1, 3).repeat(1, 1, SIZE, 1)
        logits = self.segmenter(frames.add_(tint), context=self.context)
        logits = sample(logits, project(camera, OVERHEAD))
        loss = binary_cross_entropy_with_logits(logits, labels, weights)
        self._descend(loss, progress)
        return loss.item()

    def _descend(self, loss: Tensor, progress: float) -> None:
        """Use Muon for biases and output layers too, which here needs fewer steps than Adam."""
        self.steps += 1
        rate = self.stage.rate * min(2.5 * (1 - progress), self.steps / 4, 1)
        gradients = torch.autograd.grad(loss, list(self.momenta), allow_unused=True)
        for (weight, momentum), gradient in zip(self.momenta.items(), gradients, strict=True):
            if gradient is not None:
                muon_step(weight.data, gradient, momentum, rate, iterations=5)

    @torch.no_grad()
    def _refine(self) -> None:
        if not self.refinements:
            self.transforms = self._harmless_transforms()
        roads = [self._logits(drive.frames[::2]).sigmoid() for drive in self.drives]
        self.refinements += 1
        main, *others = (_only(drive, slice(None, None, 2)) for drive in self.drives)
        kept = self.trusted[: len(self.drives[0].frames) : 2]
        main, road = _only(main, kept), roads[0][kept]
        (camera, line, error), by_edges = _best_geometry(main, road, self.prompt.camera)
        # A segmenter with context can invent road, and frames then agree less. One without it
        # finds no road between two painted lines, and so misplaces the middle.
        found = sample(road, project(camera, OVERHEAD))
        seen = self._weights(camera, outside=0.0)
        agreement = correlation(found * seen, _labels(main, line, edge=0.5) * seen)
        if error < 0.9 * self.error and agreement >= _MIN_CORRELATION:
            lines = [line] + [
                refine_geometry(
                    drive, road, camera, fit_camera=False, by_edges=by_edges
                ).centre_line
                for drive, road in zip(others, roads[1:], strict=True)
            ]
            self.error = error
            self._use(camera, lines, edge=0.5)
            self._distrust_labels(roads)
        self._remember_colours()
        if self.refinements == 1:
            self._choose_context()

    def _choose_context(self) -> None:
        """Context can memorise poor labels, so do without it then, if colour finds the road."""
        rows = self.trusted.nonzero()[::4, 0]
        fit = self._fit(by_colour(self.frames[rows], self.usual_palette), self.labels[rows])
        self.context = self.error < _POOR_ERROR or fit < 0
        if not self.context:
            for weight in self.segmenter.context_up.parameters():
                weight.zero_()

    def _use(self, camera: Tensor, lines: list[Tensor], edge: float) -> None:
        self.prompt.camera[:] = camera
        pairs = zip(self.drives, lines, strict=True)
        self.labels = torch.cat([_labels(drive, line, edge) for drive, line in pairs])

    def _distrust_labels(self, roads: list[Tensor]) -> None:
        """Leave out frames with little road under their labels, as after a slide on the grass."""
        pixels = project(self.prompt.camera, OVERHEAD)
        found = [
            sample(road, pixels).repeat_interleave(2, 0)[: len(drive.frames)]
            for drive, road in zip(self.drives, roads, strict=True)
        ]
        labels = self.labels * self._weights(self.prompt.camera, outside=0.0)
        recall = (torch.cat(found) * labels).sum((1, 2)) / (labels.sum((1, 2)) + 1)
        # Each episode may look different, and an unfamiliar one most needs learning.
        parts = recall.split_with_sizes([len(each) for each in found])
        self.trusted = torch.cat([part >= _MIN_RECALL * part.median() for part in parts])

    @torch.no_grad()
    def _remember_width(self) -> None:
        """Update the mean from a few frames, since the segmenter keeps changing."""
        size = self.prompt.road_size(self._logits(self.frames[self._minibatch()])).sum(0)
        self.road_size = 0.75 * self.road_size + size
        self.prompt.road_width.fill_(self.road_size[0] / self.road_size[1])

    def _remember_colours(self) -> None:
        """Let the prompt fall back on colour in unfamiliar episodes, if that works in these."""
        prompt = self.prompt
        palettes = prompt.palette_of(self.frames, torch.ones(len(self.frames), 1))
        prompt.palettes[:] = palettes[torch.linspace(0, len(palettes) - 1, PALETTES).long()]
        count = len(self.drives[0].frames)
        frames, self.usual_palette = self.frames[:count:8], palettes[:count].median(0, True).values
        found = prompt.road_at(self._logits(frames), OVERHEAD)
        fit = self._fit(by_colour(frames, self.usual_palette), found)
        prompt.tolerance.fill_(_TOLERANCE if fit >= _MIN_FIT_BY_COLOUR else 255)

    def _fit(self, logits: Tensor, labels: Tensor) -> float:
        """Return the share of the labels' variance that the logits explain."""
        road, weights = self.prompt.road_at(logits, OVERHEAD), self._weights(self.prompt.camera, 0)
        variance = ((labels - self.labels.mean(0)).square() * weights).sum()
        return 1 - float(((road - labels).square() * weights).sum() / (variance + 1e-6))

    def _harmless_transforms(self) -> list[Tensor]:
        """Return the augmentations under which the segmenter still finds the road.

        Turning a frame is harmless, except where direction tells the road from the ground.
        """
        rows = torch.linspace(0, len(self.frames) - 1, 8).long()
        frames, labels = self.frames[rows].float(), self.labels[rows] - self.labels.mean(0)

        def agreement(transform: Tensor) -> float:
            logits = self._logits(transformed(frames, transform))
            road = sample(logits, project(transform.inverse() @ self.prompt.camera, OVERHEAD))
            return float((road.sigmoid() * labels).mean())

        needed = 0.4 * agreement(torch.eye(3))
        return [each for each in random_transforms() if agreement(each) >= needed]

    def _logits(self, frames: Tensor) -> Tensor:
        parts = torch.split(frames, 16)
        return torch.cat([self.segmenter(part, context=self.context) for part in parts])

    def _weights(self, camera: Tensor, outside: float = 0.1) -> Tensor:
        return torch.where(_inside(project(camera, OVERHEAD)), 1.0, outside)


def _best_geometry(drive: Drive, road: Tensor, camera: Tensor) -> tuple[Geometry, bool]:
    """Return the geometry, and whether the frames' edges gave a clearly better one."""
    geometry = refine_geometry(drive, road, camera, fit_camera=True)
    if geometry.error > _GOOD_ERROR:
        by_edges = refine_geometry(drive, road, geometry.camera, fit_camera=True, by_edges=True)
        if by_edges.error < 0.7 * geometry.error:
            return by_edges, True
    return geometry, False


def _inside(pixels: Tensor) -> Tensor:
    return pixels.abs().amax(2) < 1


def _flat_field_gain(frames: Tensor) -> Tensor:
    """Return each pixel's gain. A pixel is dim if both its darkest and brightest values are.

    One that merely always shows the darker of road and ground is not dim.
    """
    brightness = as_float(frames[:: len(frames) // 40 + 1]).mean(3)[:, None]
    levels = avg_pool2d(brightness, 5, 1, 2, count_include_pad=False)[:, 0] + 1
    extremes = levels.quantile(torch.tensor([0.15, 0.85]), 0)
    well_lit = extremes.flatten(1).quantile(0.85, 1)[:, None, None]
    gain = (well_lit / extremes).amin(0)
    return torch.where(gain > _MIN_GAIN, gain.clamp(max=_MAX_GAIN), 1.0)


def _labels(drive: Drive, line: Tensor, edge: float) -> Tensor:
    """Return each frame's road map, if the road follows `line` and has an edge this soft."""
    inside = HALF_WIDTH - drive.distances(line, OVERHEAD.flatten(0, 1))
    return (inside / edge).sigmoid().view(-1, *OVERHEAD.shape[:2])


def _only(drive: Drive, rows: slice | Tensor) -> Drive:
    return Drive(drive.frames[rows], drive.poses[rows], drive.places[rows], drive.path)
