"""Decides which job the worker trains, and reports the status of each job."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.address import is_locked
from p3o_teleop.protocol.messages import (
    Failure,
    PreviewRequest,
    State,
    Status,
    TrainReply,
    TrainRequest,
    WorkerReady,
)
from p3o_teleop.protocol.options import Device
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.utils.processes import Child, Ended
from p3o_teleop.variants import Variant
from p3o_trainer.runs import Run
from p3o_trainer.service.display import Display
from p3o_trainer.service.jobs import (
    JOB_RECORD,
    JOBS,
    RUN_BYTES,
    DiskLimit,
    Job,
    RetryLaterError,
    open_run,
    read_record,
    rivals_of,
)
from p3o_trainer.service.source import ServedSource

Post = Callable[[Callable[[], object]], None]
"""Asks the server's thread to make a call."""

JOB_LIMIT = 100
"""The most jobs that may have a window or unfinished work."""
BACKLOG_SECONDS = 10
"""While changes are still arriving, the worker reloads its data at most this often."""
SILENCE_SECONDS = 15
"""The worker reports about once a second."""
SCORING_SECONDS = 150
"""It is silent while it scores a policy in a user's own environment."""


class Scheduler:
    """Trains one job until it has no work left, then the job that has waited longest."""

    def __init__(
        self,
        workspace: Path,
        device: Device,
        disk_limit: int,
        display: Display,
        post: Post,
        environments: Mapping[Variant, str],
        source: ServedSource,
    ) -> None:
        """`environments` has the FILE.py:NAME of each one that the trainer may run."""
        self._environments, self._source, self.code = environments, source, source.code
        self.jobs: dict[str, Job] = {}
        self.current: Job | None = None
        self.folder, self._display, self._post = workspace, display, post
        self._device = device
        self.disk_limit = DiskLimit(workspace, disk_limit, self.jobs)
        self._worker: Child | None = None
        self._request: TrainRequest | None = None
        self._requested_at = 0.0
        self._start_worker()

    def resume_unfinished(self) -> None:
        for record in sorted(self.folder.glob(f"{JOBS}/*/{JOB_RECORD}")):
            name = record.parent.name
            try:
                job = Job(self.folder, name, read_record(record.parent).variant)
            except (P3OError, OSError) as error:
                self._display.log(f"left a job aside: {error}")
                continue
            if job.has_work and job.plan.source == self._source.digest:
                self.jobs[name] = job
                continue
            if job.has_work:
                self._display.log(f"left {job.run.name} aside: it has another --source")
            job.close()

    def open(self, name: str, request: messages.Open, owner: str | None) -> None:
        plan = self._source.accept(request.plan)
        if name not in self.jobs and len(self.jobs) >= JOB_LIMIT:
            raise RetryLaterError(
                f"the trainer has {JOB_LIMIT} jobs already; episodes wait in the store"
            )
        # A new job is charged for its run before its folder is made.
        charge = cache(partial(self.disk_limit.charge, owner, RUN_BYTES))
        if not (self.folder / JOBS / name).exists():
            charge()
        job = self.jobs.get(name) or Job(self.folder, name, request.variant)
        try:
            self.disk_limit.assign(job, owner)
            variant = job.record.variant
            lacks_code = bool(variant.environment) and variant not in self._environments
            job.follow(replace(plan, offline=True) if lacks_code else plan, charge)
        except BaseException:
            if name not in self.jobs:
                job.close()
            raise
        job.seen()
        job.copy.expect("")
        self.jobs[name] = job

    def tick(self) -> None:
        self._choose()
        for job in [*self.jobs.values()]:
            if not (job is self.current or job.present or job.has_work):
                self.jobs.pop(job.name).close()
        if self.current:
            self._send_request(self.current)

    def status(self, name: str | None) -> Status:
        """Return the status of the named job, or of the current job for None."""
        job = self.current if name is None else self.jobs.get(name)
        methods = self._source.offered_methods
        if job is None:
            idle = name is None and self._ready
            return Status(State.WAITING if idle else State.STARTING, methods=methods)
        contents = job.copy.contents
        return Status(
            *self._state(job),
            stage=job.stage,
            method=str(job.plan.method),
            methods=methods,
            run=str(job.run) if job.run.exists() else "",
            episodes=len(contents.episodes),
            lap_score=contents.lap.score if contents.lap else None,
            offline=job.plan.offline,
        )

    def rivals(self, name: str | None) -> dict[str, Path]:
        job = self.current if name is None else self.jobs.get(name)
        is_previewed = job and not job.record.variant.environment
        return rivals_of(job.run, job.other_runs) if job and is_previewed else {}

    def preview_request(self) -> PreviewRequest:
        job = self.current
        if job is None or job.record.variant.environment:  # The window runs an environment itself.
            return PreviewRequest()
        try:
            policy = self.policy_file(job.name, latest=job.has_work)
        except (P3OError, OSError):  # The run is not created yet, or the worker reports its damage.
            return PreviewRequest()
        lap = job.copy.contents.lap
        return PreviewRequest(str(job.run), str(policy), str(job.copy.path), lap.id if lap else "")

    def policy_file(self, name: str | None, *, latest: bool = False) -> Path:
        """Return the best or latest policy of a job with a run, or the source if it is outdated."""
        job = self.current if name is None else self.jobs[name]
        assert job is not None
        run = open_run(str(job.run))
        return run.source if job.is_outdated else run.latest if latest else run.best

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
        if job.record.finished == job.data_version:
            return State.FINISHED, ""
        if self.current and job is not self.current and self.current.has_work:
            return State.BUSY, "the trainer is on another job; these episodes are queued"
        if not self._ready:
            return State.STARTING, "loading torch and the simulator"
        if not job.has_work:
            return State.WAITING, ""
        silence = time.monotonic() - self._heard_at
        limit = SCORING_SECONDS if job.record.variant.environment else SILENCE_SECONDS
        if self._request and self._request.train and silence > limit:
            return State.SLOW, f"training has not reported for {silence:.0f} s"
        return State.TRAINING, ""

    def _choose(self) -> None:
        """Choose the current job: one with work, else one that needs a run, else an open one."""

        def priority(job: Job) -> tuple[bool, bool, bool]:
            needs_run = job.present and not job.failure and not job.run.exists()
            return job.has_work, needs_run and not job.has_work, job.present and not job.has_work

        current = self.current
        if current and current.has_work:
            return
        jobs = [current] if current else []
        chosen = max([*jobs, *self.jobs.values()], key=priority, default=None)
        if chosen and chosen is not current:
            self.current = self.jobs[chosen.name] = self.jobs.pop(chosen.name)

    def _send_request(self, job: Job) -> None:
        request, last, now = job.train_request(), self._request, time.monotonic()
        waited = now - max(self._requested_at, job.copy.behind_since)
        if job.copy.is_behind and waited < BACKLOG_SECONDS:
            # Start no training on a copy that is out of date, but do pause or change runs.
            if last and last.run == request.run and (request.train or not last.train):
                return
            request = replace(request, train=False)
        # After a failure the worker is idle, and the same request would only fail again.
        if request == last or (job.failure and last is None):
            return
        self._record(job, partial(job.start, request.data_version))
        (self._worker or self._start_worker()).send(request)
        self._request, self._requested_at, self._heard_at = request, now, now

    def _start_worker(self) -> Child:
        self._ready, self._heard_at = False, time.monotonic()
        arguments = self._device, self._source.file, self.code, *self._environments.values()
        self._worker = Child(
            ["p3o_trainer.service.worker", *arguments],
            WorkerReady | TrainReply | Failure,
            lambda message: self._post(partial(self._on_message, message)),
        )
        return self._worker

    def _on_message(self, message: WorkerReady | TrainReply | Failure | Ended) -> None:
        self._heard_at, job = time.monotonic(), self.current
        match message:
            case WorkerReady():
                self._ready = True
            case Failure(reason):
                raise BadInputError(reason)
            case Ended():
                self._worker = self._request = None
                if job:
                    fix = "resume continues from the last checkpoint"
                    job.fail(job.data_version, f"the training process {message}; {fix}")
            case TrainReply(data_version) if job and data_version == job.data_version:
                job.stage = message.stage or job.stage
                if message.failure:
                    job.fail(data_version, message.failure)
                    self._request = None
                elif message.done:
                    self._record(job, partial(job.finish, data_version))

    def _record(self, job: Job, save: Callable[[], None]) -> None:
        try:
            save()
        except OSError as error:
            job.fail(job.data_version, f"the trainer cannot use its disk: {error.strerror}")


class RunViewer:
    """Replaces the scheduler in `p3o serve --show`, which shows one run and trains nothing."""

    current = None

    def __init__(self, path: Path, against: Path | None = None, source: str | None = None) -> None:
        self.jobs: dict[str, Job] = {}
        self.folder, self._run = path.parent, Run.open(path)
        if against and self._run.variant.environment:
            raise BadInputError("runs cannot race in your own environment; leave out --against")
        self._others = [Run.open(against).path] if against else []
        self.code = source if source and is_plugin(source) else ""
        runs = [self._run, *map(Run.open, self._others)]
        coded = [run for run in runs if run.config.source_code]
        for run in coded:
            run.confirm_source(source)
        if source:
            from p3o_trainer.evaluation.policy import load_policy

            load_policy(
                (coded or runs)[0].best, source
            )  # This refuses a source that is not its own.
        self._in_training = False
        self.tick()

    def open(self, name: str, request: messages.Open, owner: str | None) -> None:
        raise BadInputError("this trainer only shows a run; start it without --show")

    def tick(self) -> None:
        # A folder that cannot be written to cannot be locked either.
        with suppress(OSError):
            self._in_training = is_locked(self._run.lock)

    def status(self, name: str | None) -> Status:
        state = State.TRAINING if self._in_training else State.FINISHED
        stage = "".join(metric.stage for metric in self._run.metrics(-1))
        config, path = self._run.config, str(self._run.path)
        return Status(state, stage=stage, method=config.method, run=path, offline=config.offline)

    def rivals(self, name: str | None) -> dict[str, Path]:
        return {} if self._run.variant.environment else rivals_of(self._run.path, self._others)

    def preview_request(self) -> PreviewRequest:
        if self._run.variant.environment:
            return PreviewRequest()
        policy = self.policy_file(None, latest=self._in_training)
        return PreviewRequest(str(self._run.path), str(policy))

    def policy_file(self, name: str | None, *, latest: bool = False) -> Path:
        return self._run.latest if latest else self._run.best
