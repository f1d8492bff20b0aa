"""Runs an experiment's unfinished cells, on this machine's cores or on a Dask cluster."""

from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from p3o_datasets import episode_to_bytes
from p3o_teleop import __version__
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.utils.console import progress_bar, say
from p3o_teleop.utils.processes import process_pool, usable_cores
from p3o_trainer.experiments import tasks
from p3o_trainer.experiments.grid import PlannedCell, plan_grids
from p3o_trainer.experiments.results import CellResult, Index, ResultsFolder
from p3o_trainer.experiments.tasks import Answer, Lap, Task

Group = list[PlannedCell]
"""Cells that share one training run."""


class CellCounts(Struct):
    finished: int = 0
    skipped: int = 0
    """Cells that already had an up-to-date result."""
    failed: int = 0


def run_experiment(
    file: Path,
    out: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    *,
    keep_policies: bool = False,
) -> CellCounts:
    """Run the cells of a grid file that have no up-to-date result in `out`."""
    grids, folder = plan_grids(file), ResultsFolder(out)
    cells = {each.key: each for grid in grids.values() for each in grid}
    index = Index({title: [each.key for each in grid] for title, grid in grids.items()})
    with (
        _executor(scheduler, workers) as (executor, width),
        folder.writing(index) as finished,
        progress_bar() as bar,
    ):
        if finished and finished.isdisjoint(cells):
            say(f"The results in {out} are from other code or inputs, so every cell runs again.")
        unfinished = [
            each
            for key, each in cells.items()
            if key not in finished or (keep_policies and not folder.policy_file(key).exists())
        ]
        counts = CellCounts(skipped=len(cells) - len(unfinished))
        counter = bar.add_task("cells", total=len(unfinished))
        for group, answer in _answers(executor, width, _groups(unfinished), keep_policies):
            if isinstance(answer, str):
                counts.failed += len(group)
                say(f"{group[0].key} failed: {answer}")
            else:
                for each, (outcome, policy) in zip(group, answer, strict=True):
                    row = CellResult(
                        key=each.key, version=__version__, cell=each.cell, outcome=outcome
                    )
                    folder.add(row, policy)
                counts.finished += len(group)
            bar.advance(counter, len(group))
    return counts


def _groups(cells: list[PlannedCell]) -> deque[Group]:
    """Group cells that differ only in a variant that their method never sees.

    Groups with the same scripted laps are neighbours, so that each lap is driven once.
    """
    groups = defaultdict(list)
    for each in sorted(cells, key=lambda c: (c.cell.seed, c.cell.variant, c.cell.driving)):
        alike = replace(each.cell, variant="") if each.method.ignores_target else each.cell
        groups[msgspec.json.encode(alike)].append(each)
    return deque(groups.values())


def _answers(
    executor: Executor, width: int, waiting: deque[Group], keep_policies: bool
) -> Iterator[tuple[Group, Answer]]:
    """Keep only a few tasks and their laps in memory at a time, however large the grid is."""
    laps: dict[Lap, Future[bytes]] = {}
    running: dict[Future[Answer], Group] = {}
    while waiting or running:
        soon = dict.fromkeys(lap for group in islice(waiting, 2 * width) for lap in _laps(group))
        laps = {lap: laps.get(lap) or executor.submit(tasks.drive, lap) for lap in soon}
        needed = [laps[lap] for lap in _laps(waiting[0])] if waiting else []
        if waiting and len(running) < 2 * width and all(each.done() for each in needed):
            group = waiting.popleft()
            if failure := next(filter(None, map(_failure, needed)), None):
                yield group, failure
            else:
                running[executor.submit(tasks.work, _task(group, laps, keep_policies))] = group
            continue
        driving = [future for future in laps.values() if not future.done()]
        pending: list[Future[Any]] = [*running, *driving]
        wait(pending, 1, FIRST_COMPLETED)
        for future in [each for each in running if each.done()]:
            yield running.pop(future), _failure(future) or future.result()


def _failure(future: Future[Any]) -> str | None:
    if future.cancelled():
        return "its task was cancelled on the cluster"
    error = future.exception()
    return None if error is None else str(error) if isinstance(error, P3OError) else repr(error)


def _laps(group: Group) -> list[Lap]:
    return [each for each in group[0].demonstrations if isinstance(each, Lap)]


def _task(group: Group, laps: dict[Lap, Future[bytes]], keep_policy: bool) -> Task:
    first = group[0]
    return Task(
        config=first.config,
        targets=[each.target for each in group],
        tracks=first.cell.tracks,
        source=first.source,
        source_code=first.source_code,
        episodes=[
            laps[each].result() if isinstance(each, Lap) else episode_to_bytes(each)
            for each in first.demonstrations
        ],
        corrections=first.cell.corrections,
        corrections_per_round=first.cell.corrections_per_round,
        correcting=first.cell.correcting,
        takeover_seconds=first.cell.takeover_seconds,
        plugin=first.plugin,
        keep_policy=keep_policy,
        code_digest=tasks.code_digest(),
    )


@contextmanager
def _executor(scheduler: str | None, workers: int | None) -> Iterator[tuple[Executor, int]]:
    """Yield an executor, and the number of tasks that it is expected to run at once."""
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
        try:
            yield client.get_executor(pure=False), workers or max(len(client.nthreads()), 8)
        except Exception:
            if client.status == "running":
                raise
            raise P3OError(f"lost the scheduler at {scheduler}; run again to continue") from None
