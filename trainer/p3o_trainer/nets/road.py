"""The road prompt: it finds the road in a target frame, and paints it as the source knows it.

A point on the ground is (right, ahead) of the car, in world units. A camera is a homography from
such points to a frame's coordinates, which run from -1 to 1, rightwards and downwards.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, pad

from p3o_teleop.spec import SIZE, ZOOM_IN_FRAMES
from p3o_trainer.nets.painter import GaugeEstimator, Painter

PALETTES = 96
"""The number of demonstration frames whose colours the prompt remembers."""

_COLOUR_STATE = 8
_SHARPNESS = 1.2  # The labels have soft edges, and the source's road does not.


def pixel_centres(rows: int, columns: int) -> Tensor:
    """Return the (x, y) of each pixel of a frame, in shape (rows, columns, 2)."""
    y, x = ((2 * torch.arange(count) + 1) / count - 1 for count in (rows, columns))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)


def project(camera: Tensor, points: Tensor) -> Tensor:
    """Apply a homography. Points behind the camera go far outside the frame."""
    projected = pad(points, (0, 1), value=1.0) @ camera.T
    return projected[..., :2] / projected[..., 2:].clamp(min=0.05)


def sample(maps: Tensor, points: Tensor) -> Tensor:
    """Read maps of shape (N, height, width) at the same (rows, columns, 2) points."""
    return grid_sample(maps[None], points[None], padding_mode="border", align_corners=False)[0]


OVERHEAD_CAMERA = torch.tensor([[16.2 / 500, 0, 0], [0, -16.2 / 350, 5 / 7], [0, 0, 1]])
"""Stock CarRacing's camera, for the part of the frame above the dashboard."""
OVERHEAD = project(OVERHEAD_CAMERA.inverse(), pixel_centres(42, 48))
"""The points on the ground that make up a road map."""
_BEFORE_CAR = torch.stack(
    torch.meshgrid(torch.linspace(-2, 2, 3), torch.linspace(4, 8, 3), indexing="xy"), 2
)


def coarse(road: Tensor) -> Tensor:
    """Reduce road maps to what the gauge estimator sees."""
    return avg_pool2d(road[:, None], 3).flatten(1)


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
        fine = self.fine(((frames - self.mean) * self.scale).permute(0, 3, 1, 2)).relu_()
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

    state_size = GaugeEstimator.state_size + _COLOUR_STATE
    fitted: Tensor
    camera: Tensor
    palettes: Tensor
    """The demonstrations' colours, as `palette_of` gives them."""
    tolerance: Tensor
    """A frame is unfamiliar if it differs from each of `palettes` by more than this level."""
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
        self.register_buffer("palettes", torch.zeros(PALETTES, 6))
        self.register_buffer("tolerance", torch.tensor(255.0))
        self.register_buffer("source_pixels", torch.zeros(size, size, 2))
        self.register_buffer("overhead", OVERHEAD.clone(), persistent=False)
        self.register_buffer("before_car", _BEFORE_CAR.clone(), persistent=False)

    def use_painter(self, painter: Painter) -> None:
        self.painter.load_state_dict(painter.state_dict())
        pixels = pixel_centres(painter.size, painter.size)
        self.source_pixels.copy_(project(painter.camera.inverse(), pixels))

    def forward(self, frames: Tensor, actions: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the painted images and the next state. `actions` led to these frames."""
        gauge_state, colour_state = state[:, :-_COLOUR_STATE], state[:, -_COLOUR_STATE:]
        logits, colour_state = self._find_road(frames, colour_state)
        maps = coarse(self.road_at(logits, self.overhead))
        repeats = torch.full_like(actions[None, :, :1], self.repeat)
        gauges, gauge_state = self.painter.gauges(maps[None], actions[None], repeats, gauge_state)
        images = self.painter(self.road_at(logits, self.source_pixels), gauges[0])
        return images, torch.cat([gauge_state, colour_state], 1)

    def road_at(self, logits: Tensor, points: Tensor) -> Tensor:
        """Return the probability of road at points on the ground."""
        return (_SHARPNESS * sample(logits, project(self.camera, points))).sigmoid()

    def palette_of(self, frames: Tensor) -> Tensor:
        """Return each frame's median colour, then the median just before the car: (N, 6)."""
        medians = []
        for points in (self.overhead[3::6, 3::7], self.before_car):
            pixels = ((project(self.camera, points) + 1) * SIZE / 2).clamp(0, SIZE - 1).long()
            colours = frames[:, pixels[..., 1].flatten(), pixels[..., 0].flatten()].float()
            medians.append(colours.sort(1).values[:, colours.shape[1] // 2])
        return torch.cat(medians, 1)

    def _find_road(self, frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Use the segmenter, unless most of this episode has had colours that it never saw.

        The road is then whatever has the colour that lies before the car. The state is the count
        of frames, the votes for unfamiliar colours, and the running mean of the palette.
        """
        elapsed, votes, mean = state[:, :1] + self.repeat, state[:, 1:2], state[:, 2:]
        palette = self.palette_of(frames)
        distance = (palette[:, None] - self.palettes).abs().amax(2).amin(1, keepdim=True)
        # The road is too narrow to sample until the opening zoom is well under way.
        settled = (elapsed - ZOOM_IN_FRAMES / 3).clamp(min=self.repeat)
        votes = torch.lerp(votes, (distance > self.tolerance).float(), self.repeat / settled)
        mean = torch.lerp(mean, palette, self.repeat / settled)

        logits, unfamiliar = self.segmenter(frames), votes[..., None] > 0.5
        if torch.compiler.is_exporting() or unfamiliar.any():
            logits = torch.where(unfamiliar, _by_colour(frames, mean[:, :3], mean[:, 3:]), logits)
        return logits, torch.cat([elapsed, votes, mean], 1)


def _by_colour(frames: Tensor, ground: Tensor, road: Tensor) -> Tensor:
    """Return logits that are positive within half of the contrast from the road's colour."""
    colours = avg_pool2d(frames.permute(0, 3, 1, 2).float(), 2)
    distances = (colours - road[..., None, None]).square().sum(1).sqrt()
    contrast = (ground - road).norm(dim=1).clamp(min=4)
    logits: Tensor = (4 - 8 * distances / contrast[:, None, None]).clamp(min=-6)
    return logits
