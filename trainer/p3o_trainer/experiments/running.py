"""Runs an experiment's unfinished cells, on this machine's cores or on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from p3o_datasets import episode_to_bytes
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.console import progress_bar, say
from p3o_teleop.utils.processes import process_pool, usable_cores
from p3o_trainer.experiments import tasks
from p3o_trainer.experiments.grid import PlannedCell, Planner, read_grids, share_training
from p3o_trainer.experiments.results import CellResult, Index, Outcome, ResultsFolder
from p3o_trainer.experiments.tasks import Lap, Task


class CellCounts(Struct):
    finished: int = 0
    skipped: int = 0
    """Finished before."""
    failed: int = 0


def run_experiment(
    file: Path, out: Path, scheduler: str | None = None, workers: int | None = None
) -> CellCounts:
    planner, folder = Planner(file.parent), ResultsFolder(out)
    grids = {title: list(map(planner.plan, cells)) for title, cells in read_grids(file).items()}
    cells = {each.name: each for grid in grids.values() for each in grid}
    unfinished = [each for name, each in cells.items() if not folder.has(name)]
    counts = CellCounts(skipped=len(cells) - len(unfinished))
    with _executor(scheduler, workers) as (executor, width), progress_bar() as bar:
        folder.start(Index({title: [each.name for each in grid] for title, grid in grids.items()}))
        counter = bar.add_task("cells", total=len(unfinished))
        for group, outcomes in _outcomes(executor, width, unfinished):
            if isinstance(outcomes, str):
                counts.failed += len(group)
                say(f"{group[0].name} failed: {outcomes}")
            else:
                for each, outcome in zip(group, outcomes, strict=True):
                    folder.add(each.name, CellResult(each.cell, outcome))
                counts.finished += len(group)
            bar.advance(counter, len(group))
    return counts


def _outcomes(
    executor: Executor, width: int, cells: list[PlannedCell]
) -> Iterator[tuple[list[PlannedCell], list[Outcome] | str]]:
    """Only a few tasks and their laps are in memory at a time, however large the grid."""
    cells = sorted(cells, key=lambda each: (each.cell.seed, each.cell.variant, each.cell.driving))
    waiting = share_training(cells)
    laps: dict[Lap, Future[bytes]] = {}
    running: dict[Future[list[Outcome] | str], list[PlannedCell]] = {}
    while waiting or running:
        soon = [lap for group in waiting[: 2 * width] for lap in _scripted(group)]
        laps = {
            lap: laps.get(lap) or executor.submit(tasks.drive, lap) for lap in dict.fromkeys(soon)
        }
        if (
            waiting
            and len(running) < 2 * width
            and all(laps[lap].done() for lap in _scripted(waiting[0]))
        ):
            group = waiting.pop(0)
            running[executor.submit(tasks.work, _task(group, laps))] = group
            continue
        driving = [future for future in laps.values() if not future.done()]
        for future in wait([*running, *driving], 1, FIRST_COMPLETED).done & running.keys():
            error = future.exception()
            yield running.pop(future), repr(error) if error else future.result()


def _scripted(group: list[PlannedCell]) -> list[Lap]:
    return [each for each in group[0].demonstrations if isinstance(each, Lap)]


def _task(group: list[PlannedCell], laps: dict[Lap, Future[bytes]]) -> Task:
    first = group[0]
    episodes = [
        laps[each].result() if isinstance(each, Lap) else episode_to_bytes(each)
        for each in first.demonstrations
    ]
    variants = [each.variant for each in group]
    return Task(
        first.cell.config, variants, first.cell.tracks, first.source, episodes, first.method_code
    )


@contextmanager
def _executor(scheduler: str | None, workers: int | None) -> Iterator[tuple[Executor, int]]:
    """With how many tasks it is expected to run at once."""
    if scheduler is None:
        width = workers or usable_cores()
        with process_pool(width) as pool:
            yield pool, width
        return
    try:
        from distributed import Client
    except ImportError:
        raise BadInputError("--scheduler needs Dask; pip install distributed") from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError):
        raise BadInputError(f"no Dask scheduler answers at {scheduler}; check it") from None
    with client:
        yield client.get_executor(pure=False), workers or max(len(client.nthreads()), 8)
