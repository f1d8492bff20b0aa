"""A grid's results as Markdown tables, with a row for each method and setting."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from p3o_teleop.spec import FPS
from p3o_trainer.evaluation.statistics import summarise
from p3o_trainer.experiments.results import Cell, CellResult, CurvePoint

# The figures that the P3O paper reports (You et al., 2023).
PAPER_VARIANTS = ("env1", "env2", "env3", "env4", "env5", "env6")
PAPER_SCORES = {
    "p3o": (887.4, 862.6, 854.4, 888.1, 891.4, 880.8),
    "p3o-step1": (607.5, 453.9, 414.1, 379.5, 338.9, 186.7),
    "p3o-step2": (246.5, 173.2, 393.8, 570.0, 466.5, 329.3),
    "ppo": (176.8, 304.3, 288.8, 207.1, 177.8, 128.9),
    "ppo-ft": (337.7, 84.3, 346.4, 327.7, 387.4, 240.6),
    "lusr": (808.3, 830.1, 791.3, 833.0, -58.5, -0.2),
    "wappo": (711.3, 659.8, 425.7, 615.1, 579.7, -19.1),
}
"""From its Tables I and III."""
PAPER_STEPS = {"p3o": (470_000, 310_000, 210_000, 440_000, 620_000, 410_000)}
"""The steps to converge, from its Table II."""


_PAPER_LAPS, _PAPER_MIN_FRAMES = 4, 200_000
_NEED_NO_LAPS = "ppo", "ppo-ft", "lusr", "p3o-step2"

CONVERGED = 850
"""A run converges at its first selection score this high, about the paper's lowest P3O score."""

Rows = dict[str, dict[str, list[CellResult]]]
"""The result of each seed, by row label and variant."""
_MAX_COLUMNS = 8
_MEAN = "mean of all"
_RESAMPLES = 10_000


def arrange(results: list[CellResult], column: str = "variant") -> Rows:
    """Label each row with its method, and with every other field that varies within the grid."""
    cells = [asdict(result.cell) for result in results]
    variants = {cell["variant"] for cell in cells}
    fields = [name for name in cells[0] if name not in ("method", "seed", column)]
    varying = [name for name in fields if any(cell[name] != cells[0][name] for cell in cells)]
    if len({(cell["variant"], cell["frames"]) for cell in cells}) == len(variants):
        varying = [name for name in varying if name != "frames"]  # Each variant has one budget.
    rows: Rows = {}
    for result, cell in zip(results, cells, strict=True):
        values = {name: cell[name] for name in varying}
        settings = sorted(values.pop("settings", {}).items())
        values |= {key: f"{value:.15g}" for key, value in settings}
        label = ", ".join([cell["method"], *(f"{key} {text}" for key, text in values.items())])
        rows.setdefault(label, {}).setdefault(str(cell[column]), []).append(result)
    return rows


def variants_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(variant for row in rows.values() for variant in row))


class Estimate(NamedTuple):
    mean: float
    ci95: float | None
    """Half the width of the mean's 95% interval. One track gives no interval."""
    iqm: float
    """The interquartile mean: the mean without the lowest and highest quarter of the scores."""

    def __str__(self) -> str:
        if self.ci95 is None:
            return f"{self.mean:z.0f}"
        return f"{self.mean:z.0f} ± {max(self.ci95, 1):.0f} ({self.iqm:z.0f})"


def estimate(results: list[CellResult]) -> Estimate:
    """Summarise some seeds, each in the same variants. One gets the interval of `p3o eval`."""
    by_variant: dict[str, list[list[float]]] = {}
    for result in sorted(results, key=lambda each: each.cell.seed):
        by_variant.setdefault(result.cell.variant, []).append(result.outcome.scores)
    scores = np.array(list(by_variant.values()))
    _, seeds, tracks = scores.shape
    ci95, means = None, scores.mean(0)
    if tracks > 1:
        ci95 = _bootstrap(means) if seeds > 1 else summarise(means[0]).ci95
    ordered, quarter = np.sort(scores, axis=None), scores.size // 4
    iqm = ordered[quarter : scores.size - quarter].mean()
    return Estimate(float(scores.mean()), ci95, float(iqm))


def _bootstrap(scores: NDArray[np.float64]) -> float:
    """Resample the seeds (rows) and the tracks (columns). Every seed drove the same tracks."""
    rng = np.random.default_rng(0)
    seeds, tracks = (rng.multinomial(n, np.full(n, 1 / n), _RESAMPLES) / n for n in scores.shape)
    low, high = np.percentile((seeds @ scores * tracks).sum(1), [2.5, 97.5])
    return float(high - low) / 2


def convergence_of(result: CellResult) -> CurvePoint | None:
    return next((point for point in result.outcome.curve if point.score >= CONVERGED), None)


def score_table(rows: Rows) -> str:
    """If several methods are compared, a last column has their means over the variants."""
    variants = variants_of(rows)
    methods = {each[0].cell.method for row in rows.values() for each in row.values()}
    if len(variants) > 1 and len(methods) > 1:
        rows = {label: row | _overall(row, variants) for label, row in rows.items()}
    published = {name: (*scores, fmean(scores)) for name, scores in PAPER_SCORES.items()}
    columns = PAPER_VARIANTS + (_MEAN,) * (set(variants) == set(PAPER_VARIANTS))
    return _table(rows, lambda results: str(estimate(results)), published, columns)


def _overall(row: dict[str, list[CellResult]], variants: list[str]) -> dict[str, list[CellResult]]:
    seeds = {frozenset(each.cell.seed for each in row.get(variant, ())) for variant in variants}
    return {_MEAN: list(chain(*row.values()))} if len(seeds) == 1 else {}


def convergence_table(rows: Rows) -> str:
    def entry(results: list[CellResult]) -> str:
        points = sorted(filter(None, map(convergence_of, results)), key=lambda p: p.target_frames)
        if len(points) <= len(results) // 2:
            return "–"
        point, repeat = points[len(results) // 2], results[0].outcome.repeat
        thousands = point.target_frames / 1000
        return f"{thousands:.0f}k, {thousands / repeat:.0f}k, {point.seconds:.0f} s"

    driving = {key: row for key, row in rows.items() if next(iter(row.values()))[0].outcome.curve}
    return _table(driving, entry, PAPER_STEPS)


def laps_table(rows: Rows) -> str:
    def entry(results: list[CellResult]) -> str:
        shares = [each.outcome.laps_finished for each in results]
        known = [share for share in shares if share is not None]
        if len(known) < len(shares):
            return "–"
        seconds = fmean(each.outcome.takeover_frames for each in results) / FPS
        return f"{fmean(known):.0%} ({min(known):.0%} to {max(known):.0%}), {seconds:.1f} s"

    return _table(rows, entry, {})


def cost_table(rows: Rows) -> str:
    def entry(results: list[CellResult]) -> str:
        frames = median(result.outcome.target_frames for result in results)
        return f"{frames / 1000:.0f}k, {max(result.outcome.seconds for result in results):.0f} s"

    return _table(rows, entry, {})


def as_text(text: str) -> str:
    """Escape a user's text, so that it is not read as Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(text.split()))


def _follows_paper(cell: Cell) -> bool:
    """Whether the cell has the paper's demonstrations, and an unchanged method with its budget."""
    full_laps = cell.laps == _PAPER_LAPS and cell.driving in ("keys", "analog")
    return (
        (full_laps or cell.method in _NEED_NO_LAPS)
        and not (cell.settings or cell.seconds or cell.offline or cell.corrections)
        and (cell.frames is None or cell.frames >= _PAPER_MIN_FRAMES)
    )


def _table(
    rows: Rows,
    entry: Callable[[list[CellResult]], str],
    published: Mapping[str, Sequence[float]],
    published_columns: Sequence[str] = PAPER_VARIANTS,
) -> str:
    variants = sorted(variants_of(rows), key=_MEAN.__eq__)
    lines = [["", *map(as_text, variants)]]
    for label, row in rows.items():
        lines.append([as_text(label), *(entry(row[v]) if v in row else "" for v in variants)])
        theirs = dict(zip(published_columns, published.get(label, ()), strict=False))
        if any(_follows_paper(row[variant][0].cell) for variant in theirs.keys() & row.keys()):
            cells = (f"*{theirs[v]:z,.0f}*" if v in theirs else "" for v in variants)
            lines.append([f"*{label}, in the paper*", *cells])
    tall: Iterable[Sequence[str]] = zip(*lines, strict=True)
    header, *body = tall if len(variants) > _MAX_COLUMNS else lines
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *body])
