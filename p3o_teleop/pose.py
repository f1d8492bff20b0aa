"""The car's state as far as it can be seen."""

from typing import NamedTuple


class Pose(NamedTuple):
    """With the track, all that it takes to draw a frame. Stores keep it as a row of float32."""

    x: float
    y: float
    angle: float
    """Radians, anticlockwise. The car points along (-sin angle, cos angle)."""
    steer: float
    """The front wheels' angle to the car, anticlockwise."""
    speed: float
    """World units a second, 100 at most."""
    spin: float
    """Radians a second, as are the four wheels."""
    front_left: float
    front_right: float
    rear_left: float
    rear_right: float
    score: float
