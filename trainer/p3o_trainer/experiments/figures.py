"""A grid's results as figures."""

import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from p3o_trainer.evaluation.statistics import summarise
from p3o_trainer.experiments.results import Outcome, Result
from p3o_trainer.experiments.tables import Rows, score_of, variants_of

MOST_PANELS = 12
_LIMITS = (-120, 1000)


def draw_curves(rows: Rows, path: Path) -> None:
    """A panel for each variant. A method that does not drive in the target is a level line."""
    variants = variants_of(rows)
    columns = min(len(variants), 3)
    lines = math.ceil(len(variants) / columns)
    figure = Figure((4 * columns + 2.6, 3 * lines + 0.6), layout="constrained")
    legend = {}
    for number, variant in enumerate(variants, 1):
        axes = figure.add_subplot(lines, columns, number, ylim=_LIMITS)
        axes.set_title(variant, parse_math=False)
        axes.grid(alpha=0.25)
        for index, (label, row) in enumerate(rows.items()):
            colour = colormaps["tab20"]((2 * index + index // 10) % 20)
            if variant in row and row[variant][0].curve:
                legend[label] = _draw_curve(axes, row[variant], colour)
            elif variant in row:
                legend[label] = axes.axhline(
                    score_of(row[variant]).mean, color=colour, ls="--", lw=1
                )
    figure.supxlabel("target frames, thousands")
    figure.supylabel("score")
    texts = figure.legend(legend.values(), legend, loc="outside right center").get_texts()
    for text in texts:
        text.set_parse_math(False)
    figure.savefig(path, dpi=90)


def _draw_curve(axes: Axes, outcomes: list[Outcome], colour: tuple[float, ...]) -> Line2D:
    """The mean over seeds of the selection score, with its 95% interval."""
    frames = np.linspace(0, max(outcome.target_frames for outcome in outcomes), 200)
    curves = [
        np.interp(frames, [p.target_frames for p in each.curve], [p.score for p in each.curve])
        for each in outcomes
    ]
    points = [summarise(column) for column in np.transpose(curves)]
    mean, half = np.array([(point.mean, point.ci95) for point in points]).T
    axes.fill_between(frames / 1000, mean - half, mean + half, color=colour, alpha=0.12, lw=0)
    return axes.plot(frames / 1000, mean, color=colour)[0]


def draw_laps(results: list[Result], path: Path) -> None:
    figure = Figure((6, 3.8), layout="constrained")
    axes = figure.add_subplot(ylim=_LIMITS, xlabel="laps", ylabel="score")
    series: dict[str, dict[int, list[Outcome]]] = {}
    for result in results:
        by_laps = series.setdefault(f"{result.cell.method} in {result.cell.variant}", {})
        by_laps.setdefault(result.cell.laps, []).append(result.outcome)
    for label, by_laps in series.items():
        laps = sorted(by_laps)
        scores = [score_of(by_laps[count]) for count in laps]
        means, halves = [each.mean for each in scores], [each.ci95 for each in scores]
        axes.errorbar(laps, means, halves, marker="o", capsize=3, label=label)
    axes.set_xticks(sorted({result.cell.laps for result in results}))
    axes.grid(alpha=0.25)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=90)
