"""A job: one store's episodes in one variant, and the runs that were trained on them."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from p3o_datasets import Episode
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol.auth import digest
from p3o_teleop.protocol.messages import (
    SOURCE_RIVAL,
    Plan,
    Restore,
    Round,
    TrainRequest,
    round_rival,
)
from p3o_teleop.protocol.options import DEFAULT_METHOD
from p3o_teleop.utils.files import RUN_RECORD, RUNS, write_atomically
from p3o_teleop.variants import Variant
from p3o_trainer.rounds import kept_policy, read_rounds
from p3o_trainer.runs import Run
from p3o_trainer.service.uploads import StoreCopy

JOBS, JOB_RECORD = "jobs", "job.json"
OWNER = "owner"
"""The file that names the paired client whose disk limit a job counts against."""
RUN_BYTES = 30_000_000
"""The room that a new run needs. It counts at its real size once its folder exists."""
MEASURE_SECONDS = 10
"""How long a running total of a client's disk use is trusted before it is measured again."""
PRESENT_SECONDS = 10
"""A window checks its job every second. After this much silence it counts as closed."""


class RetryLaterError(P3OError):
    """The same request may succeed later."""


class Attempt(Struct, frozen=True, forbid_unknown_fields=True):
    run: str
    """The name of the run's folder."""
    plan: Plan


class JobRecord(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of job.json, from which a job resumes after the trainer restarts."""

    variant: Variant
    attempts: tuple[Attempt, ...] = ()
    """The last is the current one."""
    paused: bool = False
    finished: str = ""
    """The data version that was last trained to the end."""


def read_record(folder: Path) -> JobRecord:
    try:
        return msgspec.json.decode((folder / JOB_RECORD).read_bytes(), type=JobRecord)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise P3OError(
            f"{folder / JOB_RECORD} is damaged; delete its folder to send the episodes again"
        ) from None


class Job:
    """An open job. It locks its folder, because several trainers may share a workspace."""

    def __init__(self, workspace: Path, name: str, variant: Variant) -> None:
        self.name, self._workspace, self._folder = name, workspace, workspace / JOBS / name
        self._lock = FileLock(self._folder / "job.lock", blocking=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise RetryLaterError(
                "another trainer in this workspace has the job; episodes are kept until it stops"
            ) from None
        try:
            known = (self._folder / JOB_RECORD).exists()
            self.record = read_record(self._folder) if known else JobRecord(variant)
            self.copy = StoreCopy(self._folder / "store", self.record.variant)
        except BaseException:
            self.close()
            raise
        self.stage = ""
        self._restore: Restore | None = None
        self._failure = "", ""
        """The data version that failed, and why."""
        self._seen_at = -float("inf")
        self._outdated: tuple[tuple[str, str], bool] = ("", ""), False

    @property
    def plan(self) -> Plan:
        return self.record.attempts[-1].plan

    @property
    def run(self) -> Path:
        return self._workspace / RUNS / self.record.attempts[-1].run

    @property
    def other_runs(self) -> list[Path]:
        """The job's earlier runs from the same source, the latest first."""
        earlier = (e for e in self.record.attempts[-2::-1] if e.plan.source == self.plan.source)
        return [self._workspace / RUNS / each.run for each in earlier]

    @property
    def data_version(self) -> str:
        # A repaired copy has the manifest that it had before, but training left that episode out.
        contents = self.copy.contents.digest + "+" * self.copy.repairs
        return digest(self.run.name.encode(), contents.encode())

    @property
    def failure(self) -> str:
        """The cause of the last failure, until the data change or the job is resumed."""
        data_version, reason = self._failure
        return reason if data_version == self.data_version else ""

    @property
    def has_work(self) -> bool:
        held_up = self.record.paused or self.failure or not self.copy.contents.episodes
        return not held_up and self.record.finished != self.data_version

    @property
    def present(self) -> bool:
        return time.monotonic() - self._seen_at < PRESENT_SECONDS

    @property
    def is_outdated(self) -> bool:
        """Whether the run has learned from frames that have since been removed or marked bad.

        The worker then discards that policy, but it may be busy with another job.
        """
        key = self.data_version, file_version(self.run / RUN_RECORD)
        if key != self._outdated[0]:
            episodes, snapshots = (
                self.copy.contents.episodes,
                open_run(str(self.run)).record.snapshots,
            )
            used = snapshots[-1].episodes if snapshots else ()
            is_kept = all(_keeps(episodes.get(each.episode), each.ranges) for each in used)
            self._outdated = key, not is_kept
        return self._outdated[1]

    def train_request(self) -> TrainRequest:
        store, variant = str(self.copy.path), self.record.variant
        return TrainRequest(
            str(self.run),
            store,
            variant,
            self.plan,
            self.data_version,
            self.has_work,
            self._restore,
        )

    def seen(self) -> None:
        self._seen_at = time.monotonic()

    def follow(self, plan: Plan, before_new_run: Callable[[], None] = lambda: None) -> None:
        """Switch to the latest run with this plan, or start one."""
        attempts = self.record.attempts
        if plan.method is None:
            methods = [each.plan.method for each in attempts if each.plan.source == plan.source]
            plan = replace(plan, method=methods[-1] if methods else DEFAULT_METHOD)
        attempt = next((each for each in reversed(attempts) if each.plan == plan), None)
        if attempt is None:
            before_new_run()
        if attempts[-1:] != (attempt,):
            self._switch_to(attempt or _new_attempt(plan))
        elif not self.run.exists():
            self._save(finished="")  # Its owner has deleted the run.

    def restart(self) -> None:
        self._switch_to(_new_attempt(self.plan))

    def restore(self, request: Restore) -> None:
        self._restore, self._failure = request, ("", "")

    def pause(self, paused: bool) -> None:
        self._failure = "", ""
        self._save(paused=paused)

    def start(self, data_version: str) -> None:
        """Note that the worker is changing the run, so that an earlier result no longer holds."""
        if data_version != self.record.finished:
            self._save(finished="")

    def finish(self, data_version: str) -> None:
        self._save(finished=data_version)

    def fail(self, data_version: str, reason: str) -> None:
        self._failure = data_version, reason

    def close(self) -> None:
        self._lock.release()

    def _switch_to(self, attempt: Attempt) -> None:
        earlier = (each for each in self.record.attempts if each != attempt)
        self._save(attempts=(*earlier, attempt), paused=False)
        self.stage, self._restore = "", None

    def _save(self, **changes: object) -> None:
        record = replace(self.record, **changes)
        if record != self.record:
            write_atomically(self._folder / JOB_RECORD, msgspec.json.encode(record))
            self.record = record


class DiskLimit:
    """Limits the disk space of each paired client's episodes, labels and runs, over all its jobs.

    A client is named by the digest of its key. None is the trainer's own user, who has no limit.
    """

    def __init__(self, workspace: Path, limit: int, open_jobs: Mapping[str, Job]) -> None:
        self._workspace, self._limit, self._open_jobs = workspace, limit, open_jobs
        self._used: dict[str, tuple[int, float]] = {}
        """The bytes that each client uses, and when they were last measured."""

    def assign(self, job: Job, owner: str | None) -> None:
        path = self._workspace / JOBS / job.name / OWNER
        if owner and not path.exists():
            write_atomically(path, owner.encode())
            self.forget(owner)

    def charge(self, owner: str | None, size: int) -> None:
        """Add bytes to a client's total, or refuse them if that would exceed the limit."""
        if owner is None:
            return
        used, measured_at = self._used.get(owner, (0, -float("inf")))
        if time.monotonic() > measured_at + MEASURE_SECONDS:
            used, measured_at = self._used[owner] = self._measure(owner), time.monotonic()
        if used + size > self._limit:
            raise BadInputError(
                f"this machine has used its {self._limit / 1e9:g} GB of the trainer's disk; delete "
                "episodes, or ask the trainer's owner to delete old runs or raise --disk-limit"
            )
        self._used[owner] = used + size, measured_at

    def forget(self, owner: str | None) -> None:
        """Measure again at the next charge, because space was freed or assigned."""
        self._used.pop(owner or "", None)

    def _measure(self, owner: str) -> int:
        total = 0
        for path in self._workspace.glob(f"{JOBS}/*/{OWNER}"):
            if path.read_bytes() != owner.encode():
                continue
            total += _folder_bytes(path.parent)
            if job := self._open_jobs.get(path.parent.name):
                total += job.copy.reserved_bytes
            with suppress(P3OError, FileNotFoundError):
                runs = [
                    self._workspace / RUNS / each.run for each in read_record(path.parent).attempts
                ]
                total += sum(map(_folder_bytes, runs))
                total += sum(RUN_BYTES for run in runs[-1:] if not run.exists())
        return total


def _folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # The worker replaces files meanwhile.
                total += Path(parent, name).stat().st_size
    return total


def _keeps(episode: Episode | None, ranges: Iterable[tuple[int, int]]) -> bool:
    if episode is None:
        return False
    kept = episode.labels.kept(episode.frames)
    return all(kept[start:stop].sum() == stop - start for start, stop in ranges)


def _new_attempt(plan: Plan) -> Attempt:
    """Name a new run. The method is a built-in name by now, so it is safe in a path."""
    return Attempt(f"{time.strftime('%Y%m%d-%H%M%S')}-{plan.method}-{uuid.uuid4().hex[:6]}", plan)


def rivals_of(path: Path, others: Iterable[Path]) -> dict[str, Path]:
    """Return the policy files that a run's agent can race, by name."""
    rivals = {}
    with suppress(P3OError, OSError):  # The run is not created yet, or it is damaged.
        run = open_run(str(path))
        rivals[SOURCE_RIVAL] = run.source
        for number in range(len(read_rounds(run)) - 1, 0, -1):
            rivals[round_rival(number)] = kept_policy(run, number)
    for other in others:
        with suppress(P3OError, OSError):
            rivals[f"run {other.name}"[:200]] = open_run(str(other)).best
    return rivals


def rounds_of(path: Path) -> tuple[Round, ...]:
    with suppress(P3OError, OSError):
        return tuple(read_rounds(open_run(str(path))))
    return ()


def file_version(path: Path) -> str:
    """Return a value that changes when the file is replaced."""
    found = path.stat()
    return f"{found.st_ino}-{found.st_mtime_ns}"


def open_run(path: str) -> Run:
    """Open a run through a cache, because a Run reads only the metrics that are new to it."""
    return _open_run(path, file_version(Path(path, RUN_RECORD)))


@lru_cache(64)
def _open_run(path: str, _record_version: str) -> Run:
    return Run.open(path)
