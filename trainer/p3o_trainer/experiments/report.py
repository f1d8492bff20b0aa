"""Writes an experiment's `report.md`, CSV files and figures."""

import csv
import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from msgspec.structs import asdict

from p3o_teleop.errors import BadInputError
from p3o_trainer.evaluation.statistics import summarise
from p3o_trainer.experiments import tables
from p3o_trainer.experiments.results import CellResult, Outcome, ResultsFolder

_MAX_PANELS = 12
_LIMITS = (-120, 1000)
_METHOD = f"""\
Each score is the mean over the test tracks on Gymnasium's engine, ± half the width of its 95%
interval, with the interquartile mean in brackets. The interval is a bootstrap over seeds and
tracks, or Student's across tracks if there is one seed. One track gives no interval.
Rows in italics are the paper's.

A run has converged at its first score of {tables.CONVERGED} on the selection tracks,
and the tables give the median seed. The curves show those scores, with Student's 95% interval
across seeds. A cost is the median of the target frames, and the longest time on one thread."""

Record = dict[str, object]


def write_report(path: Path) -> list[Path]:
    """Write the report into the experiment's folder, and return the files."""
    folder = ResultsFolder(path)
    grids, unfinished = folder.read()
    if not grids:
        raise BadInputError(f"{path} has no finished cell yet; run p3o experiment first")
    versions = " and ".join(sorted({each.version for grid in grids.values() for each in grid}))
    parts = ["# Results", f"Measured with p3o-teleop {tables.as_text(versions)}.", _METHOD]
    written = [path / "report.md", *_write_csv_files(folder, grids)]
    if unfinished:
        parts.append(f"**{unfinished} cells are not finished, and are left out.**")
    for number, (title, results) in enumerate(grids.items(), 1):
        rows = tables.arrange(results)
        counts = {len(results) for row in rows.values() for results in row.values()}
        seeds = " or ".join(map(str, sorted(counts)))
        tracks = " or ".join(map(str, sorted({result.cell.tracks for result in results})))
        parts += [f"## {tables.as_text(title)}", f"Seeds: {seeds}. Tracks for each seed: {tracks}."]
        parts += ["### Scores", tables.score_table(rows)]
        if any(result.outcome.laps_finished is not None for result in results):
            heading = "### Laps finished with no time limit (range over seeds), mean takeover time"
            parts += [heading, tables.laps_table(rows)]
        parts += ["### Cost: target frames, seconds", tables.cost_table(rows)]
        if any(result.outcome.curve for result in results):
            parts += ["### Convergence: frames, decisions, seconds", tables.convergence_table(rows)]
            if len(tables.variants_of(rows)) <= _MAX_PANELS:
                written.append(path / f"curves-{number}.png")
                _draw_curves(rows, written[-1])
                parts.append(f"![Learning curves]({written[-1].name})")
        if len({result.cell.laps for result in results}) > 1:
            written.append(path / f"laps-{number}.png")
            _draw_laps(results, written[-1])
            parts.append(f"![Score against the number of laps]({written[-1].name})")
    written[0].write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return written


def _write_csv_files(folder: ResultsFolder, grids: dict[str, list[CellResult]]) -> Iterator[Path]:
    cells = {each.key: each for grid in grids.values() for each in grid}.values()
    files: dict[str, Iterator[Record]] = {
        "results.csv": (
            _summary(folder, title, each) for title, grid in grids.items() for each in grid
        ),
        "scores.csv": (
            _identity(each) | {"track": track, "score": score}
            for each in cells
            for track, score in enumerate(each.outcome.scores)
        ),
        "curves.csv": (
            _identity(each) | asdict(point) for each in cells for point in each.outcome.curve
        ),
    }
    for name, records in files.items():
        if first := next(records, None):
            with (folder.path / name).open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, first, lineterminator="\n")
                writer.writeheader()
                writer.writerows(map(_without_formulas, chain([first], records)))
            yield folder.path / name
        else:
            (folder.path / name).unlink(missing_ok=True)


def _identity(result: CellResult) -> Record:
    cell = result.cell
    return {"key": result.key, "method": cell.method, "variant": cell.variant, "seed": cell.seed}


def _summary(folder: ResultsFolder, title: str, result: CellResult) -> Record:
    outcome, policy = result.outcome, folder.policy_file(result.key)
    score, converged = tables.estimate([result]), tables.convergence_of(result)
    return {"grid": title, **asdict(result.cell)} | {
        "mean": round(score.mean, 1),
        "ci95": score.ci95 and round(score.ci95, 1),
        "seconds_taken": outcome.seconds,
        "target_frames": outcome.target_frames,
        "frames_to_converge": converged and converged.target_frames,
        "decisions_to_converge": converged and converged.target_frames // outcome.repeat,
        "seconds_to_converge": converged and converged.seconds,
        "iqm": round(score.iqm, 1),
        "laps_finished": outcome.laps_finished,
        "takeover_frames": outcome.takeover_frames,
        "key": result.key,
        "policy": f"policies/{policy.name}" if policy.exists() else None,
    }


def _without_formulas(record: Record) -> Record:
    """Quote text that a spreadsheet would run as a formula."""
    return {
        key: f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
        for key, value in record.items()
    }


def _draw_curves(rows: tables.Rows, path: Path) -> None:
    """Draw a panel per variant. A method that does not drive in the target is a level line."""
    variants = tables.variants_of(rows)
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
            if variant in row and row[variant][0].outcome.curve:
                legend[label] = _draw_curve(axes, [r.outcome for r in row[variant]], colour)
            elif variant in row:
                legend[label] = axes.axhline(
                    tables.estimate(row[variant]).mean, color=colour, ls="--", lw=1
                )
    figure.supxlabel("target frames, thousands")
    figure.supylabel("score")
    texts = figure.legend(legend.values(), legend, loc="outside right center").get_texts()
    for text in texts:
        text.set_parse_math(False)
    figure.savefig(path, dpi=90)


def _draw_curve(axes: Axes, outcomes: list[Outcome], colour: tuple[float, ...]) -> Line2D:
    """Draw the mean selection score over seeds, with its 95% interval."""
    frames = np.linspace(0, max(outcome.target_frames for outcome in outcomes), 200)
    curves = [
        np.interp(frames, [p.target_frames for p in each.curve], [p.score for p in each.curve])
        for each in outcomes
    ]
    points = [summarise(column) for column in np.transpose(curves)]
    mean, half = np.array([(point.mean, point.ci95 or 0) for point in points]).T
    axes.fill_between(frames / 1000, mean - half, mean + half, color=colour, alpha=0.12, lw=0)
    return axes.plot(frames / 1000, mean, color=colour)[0]


def _draw_laps(results: list[CellResult], path: Path) -> None:
    figure = Figure((6, 3.8), layout="constrained")
    axes = figure.add_subplot(ylim=_LIMITS, xlabel="laps", ylabel="score")
    for label, by_laps in tables.arrange(results, column="laps").items():
        laps = sorted(map(int, by_laps))
        scores = [tables.estimate(by_laps[str(count)]) for count in laps]
        means, halves = [each.mean for each in scores], [each.ci95 or 0 for each in scores]
        axes.errorbar(laps, means, halves, marker="o", capsize=3, label=label)
    axes.set_xticks(sorted({result.cell.laps for result in results}))
    axes.grid(alpha=0.25)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=90)
