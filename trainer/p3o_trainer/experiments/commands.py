"""`p3o experiment` and `p3o report`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import tyro

from p3o_teleop.envs.target import Engine
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.utils import console
from p3o_teleop.utils.files import RUN_RECORD


def experiment(
    file: Path,
    /,
    *,
    out: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    keep_policies: bool = False,
    json: bool = False,
) -> None:
    """Run a grid of methods, variants, seeds and settings. Run it again to resume.

    Args:
        file: The grid, in TOML.
        out: The folder for the results.
        scheduler: The address of a Dask scheduler. If omitted, cells run on this machine.
        workers: How many cells run at once, each on one thread.
        keep_policies: Save each cell's best policy in the folder's policies/.
        json: Write the counts of cells as JSON.
    """
    if workers is not None and workers < 1:
        raise BadInputError(f"--workers is {workers}; give 1 or more")
    from p3o_trainer.experiments.running import run_experiment

    with redirect_stdout(sys.stderr):
        counts = run_experiment(file, out, scheduler, workers, keep_policies=keep_policies)
    line = f"{counts.finished} cells run and {counts.skipped} skipped. Next: p3o report {out}"
    console.report(counts, line, json=json)
    if counts.failed:
        raise P3OError(f"{counts.failed} cells failed; fix the causes above, and run it again")


def report(
    folders: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="FOLDER ...")],
    /,
    *,
    tracks: Annotated[int | None, tyro.conf.arg(help_behavior_hint="(default: 20)")] = None,
    engine: Annotated[
        Engine | None, tyro.conf.arg(help_behavior_hint="(default: gymnasium)")
    ] = None,
    variant: str | None = None,
    source: str | None = None,
    method: str | None = None,
    json: bool = False,
) -> None:
    """Score every round of some runs, or write an experiment's tables, figures and CSV files.

    Args:
        folders: One or more runs, or the --out folder of p3o experiment.
        tracks: For runs, the number of test tracks. Every round drives the same ones.
        engine: For runs, Gymnasium's Box2D or the fast simulator.
        variant: For runs, the variant to score in. If omitted, each run uses its own.
        source: The FILE.py:NAME that the runs were given, if their source was trained elsewhere.
        method: The FILE.py:NAME that the runs were given, if that method has its own Agent class.
        json: Write the rounds, or the list of files, as JSON.
    """
    if not folders:
        raise BadInputError("give a run, or the --out of p3o experiment")
    options = {"tracks": tracks, "engine": engine, "variant": variant}
    options |= {"source": source, "method": method}
    given = {name: value for name, value in options.items() if value is not None}
    if len(folders) > 1 or (folders[0] / RUN_RECORD).is_file():
        from p3o_trainer.evaluation.comparison import report_rounds

        report_rounds(folders, json=json, **{"tracks": 20, "engine": "gymnasium"} | given)
        return
    if given:
        raise BadInputError(f"{folders[0]} is not a run, so leave out --{next(iter(given))}")
    from p3o_trainer.experiments.report import write_report

    files = write_report(folders[0])
    console.report({"files": files}, "\n".join(map(str, files)), json=json)
