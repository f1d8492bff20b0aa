"""What a watcher is told of a run. It is read from the run's folder, whoever is writing that."""

from functools import lru_cache
from pathlib import Path

from p3o_teleop.protocol import wire
from p3o_teleop.protocol.messages import Status
from p3o_teleop.utils.files import RUN_RECORD
from p3o_trainer.runs import Run
from p3o_trainer.service.jobs import NotNowError


def stamp(path: Path) -> str:
    """Changes when the file is replaced."""
    found = path.stat()
    return f"{found.st_ino}-{found.st_mtime_ns}"


def open_run(path: str) -> Run:
    """The same object each time, since a Run reads only the metrics that are new to it."""
    return _open_run(path, stamp(Path(path, RUN_RECORD)))


@lru_cache(16)
def _open_run(path: str, _record_stamp: str) -> Run:
    return Run.open(path)


def update(status: Status, request: wire.Watch) -> wire.Update:
    if not status.run:
        return wire.Update(status)
    run, known = open_run(status.run), status.run == request.run
    metrics = run.metrics(request.since if known else 0)[: wire.METRICS_PER_REPLY]
    return wire.Update(status, None if known else run.variant, tuple(metrics), stamp(run.best))


def best_weights(status: Status) -> wire.Weights:
    if not status.run:
        raise NotNowError("this job has no run yet")
    return wire.Weights(open_run(status.run).best.read_bytes())
