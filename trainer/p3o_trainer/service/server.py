"""The service's loop. It never waits for anything but the next event."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import zmq

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol import wire
from p3o_teleop.protocol.auth import digest
from p3o_teleop.protocol.messages import Message
from p3o_trainer.service.audience import Audience
from p3o_trainer.service.dispatcher import Dispatcher
from p3o_trainer.service.display import Display
from p3o_trainer.service.exhibit import Exhibit
from p3o_trainer.service.gate import Caller, Gate
from p3o_trainer.service.jobs import NotNowError
from p3o_trainer.service.mailbox import Mailbox
from p3o_trainer.service.reports import best_weights, update

TICK_SECONDS = 0.25
PIECE_QUEUE_LIMIT = 64


class Server:
    """Its programme is what there is to watch: jobs to train, or one run to show."""

    def __init__(
        self, gate: Gate, mailbox: Mailbox, programme: Dispatcher | Exhibit, display: Display
    ) -> None:
        self._gate, self._mailbox = gate, mailbox
        self._programme, self._display = programme, display
        self._audience = Audience(gate, mailbox.post, display)
        # Uploads are checked and synced to disk on this thread, however long they are.
        self._clerk = ThreadPoolExecutor(1)
        self._pieces_queued = 0
        self._changed = True

    def serve(self, stopped: Callable[[], bool]) -> None:
        poller = zmq.Poller()
        for each in (*self._gate.sockets, self._mailbox.bell.fileno()):
            poller.register(each, zmq.POLLIN)
        next_tick = 0.0
        try:
            while not stopped():
                poller.poll(int(1000 * TICK_SECONDS))
                self._mailbox.deliver()
                for caller, request in self._gate.requests():
                    self._reply(caller, partial(self._answer, caller, request))
                if self._changed or time.monotonic() > next_tick:
                    self._changed, next_tick = False, time.monotonic() + TICK_SECONDS
                    self._tick()
        finally:
            self._clerk.shutdown(cancel_futures=True)
            self._audience.close()

    def _tick(self) -> None:
        programme = self._programme
        programme.tick()
        self._audience.tick(programme.current.name if programme.current else None, programme.show())
        jobs = [
            (job.record.variant.name, programme.status(name))
            for name, job in programme.jobs.items()
        ]
        self._display.update(jobs, len(self._audience))

    def _reply(self, caller: Caller, answer: Callable[[], Message | None]) -> None:
        try:
            reply = answer()
        except NotNowError as error:
            reply = wire.Refusal(str(error), lasting=False)
        except P3OError as error:
            self._display.refused(str(error))
            reply = wire.Refusal(str(error))
        except OSError as error:
            reply = wire.Refusal(
                f"the trainer cannot use its disk: {error.strerror}", lasting=False
            )
        if reply:
            self._gate.reply(caller, reply)

    def _answer(self, caller: Caller, request: wire.JobRequest) -> Message | None:
        """None if the reply comes later."""
        # A job belongs to the key that opened it, and no name that a client chose reaches the disk.
        name = None if request.job is None else digest(caller.key, request.job.encode())
        match request:
            case wire.Watch():
                self._audience.admit(caller, name)
                return update(self._programme.status(name), request)
            case wire.Fetch():
                return best_weights(self._programme.status(name))
            case wire.Open():
                self._programme.open(str(name), request)
                self._changed = True
                return wire.Done()
        return self._serve_job(caller, str(name), request)

    def _serve_job(
        self,
        caller: Caller,
        name: str,
        request: wire.Check | wire.Upload | wire.Pause | wire.Restart,
    ) -> Message | None:
        if (job := self._programme.jobs.get(name)) is None:
            return wire.Closed()
        job.seen()
        match request:
            case wire.Check():
                return wire.Holdings(job.inbox.contents.revisions)
            case wire.Upload():
                self._queue(caller, partial(job.inbox.take, request))
                return None
            case wire.Pause():
                job.pause(request.paused)
            case wire.Restart() if request.run == str(job.run):
                job.restart()
        self._changed = True
        return wire.Done()

    def _queue(self, caller: Caller, take: Callable[[], wire.Received]) -> None:
        if self._pieces_queued >= PIECE_QUEUE_LIMIT:
            raise NotNowError("the trainer is behind with uploads; laps are kept meanwhile")
        self._pieces_queued += 1
        self._clerk.submit(take).add_done_callback(
            lambda future: self._mailbox.post(partial(self._taken, caller, future))
        )

    def _taken(self, caller: Caller, future: Future[wire.Received]) -> None:
        self._pieces_queued -= 1
        self._changed = True
        self._reply(caller, future.result)
