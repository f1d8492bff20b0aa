"""Where things are in the replay window, for drawing and for the mouse."""

from pygame import FRect

from p3o_recorder.canvas import Point
from p3o_recorder.replay.catalogue import ROWS_IN_SIGHT
from p3o_recorder.theme import GAP
from p3o_recorder.views.chrome import BODY

LIST = FRect(BODY.x, BODY.y, 336, BODY.h)
LIST_BUTTONS = {
    "sort": FRect(LIST.x + 14, LIST.y + 36, 110, 24),
    "filter": FRect(LIST.x + 130, LIST.y + 36, 130, 24),
    "bin": FRect(LIST.x + 266, LIST.y + 36, 56, 24),
}
ROWS = [FRect(LIST.x + 8, LIST.y + 68 + 61 * row, LIST.w - 20, 59) for row in range(ROWS_IN_SIGHT)]

SCENE = FRect(LIST.right + GAP, BODY.y, 435, 348)
TRACK = FRect(SCENE.right + GAP, BODY.y, 200, 176)
FRAME = FRect(TRACK.right + GAP, BODY.y, BODY.right - TRACK.right - GAP, TRACK.h)
LABELS = FRect(TRACK.x, TRACK.bottom + GAP, BODY.right - TRACK.x, SCENE.h - TRACK.h - GAP)

TIMELINE = FRect(SCENE.x, SCENE.bottom + GAP, BODY.right - SCENE.x, BODY.h - SCENE.h - GAP)
PLAY = FRect(TIMELINE.x + 14, TIMELINE.y + 9, 46, 24)
LANES = FRect(TIMELINE.x + 72, TIMELINE.y + 44, TIMELINE.w - 86, TIMELINE.h - 56)


def share_at(point: Point) -> float:
    """How far along the timeline a point is."""
    return (point[0] - LANES.x) / LANES.w
