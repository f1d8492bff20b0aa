"""A grid's results as Markdown tables, with a row for each method and setting."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, median

from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.experiments.grid import Cell
from p3o_trainer.experiments.results import CellResult, CurvePoint, Outcome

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
"""Its Table I, and the ablation of its Table III."""
PAPER_STEPS = {"p3o": (470_000, 310_000, 210_000, 440_000, 620_000, 410_000)}
"""Its Table II."""


CONVERGED = 850
"""A run has converged at its first selection score this high: about the paper's lowest P3O."""

Rows = dict[str, dict[str, list[Outcome]]]
"""By label and variant, the outcome of each seed."""
_MAX_COLUMNS = 8


def arrange(results: list[CellResult]) -> Rows:
    """A row's label has its method, and each other field that varies within the grid."""
    fields = [name for name in Cell.__struct_fields__ if name not in ("method", "variant", "seed")]
    varying = [name for name in fields if len({str(getattr(r.cell, name)) for r in results}) > 1]
    rows: Rows = {}
    for result in results:
        values = {name: getattr(result.cell, name) for name in varying}
        values |= {key: f"{value:g}" for key, value in values.pop("settings", {}).items()}
        label = ", ".join([result.cell.method, *(f"{key} {text}" for key, text in values.items())])
        rows.setdefault(label, {}).setdefault(result.cell.variant, []).append(result.outcome)
    return rows


def variants_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(variant for row in rows.values() for variant in row))


def score_of(outcomes: list[Outcome]) -> Scores:
    """The interval is across seeds or, for one seed, across its tracks."""
    if len(outcomes) == 1:
        return summarise(outcomes[0].scores)
    return summarise(fmean(outcome.scores) for outcome in outcomes)


def convergence_of(outcome: Outcome) -> CurvePoint | None:
    return next((point for point in outcome.curve if point.score >= CONVERGED), None)


def score_table(rows: Rows) -> str:
    def entry(outcomes: list[Outcome]) -> str:
        score = score_of(outcomes)
        return f"{score.mean:z.0f} ± {score.ci95:.0f}"

    return _table(rows, entry, PAPER_SCORES)


def convergence_table(rows: Rows) -> str:
    def entry(outcomes: list[Outcome]) -> str:
        points = sorted(filter(None, map(convergence_of, outcomes)), key=lambda p: p.target_frames)
        if len(points) <= len(outcomes) // 2:
            return "–"
        frames, seconds = (point := points[len(outcomes) // 2]).target_frames, point.seconds
        return f"{frames / 1000:.0f}k, {frames / outcomes[0].repeat / 1000:.0f}k, {seconds:.0f} s"

    driving = {label: row for label, row in rows.items() if next(iter(row.values()))[0].curve}
    return _table(driving, entry, PAPER_STEPS)


def cost_table(rows: Rows) -> str:
    def entry(outcomes: list[Outcome]) -> str:
        frames = median(outcome.target_frames for outcome in outcomes)
        return f"{frames / 1000:.0f}k, {max(outcome.seconds for outcome in outcomes):.0f} s"

    return _table(rows, entry, {})


def as_text(text: str) -> str:
    """A user's name for something, which must not be read as Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(text.split()))


def _table(
    rows: Rows, entry: Callable[[list[Outcome]], str], published: Mapping[str, Sequence[float]]
) -> str:
    variants = variants_of(rows)
    lines = [["", *map(as_text, variants)]]
    for label, row in rows.items():
        lines.append([as_text(label), *(entry(row[v]) if v in row else "" for v in variants)])
        theirs = dict(zip(PAPER_VARIANTS, published.get(label, ()), strict=False))
        if theirs.keys() & row.keys():
            cells = (f"*{theirs[v]:z,.0f}*" if v in theirs else "" for v in variants)
            lines.append([f"*{label}, in the paper*", *cells])
    tall: Iterable[Sequence[str]] = zip(*lines, strict=True)
    header, *body = tall if len(variants) > _MAX_COLUMNS else lines
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *body])
