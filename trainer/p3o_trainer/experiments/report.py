"""Writes an experiment's `report.md`, `results.csv` and figures."""

import csv
from pathlib import Path

import msgspec

from p3o_teleop.errors import BadInputError
from p3o_trainer.evaluation.statistics import summarise
from p3o_trainer.experiments import figures, tables
from p3o_trainer.experiments.results import Folder, Result

_METHOD = f"""\
Scores are means over the test tracks on Gymnasium's engine, with 95% intervals across seeds or,
for one seed, across tracks. Rows in italics are the paper's. A run has converged at its first
score of {tables.CONVERGED} on the fast engine's selection tracks, which the curves also show; the
median seed is given. A cost is the median of the target frames, and the longest time on one thread.
"""


def write_report(path: Path) -> list[Path]:
    """Returns the files that it wrote."""
    grids, unfinished = Folder(path).read()
    if not grids:
        raise BadInputError(f"{path} has no finished cell yet; run p3o experiment first")
    parts, written = ["# Results", _METHOD.strip()], [path / "report.md", path / "results.csv"]
    if unfinished:
        parts.append(f"**{unfinished} cells are not finished, and are left out.**")
    for number, (title, results) in enumerate(grids.items(), 1):
        rows = tables.arrange(results)
        seeds = len({result.cell.seed for result in results})
        tracks = " or ".join(map(str, sorted({result.cell.tracks for result in results})))
        parts += [f"## {tables.as_text(title)}", f"Seeds: {seeds}. Tracks for each seed: {tracks}."]
        parts += ["### Scores", tables.score_table(rows)]
        parts += ["### Cost: target frames, seconds", tables.cost_table(rows)]
        if any(result.outcome.curve for result in results):
            parts += ["### Convergence: frames, decisions, seconds", tables.convergence_table(rows)]
            if len(tables.variants_of(rows)) <= figures.MOST_PANELS:
                written.append(path / f"curves-{number}.png")
                figures.draw_curves(rows, written[-1])
                parts.append(f"![Learning curves]({written[-1].name})")
        if len({result.cell.laps for result in results}) > 1:
            written.append(path / f"laps-{number}.png")
            figures.draw_laps(results, written[-1])
            parts.append(f"![Score against the number of laps]({written[-1].name})")
    written[0].write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    records = [_record(title, result) for title, results in grids.items() for result in results]
    with written[1].open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, records[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
    return written


def _record(title: str, result: Result) -> dict[str, object]:
    outcome = result.outcome
    scores, converged = summarise(outcome.scores), tables.convergence_of(outcome)
    record = {"grid": title, **msgspec.structs.asdict(result.cell)} | {
        "mean": round(scores.mean, 1),
        "ci95": round(scores.ci95, 1),
        "seconds_taken": outcome.seconds,
        "target_frames": outcome.target_frames,
        "frames_to_converge": converged and converged.target_frames,
        "decisions_to_converge": converged and converged.target_frames // outcome.repeat,
        "seconds_to_converge": converged and converged.seconds,
    }
    # A spreadsheet would run text that starts like a formula.
    return {
        key: f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
        for key, value in record.items()
    }
