"""Finds where a table's episodes end, from its columns and from its frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from p3o_datasets.formats.table import END_FLAGS, Note, Table, shape_of, to_array, to_numbers
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import Pixels

BOUNDARY_COLUMNS = ("episode_ends", "indices", "episode_lengths", "episode_ids", "episode_starts")
"""Columns that give every boundary. `END_FLAGS` may miss an episode that the driver restarted."""

_SCENE, _DASHBOARD = np.s_[:84], np.s_[84:]
_SCORE_TENS_AND_UP = np.s_[84:, :8]
_SPEED_BAR = np.s_[84:, 13]
_SPEED_PER_PIXEL = 21
"""World units per second. Old versions of Gym draw the bar in whole pixels."""
_ZOOM_FRAMES = 3
"""The scene changes as much as at a reset in this many of an episode's first frames."""
_SHORTEST_CLIP = 20
"""It takes this many frames to see how much a clip's frames usually change."""


def marked_ends(table: Table, rows: int) -> list[int]:
    """Return one past the last row of each episode that the columns mark."""
    ends = {rows}
    for key in (*BOUNDARY_COLUMNS, *END_FLAGS):
        if key not in table.columns:
            continue
        what = f"{table.name}: {key}"
        marks = (to_array if key == "episode_ids" else to_numbers)(table.columns[key], what).ravel()
        if key == "episode_lengths":
            if marks.sum() != rows:
                raise BadInputError(f"{what} add up to {marks.sum()}, not to the {rows} actions")
            ends.update(np.cumsum(marks).tolist())
        elif key in ("episode_ends", "indices") and marks.dtype.kind != "b":
            ends.update(marks.tolist())
        elif len(marks) == rows:
            ends.update(_flagged_ends(key, marks).tolist())
        elif key == "episode_starts" and marks.dtype.kind in "ui" and marks[:1].tolist() == [0]:
            ends.update(marks.tolist())
        elif len(marks) != len(ends - {0}):
            raise BadInputError(
                f"{what} has {len(marks)} values; expected one for each of the {rows} actions, "
                "or one for each episode"
            )
        if not all(0 <= end <= rows and end == int(end) for end in ends):
            raise BadInputError(f"{what} lie outside the {rows} actions; correct them")
    return sorted(int(end) for end in ends - {0})


def _flagged_ends(key: str, marks: NDArray[Any]) -> NDArray[np.intp]:
    if key == "episode_ids":
        return np.flatnonzero(marks[1:] != marks[:-1]) + 1
    flags = marks.astype(bool)
    if key == "episode_starts":
        return np.flatnonzero(flags)
    # A recorder that keeps stepping after the end of an episode flags several rows in a row.
    return np.flatnonzero(flags[:-1] & ~flags[1:]) + 1


def read_steps(table: Table, rows: int, note: Note) -> tuple[int | None, set[int]]:
    """Return the usual difference between step numbers, and the rows that follow another one."""
    if shape_of(table.columns.get("steps")) != (rows,) or rows < 2:
        return None, set()
    differences = np.diff(to_numbers(table.columns["steps"], f"{table.name}: steps").astype(float))
    values, counts = np.unique(differences[differences > 0], return_counts=True)
    if not len(values) or (values % 1).any():
        return None, set()
    usual = int(values[counts.argmax()])
    breaks = np.flatnonzero(differences != usual) + 1
    if gaps := np.count_nonzero(differences[breaks - 1] > 0):
        note(f"{table.name}: the step numbers have {gaps} gaps, and each starts a new episode")
    return usual, set(breaks.tolist())


def stride_from_rewards(rewards: NDArray[np.float64]) -> int | None:
    """Return the frame skip that rewards show. A frame with no new tile earns -0.1."""
    frames = rewards[(rewards < 0) & (rewards > -5)] * -10
    if len(frames) < 5 or np.abs(frames - np.rint(frames)).max() > 1e-3:
        return None
    counts = np.bincount(np.rint(frames).astype(int))
    # Rewards that are never positive are more likely to be another task's than a frame skip.
    is_clear = counts[1:].max(initial=0) > 0.9 * len(frames) and rewards.max() > 0
    return int(counts.argmax()) if is_clear else None


def is_blank(frame: Pixels) -> bool:
    """Whether a frame is a window not yet drawn on: all black, or black and one other color."""
    red, green, blue = frame.astype(np.int32).reshape(-1, 3).T
    colors = red << 16 | green << 8 | blue
    black = colors == 0
    return bool(black.any() and (black | (colors == colors.max())).all())


class ResetDetector:
    """Watches consecutive frames for a reset of the environment, or a cut between two clips."""

    def __init__(self) -> None:
        self.first: Pixels | None = None
        self.before: Pixels | None = None
        self.frames = 0
        self.last_change = self.largest_change = self.largest_dashboard_change = 0.0

    def follows_reset(self, frame: Pixels) -> bool:
        """Take the next frame, and return whether it starts a new episode."""
        first, before = self.first, self.before
        if first is None or before is None:
            if not is_blank(frame):
                self.first = self.before = frame
            return False
        change = _change(before, frame)
        # The camera starts zoomed out, so first frames are like each other and unlike the rest.
        jumped = self.frames > _ZOOM_FRAMES and change > max(20, 2 * self.largest_change)
        reset = jumped and _change(first, frame) < change / 2
        # Or the dashboard shows the first score again and an almost still car, and either the car
        # stopped or the scene changed faster than driving can do.
        if _same_score(first, frame) and not _same_score(first, before):
            stopped = _speed(before) - _speed(frame) > 1.5 * _SPEED_PER_PIXEL
            sudden = stopped or change > 2 * self.last_change + 2
            reset |= sudden and _speed(frame) <= _SPEED_PER_PIXEL
        # At a cut the gauges jump with the scene, which an animated background cannot make them do.
        dashboard_change = _change(before, frame, _DASHBOARD)
        reset |= (
            self.frames >= _SHORTEST_CLIP
            and change > max(8, 3 * self.largest_change)
            and dashboard_change > max(2, 2 * self.largest_dashboard_change)
        )
        self.before, self.last_change = frame, change
        self.frames = 0 if reset else self.frames + 1
        counts = self.frames > _ZOOM_FRAMES
        self.largest_change = max(self.largest_change, change) * counts
        self.largest_dashboard_change = (
            max(self.largest_dashboard_change, dashboard_change) * counts
        )
        return reset


def _same_score(one: Pixels, other: Pixels) -> bool:
    return np.array_equal(one[_SCORE_TENS_AND_UP], other[_SCORE_TENS_AND_UP])


def _speed(frame: Pixels) -> float:
    return float(frame[_SPEED_BAR].min(axis=1).sum()) / 255 * _SPEED_PER_PIXEL


def _change(before: Pixels, after: Pixels, rows: slice = _SCENE) -> float:
    """Return the mean difference between two frames in these rows, in levels."""
    return float(np.abs(before[rows].astype(np.int16) - after[rows]).mean())
