"""The service's event loop: it answers requests and forwards previews, and never blocks."""

import os
import queue
import re
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import zmq
from msgspec.structs import replace

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import digest
from p3o_teleop.protocol.messages import Failure, Message, Preview, PreviewRequest
from p3o_teleop.utils.processes import Child, Ended
from p3o_trainer.service.auth import AuthSocket, Client
from p3o_trainer.service.display import Display
from p3o_trainer.service.jobs import RUN_BYTES, RetryLaterError, file_version, open_run, rounds_of
from p3o_trainer.service.scheduler import Post, RunViewer, Scheduler

CREDIT = 40
"""The previews sent per Watch request. A slow link asks less often, so they never pile up."""
LEASE_SECONDS = 3
"""A watcher that has not asked for this long has left."""
WATCHER_LIMIT = 200
RESTART_SECONDS = 5
TICK_SECONDS = 0.25
PIECE_QUEUE_LIMIT = 64
FREE_LABEL_BYTES = 2**14
"""Labels up to this size are accepted past the disk limit, so bad frames can always be marked."""

_PARENT_FOLDERS = re.compile(r"""(?<![\w.])(?:[A-Za-z]:)?(?:[\\/]+[^\\/\s'"]+)+[\\/]+""")


class CallQueue:
    """Lets other threads run calls on the server's thread, which polls the `wakeup` socket."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.wakeup, self._notify = socket.socketpair()
        self.wakeup.setblocking(False)
        self._notify.setblocking(False)

    def post(self, call: Callable[[], object]) -> None:
        self._calls.put(call)
        with suppress(BlockingIOError):
            self._notify.send(b"!")

    def run_pending(self) -> None:
        with suppress(BlockingIOError):
            self.wakeup.recv(4096)
        while not self._calls.empty():
            self._calls.get()()


@dataclass
class Subscription:
    job: str | None
    until: float
    rival: str
    credit: int = CREDIT


class Subscribers:
    """The clients that receive previews, and the process that produces them."""

    def __init__(self, auth: AuthSocket, post: Post, display: Display, code: str) -> None:
        """`code` is the FILE.py:NAME of the source, if it has any."""
        self._auth, self._post, self._display, self._code = auth, post, display, code
        self._subscriptions: dict[bytes, Subscription] = {}
        self._process: Child | None = None
        self._may_start_at = 0.0
        self._job: str | None = None
        self._request = PreviewRequest()
        self.failure = ""
        """Why the current request produces no previews."""

    def __len__(self) -> int:
        return len(self._subscriptions)

    def subscribe(self, client: Client, job: str | None, rival: str) -> None:
        if client.route in self._subscriptions or len(self._subscriptions) < WATCHER_LIMIT:
            self._subscriptions[client.route] = Subscription(
                job, time.monotonic() + LEASE_SECONDS, rival
            )

    def tick(self, job: str | None, request: PreviewRequest, rivals: dict[str, Path]) -> None:
        """Set the current job, and what the preview process should drive for it."""
        now, self._job = time.monotonic(), job
        self._subscriptions = {
            route: each for route, each in self._subscriptions.items() if each.until > now
        }
        if self._process is None and self._subscriptions and now >= self._may_start_at:
            self._process = Child(
                ["p3o_trainer.service.preview", self._code],
                Preview | Failure,
                lambda message: self._post(partial(self._on_message, message)),
            )
        # All watchers get the same previews, so the job's own window chooses the rival.
        watchers = [self._subscriptions[route] for route in self._routes()]
        chooser = min(watchers, key=lambda each: each.job is None, default=None)
        wanted = request if chooser else PreviewRequest()
        if chooser and chooser.rival in rivals:
            wanted = replace(wanted, rival=str(rivals[chooser.rival]), rival_name=chooser.rival)
        if self._process and wanted != self._request:
            self._process.send(wanted)
            self._request, self.failure = wanted, ""

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _routes(self) -> list[bytes]:
        return [
            route for route, each in self._subscriptions.items() if each.job in (None, self._job)
        ]

    def _on_message(self, message: Preview | Failure | Ended) -> None:
        match message:
            case Preview():
                data = messages.encode_envelope(messages.PUSHED, message)
                for route in self._routes():
                    if (each := self._subscriptions[route]).credit:
                        each.credit -= 1
                        self._auth.send(route, data)
            case Failure(reason):
                self.failure = f"no previews: {reason}"
                self._display.log(self.failure)
            case Ended():
                self._display.log(f"the preview process {message}")
                self._process, self._request = None, PreviewRequest()
                self._may_start_at = time.monotonic() + RESTART_SECONDS


class Server:
    """Routes each request to the scheduler, a job or the subscribers."""

    def __init__(
        self, auth: AuthSocket, calls: CallQueue, scheduler: Scheduler | RunViewer, display: Display
    ) -> None:
        self._auth, self._calls = auth, calls
        self._scheduler, self._display = scheduler, display
        self._subscribers = Subscribers(auth, calls.post, display, scheduler.code)
        # Uploads are checked and synced to disk on this thread, however long they are.
        self._upload_thread = ThreadPoolExecutor(1)
        self._pieces_queued = 0
        self._changed = True

    def serve(self, stopped: Callable[[], bool]) -> None:
        poller = zmq.Poller()
        for each in (*self._auth.sockets, self._calls.wakeup.fileno()):
            poller.register(each, zmq.POLLIN)
        next_tick = 0.0
        try:
            while not stopped():
                poller.poll(int(1000 * TICK_SECONDS))
                self._calls.run_pending()
                for client, request in self._auth.requests():
                    self._reply(client, partial(self._answer, client, request))
                if self._changed or time.monotonic() > next_tick:
                    self._changed, next_tick = False, time.monotonic() + TICK_SECONDS
                    self._tick()
        finally:
            self._upload_thread.shutdown(cancel_futures=True)
            self._subscribers.close()

    def _tick(self) -> None:
        scheduler = self._scheduler
        scheduler.tick()
        self._subscribers.tick(
            scheduler.current.name if scheduler.current else None,
            scheduler.preview_request(),
            scheduler.rivals(None),
        )
        jobs = [
            (job.record.variant.name, scheduler.status(name))
            for name, job in scheduler.jobs.items()
        ]
        self._display.update(jobs, len(self._subscribers))

    def _reply(self, client: Client, answer: Callable[[], Message | None]) -> None:
        try:
            reply = answer()
        except RetryLaterError as error:
            reply = messages.Refusal(str(error), lasting=False)
        except P3OError as error:
            self._display.refused(str(error))
            reply = messages.Refusal(str(error))
        except OSError as error:
            reply = messages.Refusal(
                f"the trainer cannot use its disk: {error.strerror}", lasting=False
            )
        if reply:
            reply = hide_paths(reply, self._scheduler.folder) if client.paired_as else reply
            self._auth.reply(client, reply)

    def _answer(self, client: Client, request: messages.JobRequest) -> Message | None:
        """Return the reply, or None if it will be sent later."""
        # A job belongs to the key that opened it, and no name that a client chose reaches the disk.
        name = None if request.job is None else digest(client.key, request.job.encode())
        match request:
            case messages.Watch():
                self._subscribers.subscribe(client, name, request.rival)
                return self._update(name, request)
            case messages.Fetch():
                if not self._scheduler.status(name).run:
                    raise RetryLaterError("this job has no run yet")
                return messages.Weights(self._scheduler.policy_file(name).read_bytes())
            case messages.Open():
                self._scheduler.open(str(name), request, client.paired_as)
                self._upload_thread.submit(self._scheduler.jobs[str(name)].copy.find_damage)
                self._changed = True
                return messages.Done()
        return self._serve_job(client, str(name), request)

    def _update(self, name: str | None, request: messages.Watch) -> messages.Update:
        status = self._scheduler.status(name)
        if not status.run:
            return messages.Update(status)
        if name is None and not status.detail:
            status = replace(status, detail=self._subscribers.failure)
        run, run_id = open_run(status.run), _run_id(status.run)
        rivals = tuple(self._scheduler.rivals(name))
        status = replace(status, rounds=rounds_of(run.path), rivals=rivals)
        known = run_id == request.run_id
        metrics = run.metrics(request.since if known else 0)[: messages.METRICS_PER_REPLY]
        best = file_version(self._scheduler.policy_file(name))
        version, picture = "", b""
        with suppress(FileNotFoundError):
            version = file_version(run.fit_picture)
            picture = run.fit_picture.read_bytes() if version != request.fit_version else b""
        variant = None if known else run.variant
        return messages.Update(status, run_id, variant, tuple(metrics), best, version, picture)

    def _serve_job(
        self,
        client: Client,
        name: str,
        request: messages.Check
        | messages.Remove
        | messages.Upload
        | messages.Pause
        | messages.Restart
        | messages.Restore,
    ) -> Message | None:
        scheduler = self._scheduler
        if isinstance(scheduler, RunViewer) or (job := scheduler.jobs.get(name)) is None:
            return messages.Closed()
        job.seen()
        self._changed = True
        limit, owner = scheduler.disk_limit, client.paired_as
        match request:
            case messages.Check():
                job.copy.expect(request.digest)
                return job.copy.contents.manifest
            case messages.Remove():
                self._queue(client, partial(job.copy.remove, request.episodes))
                limit.forget(owner)
                return None
            case messages.Upload():
                is_free = request.labels_of is not None and request.size <= FREE_LABEL_BYTES
                if request.offset == 0 and not is_free:
                    limit.charge(owner, request.size)
                self._queue(client, partial(job.copy.take, request))
                return None
            case messages.Pause():
                job.pause(request.paused)
            case messages.Restart() if request.run_id == _run_id(job.run):
                limit.charge(owner, RUN_BYTES)
                job.restart()
            case messages.Restore() if request.run_id == _run_id(job.run):
                job.restore(request)
        return messages.Done()

    def _queue(self, client: Client, take: Callable[[], Message]) -> None:
        if self._pieces_queued >= PIECE_QUEUE_LIMIT:
            raise RetryLaterError("the trainer is busy with uploads; episodes wait in the store")
        self._pieces_queued += 1
        self._upload_thread.submit(take).add_done_callback(
            lambda future: self._calls.post(partial(self._taken, client, future))
        )

    def _taken(self, client: Client, future: Future[Message]) -> None:
        self._pieces_queued -= 1
        self._changed = True
        self._reply(client, future.result)


def _run_id(path: str | Path) -> str:
    return digest(os.fsencode(path))


def hide_paths(reply: Message, folder: Path) -> Message:
    """Cut each path in a reply down to its last name. `folder` holds the trainer's files."""

    def hidden(text: str) -> str:
        # These may contain spaces, at which the pattern would stop.
        for known in sorted({str(folder), str(Path.home())}, key=len, reverse=True):
            text = text.replace(known + os.sep, f"{os.sep}_{os.sep}").replace(known, f"{os.sep}_")
        return _PARENT_FOLDERS.sub("", text)

    match reply:
        case messages.Refusal(reason):
            return replace(reply, reason=hidden(reason))
        case messages.Update(status):
            status = replace(status, run=Path(status.run).name, detail=hidden(status.detail))
            return replace(reply, status=status)
    return reply
