"""`p3o experiment` and `p3o report`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.utils import console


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
        scheduler: The address of a Dask scheduler. By default this machine's cores do the work.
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


def report(folder: Path, /, *, json: bool = False) -> None:
    """Write an experiment's tables, figures and CSV files into its folder.

    Args:
        folder: The --out of p3o experiment.
        json: List the files as JSON.
    """
    from p3o_trainer.experiments.report import write_report

    files = write_report(folder)
    console.report({"files": files}, "\n".join(map(str, files)), json=json)
