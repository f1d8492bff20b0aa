"""The folders of driving courses: `observation_N.npy` beside `action_N.npy`, and nothing else."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from p3o_datasets.formats.common import Found, Note, checked_actions, checked_pixels, read_npy
from p3o_datasets.store.schema import FRAME_LIMIT
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import Actions, Pixels

_NAME = re.compile(r"(observation|action)_([0-9]{1,18})\.npy", re.IGNORECASE)

_SCENE = np.s_[:84]
_SCORE_TENS_AND_UP = np.s_[84:, :8]
_SPEED_BAR = np.s_[84:, 13]
_SPEED_PER_PIXEL = 21
"""World units a second. Old versions of Gym draw the bar in whole pixels."""


class _Frame(NamedTuple):
    number: int
    observation: Pixels
    action: Actions


def is_course(folder: Path) -> bool:
    return any(_NAME.fullmatch(path.name) for path in folder.iterdir())


def read(folder: Path, note: Note) -> Iterator[Found]:
    pairs = _pairs(folder)
    steps = Counter(later - earlier for earlier, later in pairwise(pairs))
    step = steps.most_common(1)[0][0] if steps else 1
    if gaps := steps.total() - steps[step]:
        note(f"{folder}: the numbers have {gaps} gaps, and each starts a new episode")
    for lap in _laps(_without_blanks(pairs, note), step):
        _, observations, actions = map(np.stack, zip(*lap, strict=True))
        arrays = {"observations": observations, "actions": actions}
        yield Found(str(folder), arrays, stride=step)


def _pairs(folder: Path) -> dict[int, dict[str, Path]]:
    """Each number's observation and action, in numeric order."""
    pairs: dict[int, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if match := _NAME.fullmatch(path.name):
            twin = pairs.setdefault(int(match[2]), {}).setdefault(match[1].lower(), path)
            if twin != path:
                raise BadInputError(f"{path} has the same number as {twin.name}; remove one")
    for pair in pairs.values():
        if len(pair) == 1:
            ((kind, path),) = pair.items()
            other = "action" if kind == "observation" else "observation"
            raise BadInputError(
                f"{path} is unpaired: there is no {other}{path.name[len(kind) :]}; "
                "add that or remove this"
            )
    return dict(sorted(pairs.items()))


def _load(number: int, pair: dict[str, Path]) -> _Frame:
    with pair["observation"].open("rb") as pixels, pair["action"].open("rb") as action:
        return _Frame(
            number,
            checked_pixels(read_npy(pixels, pixels.name), pixels.name, many=False),
            checked_actions(read_npy(action, action.name), action.name, many=False),
        )


def _is_blank(observation: Pixels) -> bool:
    """Whether it is a window not yet drawn on: all black, or black and one other colour."""
    red, green, blue = observation.astype(np.int32).reshape(-1, 3).T
    colours = red << 16 | green << 8 | blue
    black = colours == 0
    return bool(black.any() and (black | (colours == colours.max())).all())


def _without_blanks(pairs: dict[int, dict[str, Path]], note: Note) -> Iterator[_Frame]:
    for number, pair in pairs.items():
        frame = _load(number, pair)
        if _is_blank(frame.observation):
            note(f"{pair['observation']} is blank, and is left out with its action")
        else:
            yield frame


def _laps(frames: Iterator[_Frame], step: int) -> Iterator[list[_Frame]]:
    """Cut at gaps in the numbers, which a blank frame leaves too, and where a lap starts over."""
    lap: list[_Frame] = []
    opening: Pixels | None = None
    for frame in frames:
        opening = frame.observation if opening is None else opening
        if lap and (
            frame.number != lap[-1].number + step
            or len(lap) == FRAME_LIMIT
            or _starts_over(opening, [each.observation for each in (*lap[-2:], frame)])
        ):
            yield lap
            lap = []
        lap.append(frame)
    if lap:
        yield lap


def _speed(observation: Pixels) -> float:
    return float(observation[_SPEED_BAR].min(axis=1).sum()) / 255 * _SPEED_PER_PIXEL


def _change(before: Pixels, after: Pixels) -> float:
    return float(np.abs(before[_SCENE].astype(np.int16) - after[_SCENE]).mean())


def _starts_over(opening: Pixels, recent: list[Pixels]) -> bool:
    """Whether the last of these frames follows a reset.

    Then the score is back where it was in the opening frame and the car is all but still, and
    either the car stopped or the scene changed faster than driving can do.
    """
    *_, before, now = recent
    score_was, score_is = (
        np.array_equal(each[_SCORE_TENS_AND_UP], opening[_SCORE_TENS_AND_UP])
        for each in (before, now)
    )
    if score_was or not score_is or _speed(now) > _SPEED_PER_PIXEL:
        return False
    stopped = _speed(before) - _speed(now) > 1.5 * _SPEED_PER_PIXEL
    return stopped or _change(before, now) > 2 * _change(recent[0], before) + 2
