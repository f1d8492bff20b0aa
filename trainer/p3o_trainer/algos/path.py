"""Recovers where a demonstration drove, from its actions alone. That path labels the road."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv1d, pad

from p3o_teleop.spec import ZOOM_IN_FRAMES
from p3o_trainer.algos.stage import DemoEpisode

SPACING = 1.5
"""World units between the points of a path."""
MAX_EPISODES = 8
BEARING_DISTANCES = 6.0, 12.0, 20.0, 30.0

_LOOK_AHEAD = 28
"""A frame needs this many points of path before it, to label what its camera shows."""
_RECOVERY = 50
"""After a takeover, the path needs about this many points to get back to the middle of the road."""
_MIN_FRAMES = 12
_LABELLED = torch.arange(-44, 90, 2)
"""The points that label a frame, counted from the car. They reach round a hairpin both ways."""


class Drive(NamedTuple):
    """Some frames of one episode, and its path. The car's heading is as in `Pose`."""

    frames: Tensor
    poses: Tensor
    """The estimated `Pose` at each frame."""
    places: Tensor
    """The index of the car's point on `path` at each frame."""
    path: Tensor
    """Evenly spaced (x, y) points. They drift over a lap, but are accurate within one view."""

    @property
    def normals(self) -> Tensor:
        """The unit vectors to the right of the path."""
        x, y = torch.gradient(self.path, dim=0)[0].unbind(1)
        return torch.nn.functional.normalize(torch.stack([y, -x], 1), dim=1)

    def around_car(self, offsets: Tensor) -> Tensor:
        """Return, for each frame, the indices of the points that lie `offsets` ahead."""
        return (self.places[:, None] + offsets).clamp(0, len(self.path) - 1)

    def turned(self, vectors: Tensor) -> Tensor:
        """Turn (frames, K, 2) world vectors to (right, ahead) of the car."""
        cos, sin = self.poses[:, 2].cos(), self.poses[:, 2].sin()
        return vectors @ torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)

    def from_car(self, points: Tensor) -> Tensor:
        return self.turned(points - self.poses[:, None, :2])

    def distances(self, line: Tensor, points: Tensor) -> Tensor:
        """Return how far each of the (K, 2) `points` near the car is from `line`, in each frame.

        `line` has a point beside each point of the path.
        """
        nearest = []
        for near in torch.split(self.from_car(line[self.around_car(_LABELLED)]), 8):
            across = points.T.expand(len(near), -1, -1)
            squares = near.square().sum(2, keepdim=True)
            nearest.append(torch.baddbmm(squares, near, across, alpha=-2).amin(1))
        # On average the nearest point of the line is this much nearer than the nearest sample.
        between = (2 * SPACING) ** 2 / 12
        return (torch.cat(nearest) + points.square().sum(1) - between).clamp(min=0).sqrt()


def recover_drives(
    episodes: Sequence[DemoEpisode], open_loop: Callable[[Tensor], Tensor], frames: int
) -> list[Drive]:
    """Return the longest episode with up to `frames` frames, then others that share thrice that.

    The others are spread over the demonstrations, and include the latest. An episode that skips
    frames has no path, because its actions are incomplete.
    """
    whole = [episode for episode in episodes if episode.stride == 1]
    if not whole:
        return []
    longest = max(range(len(whole)), key=lambda index: int(whole[index].usable.sum()))
    first = whole.pop(longest)
    chosen = np.linspace(len(whole) - 1, 0, min(len(whole), MAX_EPISODES - 1)).round().astype(int)
    drives = [_recover(first, open_loop, frames)]
    drives += [_recover(whole[i], open_loop, frames * 3 // max(len(chosen), 3)) for i in chosen]
    return [drive for drive in drives if drive]


def _recover(
    episode: DemoEpisode, open_loop: Callable[[Tensor], Tensor], limit: int
) -> Drive | None:
    poses = open_loop(episode.actions).numpy()
    travelled = np.r_[0, np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1).cumsum()]
    places = (travelled[:-1] / SPACING).round().astype(int)

    # A frame's label is the path ahead of it, so that path must not be labelled bad either.
    usable = episode.usable.numpy()
    is_bad = ~usable & (episode.drivers != "agent") & (places > 0)
    ends = np.r_[places[is_bad], places[-1]]
    room = ends[np.searchsorted(ends, places)] - places
    rows = np.flatnonzero(usable & (room >= _LOOK_AHEAD) & (places > 0))
    rows = rows[rows >= ZOOM_IN_FRAMES]
    # A corrected agent was leaving the road, so frames far from its driving are preferred.
    by_agent = np.r_[-np.inf, places[episode.drivers == "agent"], np.inf]
    after = np.searchsorted(by_agent, here := places[rows])
    settled = (here - by_agent[after - 1] >= _RECOVERY) & (by_agent[after] - here >= _LOOK_AHEAD)
    if settled.sum() >= 4 * _MIN_FRAMES:
        rows = rows[settled]
    # Each piece of road must be seen from several places, so a long episode gives one stretch.
    stride = 1 if len(np.unique(places[rows])) <= limit else 2
    rows = rows[np.unique(places[rows] // stride, return_index=True)[1]][:limit]
    if len(rows) < _MIN_FRAMES:
        return None

    first, last = max(places[rows[0]] + int(_LABELLED[0]), 0), places[rows[-1]] + _LABELLED[-1]
    marks = SPACING * np.arange(first, min(int(last), places[-1]) + 1)
    path = np.column_stack([np.interp(marks, travelled, axis) for axis in poses[:, :2].T])
    return Drive(
        episode.frames(rows),
        torch.tensor(poses[rows]).float(),
        torch.tensor(places[rows] - first),
        smoothed(torch.tensor(path).float(), 9),
    )


def bearings_ahead(poses: Tensor, usable: Tensor) -> Tensor:
    """Return the angles, right of the car's heading, at which the path lies `BEARING_DISTANCES` on.

    `poses` has one more row than `usable`. An angle is NaN unless every frame up to it is usable.
    """
    places, headings = poses[:, :2], poses[:-1, 2:3]
    travelled = pad(places.diff(dim=0).norm(dim=1).cumsum(0), (1, 0))
    ahead = torch.searchsorted(travelled, travelled[:-1, None] + torch.tensor(BEARING_DISTANCES))
    unusable = pad((~pad(usable, (0, 1))).cumsum(0), (1, 0))
    x, y = (places[ahead.clamp(max=len(usable))] - places[:-1, None]).unbind(2)
    cos, sin = headings.cos(), headings.sin()
    angles = torch.atan2(x * cos + y * sin, y * cos - x * sin).float()
    return angles.where(unusable[ahead] == unusable[:-2, None], torch.nan)


def smoothed(line: Tensor, points: int) -> Tensor:
    """Average a line of (x, y) over an odd number of points."""
    window = torch.hann_window(points + 2, periodic=False)[1:-1]
    padded = pad(line.T[:, None], (points // 2, points // 2), "replicate")
    return conv1d(padded, (window / window.sum())[None, None])[:, 0].T
