"""The layout of CarRacing's frame, and how time passes in an episode."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""RGB, shape (..., height, width, 3)."""

SIZE = 96
FRAME_SHAPE = (SIZE, SIZE, 3)
SCENE_HEIGHT = 7 / 8
"""The share of a frame's rows above the dashboard."""
CAR_POSITION = (1 / 2, 3 / 4)
"""Where the camera holds the car, as shares of the width and height from the top left."""
SCORE_WIDTH = 1 / 8
"""The share of the dashboard, from the left, that shows the score."""

FPS = 50
ZOOM_IN_FRAMES = 50
"""An episode opens with the camera zooming in for this long."""
EPISODE_FRAMES = 1000
"""The standard episode's limit."""
