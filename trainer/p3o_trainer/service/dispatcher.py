"""Decides which job has the worker, and says where each job stands."""

import time
from functools import partial
from pathlib import Path

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol import wire
from p3o_teleop.protocol.messages import METHOD_NAMES, Device, State, Status, require_method
from p3o_teleop.utils.processes import Child, Ended
from p3o_trainer.service.display import Display
from p3o_trainer.service.jobs import JOB_RECORD, JOBS, Job, NotNowError, read_record
from p3o_trainer.service.mailbox import Post
from p3o_trainer.service.orders import Order, Show, Warm, Worked

OFFERED = METHOD_NAMES[:5]
"""The methods that a window cycles through. The others are for comparison, and go by name."""
JOB_LIMIT = 100
"""Jobs that have a window or unfinished work."""
BACKLOG_SECONDS = 10
"""While episodes pour in, the worker takes them up this often, since each time has its price."""
SILENCE_SECONDS = 15
"""The worker reports about once a second."""


class Dispatcher:
    """A job keeps the worker for as long as it has work. Then the longest-waiting one gets it."""

    def __init__(self, workspace: Path, device: Device, display: Display, post: Post) -> None:
        self.jobs: dict[str, Job] = {}
        self.current: Job | None = None
        self._workspace, self._display, self._post = workspace, display, post
        self._device = device
        self._worker: Child | None = None
        self._order: Order | None = None
        self._ordered_at = 0.0
        self._start_worker()

    def take_up_unfinished(self) -> None:
        for record in sorted(self._workspace.glob(f"{JOBS}/*/{JOB_RECORD}")):
            name = record.parent.name
            try:
                job = Job(self._workspace, name, read_record(record.parent).variant)
            except (P3OError, OSError) as error:
                self._display.log(f"left a job aside: {error}")
                continue
            if job.has_work:
                self.jobs[name] = job
            else:
                job.close()

    def open(self, name: str, request: wire.Open) -> None:
        if request.plan.method is not None:
            require_method(request.plan.method)
        if name not in self.jobs and len(self.jobs) >= JOB_LIMIT:
            raise NotNowError(f"the trainer has {JOB_LIMIT} jobs already; laps are kept meanwhile")
        job = self.jobs.get(name) or Job(self._workspace, name, request.variant)
        job.follow(request.plan)
        job.seen()
        self.jobs[name] = job

    def tick(self) -> None:
        self._choose()
        for job in [*self.jobs.values()]:
            if not (job is self.current or job.present or job.has_work):
                self.jobs.pop(job.name).close()
        if self.current:
            self._instruct(self.current)

    def status(self, name: str | None) -> Status:
        """Of the job with this name, or else of the current one."""
        job = self.current if name is None else self.jobs.get(name)
        if job is None:
            idle = name is None and self._warm
            return Status(State.WAITING if idle else State.STARTING, methods=OFFERED)
        contents = job.inbox.contents
        return Status(
            *self._state(job),
            stage=job.stage,
            method=str(job.plan.method),
            methods=OFFERED,
            run=str(job.run) if job.run.exists() else "",
            episodes=contents.episodes,
            lap_score=contents.lap.score if contents.lap else None,
        )

    def show(self) -> Show:
        job = self.current
        if job is None or not job.run.exists():
            return Show()
        lap = job.inbox.contents.lap
        return Show(str(job.run), job.has_work, str(job.inbox.path), lap.id if lap else "")

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        for job in self.jobs.values():
            job.close()

    def _state(self, job: Job) -> tuple[State, str]:
        if job.failure:
            return State.FAILED, job.failure
        if job.record.paused:
            return State.PAUSED, ""
        if job.record.finished == job.edition:
            return State.FINISHED, ""
        if self.current and job is not self.current and self.current.has_work:
            return State.BUSY, "the trainer is on another job; these laps are kept, and wait"
        if not self._warm:
            return State.STARTING, "loading torch and the simulator"
        if not job.has_work:
            return State.WAITING, ""
        silence = time.monotonic() - self._heard_at
        if self._order and self._order.train and silence > SILENCE_SECONDS:
            return State.SLOW, f"training has not reported for {silence:.0f} s"
        return State.TRAINING, ""

    def _choose(self) -> None:
        """With no work anywhere, a job whose window is open gets the previews."""
        current = self.current
        if current and current.has_work:
            return
        jobs = [current] if current else []
        jobs += self.jobs.values()
        chosen = max(jobs, key=lambda job: 2 if job.has_work else job.present, default=None)
        if chosen and chosen is not current:
            self.current = self.jobs[chosen.name] = self.jobs.pop(chosen.name)

    def _instruct(self, job: Job) -> None:
        order, now = job.order(self._device), time.monotonic()
        more_to_come = order.train and job.inbox.receiving
        if order == self._order or (more_to_come and now < self._ordered_at + BACKLOG_SECONDS):
            return
        if self._worker is None and not job.failure:
            self._start_worker()
        if self._worker:
            self._worker.send(order)
            self._order, self._ordered_at, self._heard_at = order, now, now

    def _start_worker(self) -> None:
        self._warm, self._heard_at = False, time.monotonic()
        self._worker = Child(
            ["p3o_trainer.service.worker"],
            Warm | Worked,
            lambda message: self._post(partial(self._hear, message)),
        )

    def _hear(self, message: Warm | Worked | Ended) -> None:
        self._heard_at, job = time.monotonic(), self.current
        match message:
            case Warm():
                self._warm = True
            case Ended():
                self._worker = self._order = None
                if job:
                    mend = "resume goes on from the last checkpoint"
                    job.fail(job.edition, f"the training process {message}; {mend}")
            case Worked(edition) if job and edition == job.edition:
                job.stage = message.stage or job.stage
                if message.failure:
                    job.fail(edition, message.failure)
                    self._order = None
                elif message.done:
                    self._finish(job, edition)

    def _finish(self, job: Job, edition: str) -> None:
        try:
            job.finish(edition)
        except OSError as error:
            job.fail(edition, f"the trainer cannot use its disk: {error.strerror}")
