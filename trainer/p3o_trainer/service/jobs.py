"""A job: one store's episodes in one variant, and the runs that were trained on them."""

import time
import uuid
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.auth import digest
from p3o_teleop.protocol.messages import DEFAULT_METHOD, Device, Plan
from p3o_teleop.utils.files import RUNS, write_atomically
from p3o_teleop.variants import Variant
from p3o_trainer.service.inbox import Inbox
from p3o_trainer.service.orders import Order

JOBS, JOB_RECORD = "jobs", "job.json"
PRESENT_SECONDS = 10
"""A window asks after its job every second. After this long without, it has left."""


class NotNowError(P3OError):
    """The same request may succeed later."""


class Attempt(Struct, frozen=True, forbid_unknown_fields=True):
    run: str
    """The name of its folder."""
    plan: Plan


class JobRecord(Struct, frozen=True, forbid_unknown_fields=True):
    """All that a job needs, beside its store, to outlive the trainer."""

    variant: Variant
    attempts: tuple[Attempt, ...] = ()
    """The last is the current one."""
    paused: bool = False
    finished: str = ""
    """The edition that was last trained to the end."""


def read_record(folder: Path) -> JobRecord:
    try:
        return msgspec.json.decode((folder / JOB_RECORD).read_bytes(), type=JobRecord)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise P3OError(
            f"{folder / JOB_RECORD} is damaged; delete its folder, and the laps are sent again"
        ) from None


class Job:
    """Holds its folder's lock, since several trainers may share a workspace."""

    def __init__(self, workspace: Path, name: str, variant: Variant) -> None:
        self.name, self._workspace, self._folder = name, workspace, workspace / JOBS / name
        self._lock = FileLock(self._folder / "job.lock", blocking=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise NotNowError(
                f"another trainer in {workspace} has this job; laps are kept until it lets go"
            ) from None
        try:
            known = (self._folder / JOB_RECORD).exists()
            self.record = read_record(self._folder) if known else JobRecord(variant)
            self.inbox = Inbox(self._folder / "store", self.record.variant)
        except BaseException:
            self.close()
            raise
        self.stage = ""
        self._failure = "", ""
        """The edition that failed, and why."""
        self._seen_at = -float("inf")

    @property
    def plan(self) -> Plan:
        return self.record.attempts[-1].plan

    @property
    def run(self) -> Path:
        return self._workspace / RUNS / self.record.attempts[-1].run

    @property
    def edition(self) -> str:
        return digest(self.record.attempts[-1].run.encode(), self.inbox.contents.digest.encode())

    @property
    def failure(self) -> str:
        """It stands until something changes, or the job is resumed."""
        edition, reason = self._failure
        return reason if edition == self.edition else ""

    @property
    def has_work(self) -> bool:
        held_up = self.record.paused or self.failure or not self.inbox.contents.episodes
        return not held_up and self.record.finished != self.edition

    @property
    def present(self) -> bool:
        return time.monotonic() - self._seen_at < PRESENT_SECONDS

    def order(self, device: Device) -> Order:
        store, variant = str(self.inbox.path), self.record.variant
        return Order(str(self.run), store, variant, self.plan, self.edition, self.has_work, device)

    def seen(self) -> None:
        self._seen_at = time.monotonic()

    def follow(self, plan: Plan) -> None:
        """Come back to the latest run with this plan, or start one."""
        attempts = self.record.attempts
        if plan.method is None:
            plan = replace(plan, method=self.plan.method if attempts else DEFAULT_METHOD)
        attempt = next((each for each in reversed(attempts) if each.plan == plan), None)
        if attempts[-1:] != (attempt,):
            self._turn_to(attempt or _new_attempt(plan))
        elif not self.run.exists():
            self._save(finished="")  # Its owner has deleted the run.

    def restart(self) -> None:
        self._turn_to(_new_attempt(self.plan))

    def pause(self, paused: bool) -> None:
        self._failure = "", ""
        self._save(paused=paused)

    def finish(self, edition: str) -> None:
        self._save(finished=edition)

    def fail(self, edition: str, reason: str) -> None:
        self._failure = edition, reason

    def close(self) -> None:
        self._lock.release()

    def _turn_to(self, attempt: Attempt) -> None:
        earlier = (each for each in self.record.attempts if each != attempt)
        self._save(attempts=(*earlier, attempt), paused=False)
        self.stage = ""

    def _save(self, **changes: object) -> None:
        record = replace(self.record, **changes)
        if record != self.record:
            write_atomically(self._folder / JOB_RECORD, msgspec.json.encode(record))
            self.record = record


def _new_attempt(plan: Plan) -> Attempt:
    """The method is one of this trainer's own names by now, and so is safe in a path."""
    return Attempt(f"{time.strftime('%Y%m%d-%H%M%S')}-{plan.method}-{uuid.uuid4().hex[:6]}", plan)
