"""Draws the progress of training: the learning curve, and step 1's fit."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pygame import FRect

from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_teleop.protocol.messages import Metric, Round
from p3o_teleop.spec import Pixels

LOWEST, HIGHEST = -150, 1050
POINT_LIMIT = 200
_BAND = (40, 68, 96)
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)


class Summary(NamedTuple):
    points: NDArray[np.float64]
    """Each row is (seconds, score, half the interval)."""
    stages: list[tuple[float, str]]
    """The start time and the name of each stage."""
    seconds: float
    best: float | None
    fit: float | None
    """How well step 1 last fitted the frames that it held out, up to 1."""


_latest: list[tuple[Sequence[Metric], Summary]] = []


def summarise(curve: Sequence[Metric]) -> Summary:
    """Summarise a curve. The result is cached, as it is drawn 50 times a second."""
    if not (_latest and _latest[0][0] is curve):
        _latest[:] = [(curve, _summarise(curve))]
    return _latest[0][1]


def _summarise(curve: Sequence[Metric]) -> Summary:
    scored = [each for each in curve if each.score is not None]
    scored = scored[:: -max(math.ceil(len(scored) / POINT_LIMIT), 1)][::-1]
    points = np.array([(each.seconds, each.score, each.ci95 or 0) for each in scored], np.float64)
    stages, seconds = [], 0.0
    for stage, metrics in groupby(curve, lambda each: each.stage):
        if stage != "source":
            stages.append((seconds, stage))
        *_, last = metrics
        seconds = last.seconds
    best = next((each.best for each in reversed(curve) if each.best is not None), None)
    fit = next((each.stats["fit"] for each in reversed(curve) if "fit" in each.stats), None)
    return Summary(points.reshape(-1, 3), stages, seconds, best, fit)


class _Axes:
    def __init__(self, box: FRect, seconds: float, lowest_score: float) -> None:
        self.box, self.span = box, max(1.03 * seconds, 5)
        self.lowest = min(LOWEST, 1.1 * lowest_score - 50)

    def at(self, seconds: float, score: float) -> Point:
        x, y = self.place([seconds], [score])[0]
        return x, y

    def place(self, seconds: ArrayLike, scores: ArrayLike) -> NDArray[np.float64]:
        heights = np.interp(np.asarray(scores), (self.lowest, HIGHEST), (0, 1))
        x = self.box.x + self.box.w * np.asarray(seconds) / self.span
        return np.column_stack([x, self.box.bottom - self.box.h * heights])


def draw_curve(
    canvas: Canvas,
    box: FRect,
    curve: Sequence[Metric],
    lap_score: float | None,
    rounds: Sequence[Round] = (),
) -> None:
    summary = summarise(curve)
    wide = box.w > 800
    title = "Score" if summary.best is None else f"Best score {summary.best:.0f}"
    note = "mean on unseen tracks, with its 95% interval" if wide else "on unseen tracks"
    inside = widgets.panel(canvas, box, title, note)
    plot = FRect(inside.x + 40, inside.y + 10, inside.w - 40, inside.h - (20 if wide else 44))
    axes = _Axes(plot, summary.seconds, summary.points[:, 1].min(initial=lap_score or 0))
    _draw_grid(canvas, axes)
    _draw_stages(canvas, axes, summary.stages)
    _draw_rounds(canvas, axes, curve, rounds)
    seconds, scores, margins = summary.points.T
    if len(scores) > 1:
        edges = axes.place(seconds, scores + margins), axes.place(seconds, scores - margins)[::-1]
        canvas.polygon(np.vstack(edges), _BAND)
    if lap_score is not None:
        _dashes(canvas, axes.at(0, lap_score), axes.box.w)
        x, y = (inside.x + 190, inside.y - 18) if wide else (inside.x, inside.bottom - 5)
        _dashes(canvas, (x, y), 22)
        words = f"latest recorded episode: {lap_score:.0f}"
        canvas.text(words, (x + 26, y), theme.SMALL, theme.PERSON)
    canvas.line(axes.place(seconds, scores), theme.ACCENT, 2)
    if len(scores):
        canvas.circle(axes.at(seconds[-1], scores[-1]), 4, theme.ACCENT)


def draw_fit(canvas: Canvas, box: FRect, picture: Pixels | None, fit: float | None) -> None:
    """Draw step 1's picture, which has two frames side by side, and its fit on held-out frames."""
    note = "" if fit is None else f"{fit:.2f} of 1 on held-out frames"
    inside = widgets.panel(canvas, box, "Fit", note)
    if picture is None:
        return
    side = min((inside.w - 8) / 2, inside.h - 18)
    names = "the driven path", "after the prompt"
    for index, (name, half) in enumerate(zip(names, np.array_split(picture, 2, 1), strict=True)):
        place = FRect(inside.centerx - side - 4 + index * (side + 8), inside.y, side, side)
        canvas.image(half, place)
        at = place.centerx, place.bottom + 12
        canvas.text(name, at, theme.SMALL, theme.MUTED, anchor="center")


def _draw_grid(canvas: Canvas, axes: _Axes) -> None:
    spacing = 500 * math.ceil((HIGHEST - axes.lowest) / 2500)
    for score in range(math.ceil(axes.lowest / spacing) * spacing, HIGHEST, spacing):
        x, y = axes.at(0, score)
        canvas.line([(x, y), (axes.box.right, y)], theme.RAISED)
        canvas.text(str(score), (x - 6, y), theme.SMALL, theme.MUTED, anchor="midright")
    least = axes.span * 64 / axes.box.w
    step = next((each for each in _TIME_STEPS if each >= least), 3600 * math.ceil(least / 3600))
    for seconds in range(0, int(axes.span - least / 3) + 1, step):
        label = f"{seconds} s" if step < 60 else f"{seconds // 60} min"
        at = axes.at(seconds, 0)[0], axes.box.bottom + 8
        canvas.text(label, at, theme.SMALL, theme.MUTED, anchor="center")


def _draw_stages(canvas: Canvas, axes: _Axes, stages: list[tuple[float, str]]) -> None:
    """The latest stage is always named. An earlier one is named if there is room."""
    limit = axes.box.right
    for seconds, name in stages[: -POINT_LIMIT // 10 : -1]:
        x, width = axes.at(seconds, 0)[0], canvas.measure(name, theme.SMALL)
        canvas.line([(x, axes.box.top), (x, axes.box.bottom)], theme.LINE)
        if x + width <= limit or limit == axes.box.right:
            at = min(x, limit - width), axes.box.top - 8
            limit = canvas.text(name, at, theme.SMALL, theme.MUTED).x - 6


def _draw_rounds(
    canvas: Canvas, axes: _Axes, curve: Sequence[Metric], rounds: Sequence[Round]
) -> None:
    """Number the start of each round along the bottom. Of close ones, the latest is shown."""
    limit = math.inf
    for number in range(len(rounds), 0, -1) if len(rounds) > 1 else ():
        earlier = min(rounds[number - 1].from_metric, len(curve))
        x = axes.at(curve[earlier - 1].seconds if earlier else 0, 0)[0]
        if x <= limit:
            limit, centre = x - 20, (x, axes.box.bottom - 12)
            canvas.line([(x, axes.box.top), centre], theme.PERSON)
            canvas.circle(centre, 9, theme.PERSON)
            canvas.text(str(number), centre, 10, theme.BACKGROUND, bold=True, anchor="center")


def _dashes(canvas: Canvas, start: Point, length: float) -> None:
    x, y = start
    for offset in range(0, int(length) - 5, 11):
        canvas.line([(x + offset, y), (x + offset + 5, y)], theme.PERSON, 1.5)
