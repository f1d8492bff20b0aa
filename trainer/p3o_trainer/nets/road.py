"""The road prompt: it finds the road in a target frame, and paints it as the source knows it.

A point on the ground is (right, ahead) of the car, in world units. A camera is a homography from
such points to a frame's coordinates, which run from -1 to 1, rightwards and downwards.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample

from p3o_teleop.spec import HALF_WIDTH, SIZE, ZOOM_IN_FRAMES
from p3o_trainer.nets.images import as_float
from p3o_trainer.nets.painter import GaugeEstimator, Painter

PALETTES = 96
"""The number of demonstration frames whose colours the prompt remembers."""

BLIND_FRAMES = 24

_STATE = [1, 7, 2, GaugeEstimator.state_size]
"""The sizes of the frame count, the colour and width statistics, and the gauges' state."""
_PRIOR_EDGES = 400.0
"""The demonstrations' road width counts for this length of edge, about 10 decisions' worth."""
_SHARPNESS = 1.2  # The labels have soft edges, and the source's road does not.


def pixel_centres(rows: int, columns: int) -> Tensor:
    """Return the (x, y) of each pixel of a frame, in shape (rows, columns, 2)."""
    y, x = ((2 * torch.arange(count) + 1) / count - 1 for count in (rows, columns))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)


def project(camera: Tensor, points: Tensor) -> Tensor:
    """Apply a homography. Points behind the camera go far outside the frame."""
    right, ahead = points[..., 0].contiguous(), points[..., 1].contiguous()
    x, y, depth = (row[0] * right + row[1] * ahead + row[2] for row in camera)
    depth = depth.clamp(min=0.05)
    return torch.stack([x / depth, y / depth], -1)


def sample(maps: Tensor, points: Tensor) -> Tensor:
    """Read maps of shape (N, height, width) at (rows, columns, 2) points, or at N such grids."""
    if points.dim() == 4:
        return grid_sample(maps[:, None], points, padding_mode="border", align_corners=False)[:, 0]
    return grid_sample(maps[None], points[None], padding_mode="border", align_corners=False)[0]


OVERHEAD_CAMERA = torch.tensor([[16.2 / 500, 0, 0], [0, -16.2 / 350, 5 / 7], [0, 0, 1]])
"""Stock CarRacing's camera, for the part of the frame above the dashboard."""
OVERHEAD = project(OVERHEAD_CAMERA.inverse(), pixel_centres(42, 48))
"""The points on the ground that make up a road map."""
_CELL = (OVERHEAD[1, 1] - OVERHEAD[0, 0]).abs().tolist()
_BEFORE_CAR = torch.cartesian_prod(torch.linspace(-2, 2, 3), torch.linspace(4, 8, 3))


class Segmenter(nn.Module):
    """A small U-Net, from 96×96 frames to 48×48 logits of road."""

    mean: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.middle = nn.Conv2d(3, 8, 4, 2, 1), nn.Conv2d(8, 16, 4, 2, 1)
        self.context = nn.Sequential(nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(True))
        for _ in range(2):
            self.context += nn.Sequential(nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU(True))
        self.context_up = nn.Linear(32, 4 * 16)
        self.middle_up, self.fine_out = nn.Linear(16, 4), nn.Linear(8, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                weight = nn.init.kaiming_normal_(layer.weight.data)
                layer.weight.data = weight.to(memory_format=torch.channels_last)
                nn.init.zeros_(layer.get_parameter("bias"))
            elif isinstance(layer, nn.Linear):
                layer.weight.data *= 0.3 if layer is self.context_up else 0.1
        # A whole row of means, since broadcasting over three channels is slow.
        self.register_buffer("mean", torch.zeros(SIZE, 3))
        self.register_buffer("scale", torch.tensor(1.0))

    def forward(self, frames: Tensor, *, context: bool = True) -> Tensor:
        """Without `context`, each logit depends on only 10×10 pixels."""
        standard = as_float(frames).sub_(self.mean).mul_(self.scale)
        fine = self.fine(standard.permute(0, 3, 1, 2)).relu_()
        middle = self.middle(fine).relu_()
        features = middle.permute(0, 2, 3, 1)
        if context:
            wide = self.context_up(self.context(middle).permute(0, 2, 3, 1))
            features = (features + _depth_to_space(wide)).relu_()
        logits = self.fine_out(fine.permute(0, 2, 3, 1)) + _depth_to_space(self.middle_up(features))
        result: Tensor = logits[..., 0]
        return result


def _depth_to_space(maps: Tensor) -> Tensor:
    """Double the side of (N, side, side, channels), with a quarter of the channels."""
    count, side = maps.shape[:2]
    return (
        maps.view(count, side, side, 2, -1).transpose(2, 3).reshape(count, 2 * side, 2 * side, -1)
    )


class RoadPrompt(nn.Module):
    """Segments the road, undoes the target's camera, and paints the source's frame."""

    state_size = sum(_STATE)
    fitted: Tensor
    camera: Tensor
    extra_gain: Tensor
    """How much each pixel is brightened, to undo a vignette or the dark outside headlights."""
    palettes: Tensor
    """The demonstrations' colours, as `palette_of` gives them."""
    tolerance: Tensor
    """A frame is unfamiliar if it differs from each of `palettes` by more than this level."""
    road_width: Tensor
    """The width of the road in the demonstrations, as `road_size` measures it."""
    overhead: Tensor
    before_car: Tensor
    source_pixels: Tensor
    """The point on the ground at each pixel of the source's frame."""

    def __init__(self, size: int, repeat: int) -> None:
        super().__init__()
        self.repeat = repeat
        self.segmenter, self.painter = Segmenter(), Painter(size)
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("camera", OVERHEAD_CAMERA.clone())
        self.register_buffer("extra_gain", torch.zeros(SIZE, SIZE, 3))
        self.register_buffer("palettes", torch.zeros(PALETTES, 6))
        self.register_buffer("tolerance", torch.tensor(255.0))
        self.register_buffer("road_width", torch.tensor(2 * HALF_WIDTH))
        self.register_buffer("source_pixels", torch.zeros(size, size, 2))
        self.register_buffer("overhead", OVERHEAD.clone(), persistent=False)
        self.register_buffer("before_car", _BEFORE_CAR.clone(), persistent=False)

    def use_painter(self, painter: Painter) -> None:
        self.painter.load_state_dict(painter.state_dict())
        pixels = pixel_centres(painter.size, painter.size)
        self.source_pixels.copy_(project(painter.camera.inverse(), pixels))

    def forward(self, frames: Tensor, actions: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the painted images and the next state. `actions` led to these frames."""
        elapsed, colour_state, width_state, gauge_state = state.split_with_sizes(_STATE, 1)
        logits, colour_state = self._find_road(self.evenly_lit(frames), elapsed, colour_state)
        width_state = width_state + self.road_size(logits) * (elapsed >= ZOOM_IN_FRAMES)
        scale = self._scale(width_state)[..., None, None]
        overhead, in_source = (
            with_straight_start(self.road_at(logits, scale * points), points, elapsed)
            for points in (self.overhead, self.source_pixels)
        )
        gauges, gauge_state = self.painter.gauges.step(overhead, actions, self.repeat, gauge_state)
        state = torch.cat([elapsed + self.repeat, colour_state, width_state, gauge_state], 1)
        return self.painter(in_source, gauges), state

    def evenly_lit(self, frames: Tensor) -> Tensor:
        return as_float(frames).mul_(1 + self.extra_gain).clamp_(max=255)

    def road_at(self, logits: Tensor, points: Tensor) -> Tensor:
        """Return the probability of road at points on the ground."""
        return (_SHARPNESS * sample(logits, project(self.camera, points))).sigmoid()

    def road_size(self, logits: Tensor) -> Tensor:
        """Return twice the road's area and the length of its edges, whose ratio is its width."""
        road = (4 * self.road_at(logits, self.overhead[8:36, 8:40]) - 1.5).clamp(0, 1)
        corner = road[:, :-1, :-1]
        across, along = (
            (road[:, :-1, 1:] - corner) / _CELL[0],
            (road[:, 1:, :-1] - corner) / _CELL[1],
        )
        edges = (across.square() + along.square()).sqrt()
        return torch.stack([2 * corner.sum((1, 2)), edges.sum((1, 2))], 1)

    def _scale(self, size: Tensor) -> Tensor:
        """Return how far this episode is zoomed in, if its road is clearly of another width.

        Laps from early versions of Gym, for example, are at about 0.8 of today's scale.
        """
        excess = (size[:, :1] / self.road_width - size[:, 1:]) / (size[:, 1:] + _PRIOR_EDGES)
        return 1 + excess.clamp(-0.4, 0.6) * ((excess.abs() - 0.09) / 0.04).clamp(0, 1)

    def palette_of(self, frames: Tensor, zoom: Tensor) -> Tensor:
        """Return each frame's median colour, then the median just before the car: (N, 6)."""
        everywhere = self.overhead[3::6, 3::7].flatten(0, 1).expand(frames.shape[0], -1, -1)
        medians = []
        for points in (everywhere, zoom[..., None] * self.before_car):
            x, y = (
                ((project(self.camera, points) + 1) * SIZE / 2).clamp(0, SIZE - 1).long().unbind(2)
            )
            colours = frames.flatten(1, 2).gather(1, (y * SIZE + x)[..., None].expand(-1, -1, 3))
            medians.append(colours.float().sort(1).values[:, points.shape[1] // 2])
        return torch.cat(medians, 1)

    def _find_road(self, frames: Tensor, elapsed: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Use the segmenter, unless most of this episode has had colours that it never saw.

        The road is then whatever has the colour that lies before the car. The state is the share
        of unfamiliar frames, and the mean palette, since the end of the blind start.
        """
        logits = self.segmenter(frames)
        palette = self.palette_of(frames, _zoom(elapsed))
        distance = (palette[:, None] - self.palettes).abs().amax(2).amin(1, keepdim=True)
        latest = torch.cat([(distance > self.tolerance).float(), palette], 1)
        counted = (elapsed - BLIND_FRAMES).clamp(min=0) + self.repeat
        state = torch.lerp(state, latest, self.repeat / counted)
        unfamiliar = state[:, :1, None] > 0.5
        if torch.compiler.is_exporting() or unfamiliar.any():
            logits = torch.where(unfamiliar, by_colour(frames, state[:, 1:]), logits)
        return logits, state


def _zoom(elapsed: Tensor) -> Tensor:
    return ((elapsed + 1) / ZOOM_IN_FRAMES).clamp(max=1)


def with_straight_start(road: Tensor, points: Tensor, elapsed: Tensor) -> Tensor:
    """Show a straight road while the opening zoom makes the real one too small to find.

    The car covers only about five units in that time, and starts in line with the road.
    """
    straight = (HALF_WIDTH * _zoom(elapsed)[..., None] - points[..., 0].abs() + 0.5).clamp(0, 1)
    return torch.where(elapsed[..., None] < BLIND_FRAMES, straight, road)


def by_colour(frames: Tensor, palette: Tensor) -> Tensor:
    """Return logits that are positive within half of the contrast from the road's colour."""
    ground, road = palette[:, :3], palette[:, 3:]
    colours = avg_pool2d(frames.permute(0, 3, 1, 2).float(), 2)
    distances = (colours - road[..., None, None]).square().sum(1).sqrt()
    contrast = (ground - road).norm(dim=1).clamp(min=4)
    logits: Tensor = (4 - 8 * distances / contrast[:, None, None]).clamp(min=-6)
    return logits
