"""Finds the target's camera, and the middle of the road, from a drive's frames and path."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, avg_pool2d, embedding_bag, grid_sample, pad

from p3o_teleop.spec import HALF_WIDTH
from p3o_trainer.algos.path import Drive, smoothed
from p3o_trainer.nets.images import as_float
from p3o_trainer.nets.road import OVERHEAD_CAMERA, pixel_centres, project

_CELLS = 24
"""The side of the grid of features that the search works on."""
_PROBES = pixel_centres(14, 16).flatten(0, 1)
"""The points of the overhead view that the search follows into the target's frame."""

_SECTION_STRIDE = 3
"""A cross-section of the road is measured at every third point of the path."""
_SECTIONS_IN_VIEW = _SECTION_STRIDE * torch.arange(-3, 10)
_FURTHEST_OFFSET = 24
"""How far from the middle of the road a driver may be, in world units."""
_UNIT = 30.0
"""The length, in world units, that keeps the camera's parameters of one size."""


def search_camera(drive: Drive) -> Tensor:
    """Return a rough camera under which the frames' features best follow the path.

    The covariance of every feature cell with every probe's label is computed once. A candidate
    camera is then scored by table look-ups, so that thousands can be tried.
    """
    distances = drive.distances(drive.path, project(OVERHEAD_CAMERA.inverse(), _PROBES))
    # Some variants show the road's surface, and others only its edges.
    inside = HALF_WIDTH - distances
    labels = torch.stack([(inside / 1.5).sigmoid(), 3 * (-(inside / 2.5).square()).exp()], 2)
    features = _whitened_features(drive.frames)
    covariances = torch.einsum("npl,ncf->pclf", labels - labels.mean(0), features)
    # A border of zeros stands for everything outside the frame.
    table = pad(covariances.reshape(len(_PROBES), _CELLS, _CELLS, -1), (0, 0, 1, 1, 1, 1))
    table, side = table.flatten(0, 2), _CELLS + 2
    probes, starts = pad(_PROBES, (0, 1), value=1.0).T, torch.arange(len(_PROBES)) * side**2

    def score(warps: Tensor) -> Tensor:
        points = warps @ probes
        cells = (points[:, :2] / points[:, 2:].clamp(min=0.1) * _CELLS + side) / 2
        column, row = cells.clamp_(0, side - 1).long().unbind(1)
        totals = embedding_bag(starts + row * side + column, table, mode="sum")
        strength: Tensor = totals.norm(dim=1)
        return strength * _plausibility(warps)

    warps = _starting_warps()
    scores, best = torch.stack([score(group) for group in warps]).max(1)
    warps = warps[torch.arange(len(warps)), best]
    spread = 0.14 * torch.tensor([[1, 1, 0.7], [1, 1, 0.7], [0.7, 1, 0]])
    for generation in range(24):  # The cross-entropy method, on ever fewer starts.
        warps = warps[scores.topk(max(int(32 * 0.85**generation), 3)).indices]
        children = 384 // len(warps)
        noise = torch.randn(len(warps), children, 3, 3) * spread * 0.93**generation
        tried = warps[:, None] @ (torch.eye(3) + noise)
        elite = score(tried.flatten(0, 1)).view(len(warps), -1).topk(children // 12)
        warps = tried[torch.arange(len(warps))[:, None], elite.indices].mean(1)
        scores = elite.values.mean(1)
    camera = warps[scores.argmax()] @ OVERHEAD_CAMERA
    return camera / camera[2, 2].abs().clamp(min=0.1)


def _plausibility(warps: Tensor) -> Tensor:
    """Return 1, or less for a warp that squeezes the view into a line or a spot.

    Such a warp would otherwise win by putting all the probes on the few most telling cells.
    """
    depth = warps[:, 2:, 2:]
    slopes = (warps[:, :2, :2] - warps[:, :2, 2:] * warps[:, 2:, :2] / depth) / depth
    area = (slopes[:, 0, 0] * slopes[:, 1, 1] - slopes[:, 0, 1] * slopes[:, 1, 0]).abs()
    roundness = 2 * area / slopes.square().sum((1, 2))
    return (roundness / 0.75).clamp(max=1) * (area / 0.3).clamp(max=1) ** 0.15


def _starting_warps() -> Tensor:
    """Return warps of the overhead view: a group of zooms and shifts for each turn and mirror."""
    turns, shifts = torch.arange(24) * math.tau / 24, torch.linspace(-0.4, 0.4, 5)
    mirrors, zooms = torch.tensor([1.0, -1.0]), torch.tensor([0.6, 0.85, 1.2])
    turn, mirror, zoom, x, y = torch.cartesian_prod(turns, mirrors, zooms, shifts, shifts).T
    cos, sin, zero = zoom * turn.cos(), zoom * turn.sin(), torch.zeros_like(turn)
    entries = mirror * cos, -7 / 8 * sin, x, mirror * sin, 7 / 8 * cos, y, zero, zero, zero + 1
    return torch.stack(entries, 1).view(len(turns) * len(mirrors), -1, 3, 3)


def _whitened_features(frames: Tensor) -> Tensor:
    """Return colour and texture in each cell, less what never changes: (frames, cells, 11)."""
    features = torch.cat([_features(batch) for batch in torch.split(frames, 16)])
    features -= features.mean(0)
    # Dim and foggy parts of the frame should count as much as clear ones.
    powers = features.square().mean(0)
    features /= (powers + 0.05 * powers.mean(0) + 1e-12).sqrt()
    flat = features.flatten(0, 1)
    variances, axes = torch.linalg.eigh(flat.T @ flat / len(flat))
    features = features @ (axes / (variances + 1e-3 * variances.max() + 1e-12).sqrt())
    whitened: Tensor = features / (features.square().mean((0, 2), keepdim=True) + 0.05).sqrt()
    return whitened


def _features(frames: Tensor) -> Tensor:
    images = frames.permute(0, 3, 1, 2).contiguous() / 255
    cell = images.shape[2] // _CELLS
    steps = [(0, 1), (1, 0), (1, 1), (1, -1)]
    changes = torch.stack([(images.roll(step, (2, 3)) - images).abs_().sum(1) for step in steps], 1)
    edges, colours = (avg_pool2d(changes, cell) + 1e-3).sqrt(), avg_pool2d(images, cell)
    usual = colours.flatten(2).median(2).values[..., None, None]
    saturation = (colours - colours.mean(1, keepdim=True)).square().mean(1, keepdim=True).sqrt()
    contrast = (colours - usual).square().sum(1, keepdim=True).sqrt()
    nearby_edges = avg_pool2d(edges.mean(1, keepdim=True), 7, 1, 3, count_include_pad=False)
    # In the dark, noise hides the edges between pixels, but not the change of hue between cells.
    down, across = torch.gradient(colours / (colours.mean(1, keepdim=True) + 0.03), dim=(2, 3))
    hue_edges = (down.abs() + across.abs()).sum(1, keepdim=True).sqrt()
    features = [colours, saturation, contrast, edges, nearby_edges, hue_edges]
    return torch.cat(features, 1).flatten(2).mT


class Geometry(NamedTuple):
    camera: Tensor
    centre_line: Tensor
    """The middle of the road beside each point of the path."""
    error: float
    """How far the frames disagree about where the middle is, in world units."""


def refine_geometry(
    drive: Drive, road: Tensor, camera: Tensor, *, fit_camera: bool, by_edges: bool = False
) -> Geometry:
    """Find the camera under which all frames agree about where the road is.

    `road` is a segmenter's probability for each frame. Each cross-section of the road is seen in
    many frames. Its centre in each of them is linear in a small change of the camera and in the
    driver's offset from the middle, so Gauss-Newton steps solve for both.

    A segmenter can learn the driver's habits, such as cutting corners. With `by_edges` it gives
    only the rough place, and each centre is midway between two edges in the frame itself.
    """
    sections = _Sections(drive, road)
    offsets, error = sections.rough_offsets(camera), 0.5
    normals = sections.normals.flatten(0, 1)
    measure = sections.centres_between_edges if by_edges else sections.centres
    for _ in range(6 if fit_camera else 2):
        points = (sections.points + offsets[sections.index][..., None] * sections.normals) / _UNIT
        points, (centres, clarity) = points.flatten(0, 1), measure(camera, offsets)
        along = pad(points, (0, 1), value=1.0)
        perspective = -(normals * points).sum(1, keepdim=True) * points
        slopes = [normals[:, :1] * along, normals[:, 1:] * along, perspective]
        rows, weights = torch.cat([*slopes, centres[:, None] / _UNIT], 1), clarity
        for _ in range(3):  # Iteratively reweighted least squares.
            totals = sections.total(weights)
            means = sections.total(rows * weights[:, None]) / (totals[:, None] + 1e-4)
            centred = rows - means[sections.index.flatten()]
            step = torch.zeros(8)
            if fit_camera:
                step = _camera_step(centred, weights, means, totals, offsets, error)
            residuals = _UNIT * (centred[:, 8] - centred[:, :8] @ step)
            error = max(float(residuals.abs() @ clarity / clarity.sum()), 0.01)
            weights = clarity / (1 + (residuals / (3 * error)).square())
        offsets = _smooth_offsets(_UNIT * (means[:, 8] - means[:, :8] @ step), totals, error)
        unit = torch.diag(torch.tensor([_UNIT, _UNIT, 1]))
        camera = camera @ unit @ (torch.eye(3) + pad(step, (0, 1)).view(3, 3)) @ unit.inverse()
    at_points = np.interp(
        np.arange(len(drive.path)), _SECTION_STRIDE * np.arange(len(offsets)), offsets.numpy()
    )
    line = drive.path + torch.tensor(at_points).float()[:, None] * drive.normals
    return Geometry(camera, smoothed(line, 3), error)


def _camera_step(
    centred: Tensor, weights: Tensor, means: Tensor, totals: Tensor, offsets: Tensor, error: float
) -> Tensor:
    normal = (centred * weights[:, None]).T @ centred / weights.sum()
    # Only bends tell a sideways camera from a driver who keeps to one side. As a weak prior,
    # take it that a driver who is on the road is in its middle on average.
    on_road = totals / (1 + (offsets / 4).square()).square()
    average = on_road @ means / on_road.sum()
    normal += 0.1 * error**2 * torch.outer(average, average)
    damping = (1e-5 + 3e-3 * error**2) * torch.eye(8)
    step: Tensor = torch.linalg.solve(normal[:8, :8] + damping, normal[:8, 8])
    return step


def _smooth_offsets(measured: Tensor, totals: Tensor, error: float) -> Tensor:
    """Bridge the unclear cross-sections with a smoothing spline that leans towards the path."""
    trust, changes = totals / totals.mean(), torch.eye(len(measured)).diff(dim=0)
    lean = 0.25 * error / (1 + (measured / HALF_WIDTH) ** 4)
    system = torch.diag(trust + lean + 1e-4) + 0.75 * error * changes.T @ changes
    offsets: Tensor = torch.linalg.solve(system, trust * measured)
    return offsets


class _Sections:
    """The lines across the path that each frame shows. An offset is to the right of the path."""

    def __init__(self, drive: Drive, road: Tensor) -> None:
        self._frames = drive.frames
        self._road, self.count = road[:, None], math.ceil(len(drive.path) / _SECTION_STRIDE)
        self.index = drive.around_car(_SECTIONS_IN_VIEW) // _SECTION_STRIDE
        self.points = drive.from_car(drive.path[_SECTION_STRIDE * self.index])
        self.normals = drive.turned(drive.normals[_SECTION_STRIDE * self.index])

    def total(self, values: Tensor) -> Tensor:
        """Sum values, one for each view of a cross-section, by cross-section."""
        totals = values.new_zeros(self.count, *values.shape[1:])
        return totals.index_add_(0, self.index.flatten(), values)

    def rough_offsets(self, camera: Tensor) -> Tensor:
        """Follow the road along the path by the Viterbi algorithm, to the nearest unit."""
        width = round(2 * HALF_WIDTH)
        across = _steps(_FURTHEST_OFFSET + width // 2)
        road, visible = self._profiles(self._road, camera, torch.zeros(self.count), across)
        mean = self.total(road * visible) / (self.total(visible.float()) + 1)
        evidence = avg_pool1d(mean, width, 1)
        evidence = (evidence / (evidence.amax(1).median() + 1e-6)).clamp(max=0.85)

        choices = np.arange(-_FURTHEST_OFFSET, _FURTHEST_OFFSET + 1)
        moves = -0.015 * (choices[:, None] - choices) ** 2
        value, came_from = np.zeros(len(choices)), []
        for row in evidence.numpy() - 0.004 * abs(choices):
            came_from.append((value + moves).argmax(1))
            value = (value + moves).max(1) + row
        route = [value.argmax()]
        for previous in came_from[:0:-1]:
            route.append(previous[route[-1]])
        return torch.tensor(choices[route[::-1]]).float()

    def centres(self, camera: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the road's offset in each view, and how clearly that view shows it."""
        across = _steps(11)
        road, visible = self._profiles(self._road, camera, offsets, across)
        road = road - road.amin(1, keepdim=True)
        area, peak = road.sum(1).clamp(min=1e-3), road.amax(1).clamp(min=1e-3)
        centres = offsets[self.index.flatten()] + road @ across / area
        whole, width = visible.all(1), area / peak
        clarity = (
            (peak / peak.median()).clamp(max=1)
            * (1 - (road[:, 0] + road[:, -1]) / peak).clamp(min=0)
        ).square() / (1 + ((width - width[whole | ~whole.any()].median()) / 1.5).square())
        return centres, clarity * whole + 1e-8

    def centres_between_edges(self, camera: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Do as `centres`, from the frames' own edges. A view counts only if it shows both."""
        shifts = _steps(3, 0.5)
        across = torch.cat([shifts - HALF_WIDTH, shifts + HALF_WIDTH])
        edges, visible = self._profiles(self._edges, camera, offsets, across)
        left, right = edges.chunk(2, 1)
        both = (left * right).square() + 1e-12
        peak = both.amax(1).sqrt()
        clarity = (peak / peak.median()).clamp(max=1).square() * visible.all(1)
        return offsets[self.index.flatten()] + both @ shifts / both.sum(1), clarity + 1e-8

    @cached_property
    def _edges(self) -> Tensor:
        """Each frame's change of colour, without the static edges of overlays and lighting."""
        planes = as_float(self._frames).permute(0, 3, 1, 2).contiguous()
        planes /= planes.mean((0, 1)) + 5
        down = planes[..., 2:, 1:-1] - planes[..., :-2, 1:-1]
        across = planes[..., 1:-1, 2:] - planes[..., 1:-1, :-2]
        for change in down, across:
            change -= change[:: max(len(change) // 11, 1)].median(0).values
        edges = (down.square_() + across.square_()).sum(1, keepdim=True).sqrt_()
        return pad(avg_pool2d(edges, 3, 1), (2, 2, 2, 2))  # The blur gives a thin line one peak.

    def _profiles(
        self, maps: Tensor, camera: Tensor, offsets: Tensor, across: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the maps' values across each view, and which of these are in the frame."""
        across = offsets[self.index][..., None] + across
        points = self.points[:, :, None] + across[..., None] * self.normals[:, :, None]
        pixels = project(camera, points)
        values = grid_sample(maps, pixels, align_corners=False)
        return values.flatten(0, 2), (pixels.abs().amax(3) < 0.97).flatten(0, 1)


def _steps(reach: float, step: float = 1.0) -> Tensor:
    return torch.arange(-reach, reach + step / 2, step)
