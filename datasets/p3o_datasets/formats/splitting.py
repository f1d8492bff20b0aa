"""Finds where a table's episodes end, from its columns and from its frames."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p3o_datasets.formats.table import END_FLAGS, Note, Table, shape_of, to_array, to_numbers
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import Pixels

BOUNDARY_COLUMNS = ("episode_ends", "indices", "episode_lengths", "episode_ids", "episode_starts")
"""Columns that give every boundary. `END_FLAGS` may miss an episode that the driver restarted."""

_SCENE = np.s_[:84]
_SCORE_TENS_AND_UP = np.s_[84:, :8]
_SPEED_BAR = np.s_[84:, 13]
_SPEED_PER_PIXEL = 21
"""World units per second. Old versions of Gym draw the bar in whole pixels."""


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
    # A constant -1 is more likely to be another environment's reward than a skip of 10.
    return (
        int(counts.argmax()) or None
        if counts.max() > 0.9 * len(frames) and rewards.max() > 0
        else None
    )


def is_blank(frame: Pixels) -> bool:
    """Whether a frame is a window not yet drawn on: all black, or black and one other color."""
    red, green, blue = frame.astype(np.int32).reshape(-1, 3).T
    colors = red << 16 | green << 8 | blue
    black = colors == 0
    return bool(black.any() and (black | (colors == colors.max())).all())


class ResetDetector:
    """Watches consecutive frames for a reset of the environment."""

    def __init__(self) -> None:
        self.first: Pixels | None = None
        self.recent: deque[Pixels] = deque(maxlen=2)

    def follows_reset(self, frame: Pixels) -> bool:
        """Take the next frame, and return whether it starts a new episode."""
        if self.first is None and not is_blank(frame):
            self.first = frame
        reset = (
            self.first is not None and len(self.recent) > 0 and self._is_reset(self.first, frame)
        )
        if reset:
            self.recent.clear()
        if self.first is not None:
            self.recent.append(frame)
        return reset

    def _is_reset(self, first: Pixels, now: Pixels) -> bool:
        earlier, before = self.recent[0], self.recent[-1]
        change = _change(before, now)
        # The camera starts zoomed out, so first frames are like each other and unlike the rest.
        if (
            change > 20
            and _change(first, now) < change / 2
            and change > 4 * _change(earlier, before)
        ):
            return len(self.recent) == 2
        # Otherwise the score is back at its first value and the car is almost still, and either
        # the car stopped or the scene changed faster than driving can do.
        score_was, score_is = (
            np.array_equal(each[_SCORE_TENS_AND_UP], first[_SCORE_TENS_AND_UP])
            for each in (before, now)
        )
        if score_was or not score_is or _speed(now) > _SPEED_PER_PIXEL:
            return False
        stopped = _speed(before) - _speed(now) > 1.5 * _SPEED_PER_PIXEL
        return stopped or change > 2 * _change(earlier, before) + 2


def _speed(frame: Pixels) -> float:
    return float(frame[_SPEED_BAR].min(axis=1).sum()) / 255 * _SPEED_PER_PIXEL


def _change(before: Pixels, after: Pixels) -> float:
    """Return the mean difference in the scene, in levels."""
    return float(np.abs(before[_SCENE].astype(np.int16) - after[_SCENE]).mean())
