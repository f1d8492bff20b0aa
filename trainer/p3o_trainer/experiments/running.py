"""Runs an experiment's unfinished cells, on this machine's cores or on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from p3o_datasets import episode_to_bytes
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.console import progress_bar, say
from p3o_teleop.utils.processes import process_pool, usable_cores
from p3o_trainer.experiments import tasks
from p3o_trainer.experiments.grid import read_grids
from p3o_trainer.experiments.plan import Planned, Planner, share_training
from p3o_trainer.experiments.results import Folder, Index, Outcome, Result
from p3o_trainer.experiments.tasks import Lap, Task


class Tally(Struct):
    finished: int = 0
    skipped: int = 0
    """Finished before."""
    failed: int = 0


def run_experiment(
    file: Path, out: Path, scheduler: str | None = None, workers: int | None = None
) -> Tally:
    planner, folder = Planner(file.parent), Folder(out)
    grids = {title: list(map(planner.plan, cells)) for title, cells in read_grids(file).items()}
    cells = {each.name: each for grid in grids.values() for each in grid}
    unfinished = [each for name, each in cells.items() if not folder.has(name)]
    tally = Tally(skipped=len(cells) - len(unfinished))
    with _executor(scheduler, workers) as (executor, width), progress_bar() as bar:
        folder.start(Index({title: [each.name for each in grid] for title, grid in grids.items()}))
        counter = bar.add_task("cells", total=len(unfinished))
        for group, outcomes in _outcomes(executor, width, unfinished):
            if isinstance(outcomes, str):
                tally.failed += len(group)
                say(f"{group[0].name} failed: {outcomes}")
            else:
                for each, outcome in zip(group, outcomes, strict=True):
                    folder.add(each.name, Result(each.cell, outcome))
                tally.finished += len(group)
            bar.advance(counter, len(group))
    return tally


def _outcomes(
    executor: Executor, width: int, cells: list[Planned]
) -> Iterator[tuple[list[Planned], list[Outcome] | str]]:
    """Only a few tasks and their laps are in memory at a time, however large the grid."""
    cells = sorted(cells, key=lambda each: (each.cell.seed, each.cell.variant, each.cell.driving))
    waiting = share_training(cells)
    laps: dict[Lap, Future[bytes]] = {}
    running: dict[Future[bytes], list[Planned]] = {}
    while waiting or running:
        soon = [lap for group in waiting[: 2 * width] for lap in _scripted(group)]
        laps = {
            lap: laps.get(lap) or executor.submit(tasks.drive, msgspec.msgpack.encode(lap))
            for lap in dict.fromkeys(soon)
        }
        if (
            waiting
            and len(running) < 2 * width
            and all(laps[lap].done() for lap in _scripted(waiting[0]))
        ):
            group = waiting.pop(0)
            running[executor.submit(tasks.work, _request(group, laps))] = group
            continue
        driving = [future for future in laps.values() if not future.done()]
        for future in wait([*running, *driving], 1, FIRST_COMPLETED).done & running.keys():
            error = future.exception()
            answer = repr(error) if error else _decode(future.result())
            yield running.pop(future), answer


def _scripted(group: list[Planned]) -> list[Lap]:
    return [each for each in group[0].demonstrations if isinstance(each, Lap)]


def _request(group: list[Planned], laps: dict[Lap, Future[bytes]]) -> bytes:
    first = group[0]
    episodes = [
        laps[each].result() if isinstance(each, Lap) else episode_to_bytes(each)
        for each in first.demonstrations
    ]
    variants = [each.variant for each in group]
    task = Task(
        first.cell.config, variants, first.cell.tracks, first.source, episodes, first.method_code
    )
    return msgspec.msgpack.encode(task)


def _decode(answer: bytes) -> list[Outcome] | str:
    decoded: list[Outcome] | str = msgspec.msgpack.decode(answer, type=list[Outcome] | str)
    return decoded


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
