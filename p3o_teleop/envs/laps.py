"""Where a car is along its track, and when the recorder calls a lap finished."""

import math

import numpy as np

from p3o_teleop.sim.track import Track
from p3o_teleop.spec import FPS, HALF_WIDTH, Pose

OFF_ROAD_DISTANCE = HALF_WIDTH + 1
"""A car is off the road once its centre is this far from the middle."""
LINE_HALF_WIDTH = 4 * HALF_WIDTH
"""The finish line reaches onto the grass, so a wide last corner still ends the lap."""
FINISHED_SHARE, GIVE_UP_FRAMES = 0.95, 5 * FPS
"""An agent finishes a lap by touching this share of its tiles. It has no time limit, but once the
standard episode is over it must never go this long without a new tile."""


def nearest_tile(track: Track, pose: Pose) -> tuple[int, float]:
    """Return the tile whose centre is nearest to the car, and the distance to that centre."""
    distances = np.hypot(track.centres[:, 0] - pose.x, track.centres[:, 1] - pose.y)
    tile = int(distances.argmin())
    return tile, float(distances[tile])


def turn_between(start: float, end: float) -> float:
    """Return the shorter turn from one angle to another, in radians, anticlockwise."""
    return math.remainder(end - start, math.tau)


class Progress:
    """Tracks a car's progress from the start line.

    Gymnasium ends a lap only once every tile is touched, so one cut corner would cost a person a
    second lap. Here a lap ends on crossing the line after going round, missed tiles or not.
    """

    def __init__(self, track: Track) -> None:
        self.track = track
        self.tile = 0
        self.travelled = 0
        """Tiles gained since the start. Driving backwards loses them again."""
        self.off_road = False
        self.wrong_way = False
        self.finished = False

    def update(self, pose: Pose) -> None:
        count = len(self.track.centres)
        tile, distance = nearest_tile(self.track, pose)
        self.travelled += (tile - self.tile + count // 2) % count - count // 2
        self.tile = tile
        self.off_road = distance > OFF_ROAD_DISTANCE
        askew = turn_between(float(self.track.headings[tile]), pose.angle)
        self.wrong_way = abs(askew) > 2 * math.pi / 3
        self.finished = self.travelled >= count and distance < LINE_HALF_WIDTH

    @property
    def share(self) -> float:
        """How much of the lap is behind the car, from 0 to 1."""
        return min(max(self.travelled / len(self.track.centres), 0.0), 1.0)
