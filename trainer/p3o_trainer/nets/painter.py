"""Paints a road map as the source's own frame, with a dashboard of estimated gauges."""

import torch
from torch import Tensor, nn

from p3o_teleop.spec import STEERING_LOCK, Pose
from p3o_trainer.nets.images import scene_rows

MAP_CELLS = 14 * 16
"""The size of the coarse road map that the gauge estimator sees."""
_NAMES = "speed", "front_left", "front_right", "rear_left", "rear_right", "steer", "spin"
GAUGES = [Pose._fields.index(name) for name in _NAMES]
"""The fields of a `Pose` that the dashboard shows."""
GAUGE_RANGES = (100.0, 185.0, 185.0, 185.0, 185.0, STEERING_LOCK, 4.0)

_HIDDEN = 64
_GRID = 40
_BARS = (  # In cells of a 40×40 grid: x, y, width, height, their change with the value, and RGB.
    (5, 39, 1, 0, 0, -0.02, 253, 253, 253),
    (7, 39, 1, 0, 0, -0.01, 0, 0, 253),
    (8, 39, 1, 0, 0, -0.01, 0, 0, 253),
    (9, 39, 1, 0, 0, -0.01, 49, 0, 253),
    (10, 39, 1, 0, 0, -0.01, 49, 0, 253),
    (20, 36, 0, 2, -10, 0, 0, 253, 0),
    (30, 36, 0, 2, -0.8, 0, 253, 0, 0),
)
_BAR_MARGIN = 0.02  # pygame includes a bar's far edge, which widens it by this many grid cells


class GaugeEstimator(nn.Module):
    """Estimates the dashboard's values from the car's actions and the motion of the road.

    A target may move or remove its dashboard, so the prompt never reads it. The weights depend
    only on CarRacing's physics. They ship with the package. `scripts/train_gauges.py` trains them.
    """

    state_size = _HIDDEN + MAP_CELLS

    def __init__(self) -> None:
        super().__init__()
        self.motion = nn.Sequential(nn.Linear(2 * MAP_CELLS, 48), nn.ReLU(), nn.Linear(48, 16))
        self.inputs = nn.Sequential(nn.Linear(5 + 16, 48), nn.ReLU())
        self.gru = nn.GRU(48, _HIDDEN)
        self.outputs = nn.Sequential(nn.Linear(_HIDDEN, 48), nn.ReLU(), nn.Linear(48, len(GAUGES)))

    def forward(
        self, maps: Tensor, actions: Tensor, repeats: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the gauges, of shape (decisions, cars, 7), and the next state.

        Each of `actions` was held for `repeats` frames before its map was seen. The state is
        zero at the start of an episode.
        """
        hidden, last_map = state[None, :, :_HIDDEN].contiguous(), state[None, :, _HIDDEN:]
        changes = maps - torch.cat([last_map, maps[:-1]])
        steer, pedals = actions[..., :1], actions[..., 1:]
        inputs = [4 * steer.clamp(-0.43, 0.43), steer, 2 * pedals - 1, repeats / 2 - 1]
        inputs.append(self.motion(torch.cat([maps - 0.3, 2 * changes], -1)))
        outputs, hidden = self.gru(self.inputs(torch.cat(inputs, -1)), hidden)
        gauges = self.outputs(outputs) * maps.new_tensor(GAUGE_RANGES)
        return gauges, torch.cat([hidden[0], maps[-1]], 1)

    def step(
        self, road: Tensor, actions: Tensor, repeat: int, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Take one decision's 42×48 road maps, and return the gauges and the next state."""
        repeats = torch.full_like(actions[None, :, :1], repeat)
        gauges, state = self.forward(coarse(road)[None], actions[None], repeats, state)
        return gauges[0], state


def coarse(road: Tensor) -> Tensor:
    return nn.functional.avg_pool2d(road[:, None], 3).flatten(1)


class Painter(nn.Module):
    """Its buffers describe the source's variant. `envs.source.painter_for` fills them in."""

    ground: Tensor
    """The source's frame with the car on open ground, and an empty dashboard."""
    road: Tensor
    """The same frame, with road everywhere."""
    camera: Tensor
    """The source's homography, as `nets.road.project` takes it."""
    has_dashboard: Tensor
    bars: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.gauges = size, GaugeEstimator()
        self.register_buffer("ground", torch.zeros(size, size, 3))
        self.register_buffer("road", torch.zeros(size, size, 3))
        self.register_buffer("camera", torch.eye(3))
        self.register_buffer("has_dashboard", torch.tensor(1.0))
        self.register_buffer("bars", torch.tensor(_BARS).float().T, persistent=False)

    def forward(self, road: Tensor, gauges: Tensor) -> Tensor:
        """Return uint8 images. `road` is the share of each pixel that is road, (N, size, size)."""
        images, top = torch.lerp(self.ground, self.road, road[..., None]), scene_rows(self.size)
        x, y, width, height, widening, heightening = self.bars[:6]
        columns = self._covered(x, x + width + widening * gauges)
        rows = self._covered(y, y + height + heightening * gauges)[..., top:]
        colours = self.has_dashboard * self.bars[6:].T
        bars = torch.einsum("ngy,ngx,gc->nyxc", rows, columns, colours)
        return (torch.cat([images[:, :top], images[:, top:] + bars], 1) + 0.5).clamp(0, 255).byte()

    def _covered(self, start: Tensor, end: Tensor) -> Tensor:
        """Return the share of each pixel that each bar covers along one axis."""
        scale = self.size / _GRID
        low = (torch.minimum(start, end)[..., None] - _BAR_MARGIN) * scale
        high = (torch.maximum(start, end)[..., None] + _BAR_MARGIN) * scale
        edges = torch.arange(self.size + 1.0, device=end.device).maximum(low).minimum(high)
        return edges[..., 1:] - edges[..., :-1]
