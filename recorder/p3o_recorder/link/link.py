"""What a window holds in place of a trainer."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from p3o_recorder.link.receiver import Receiver
from p3o_recorder.link.sender import Sender
from p3o_recorder.link.trainers import Trainer
from p3o_teleop.protocol import wire
from p3o_teleop.protocol.auth import Invitation, KeyPair
from p3o_teleop.protocol.messages import Metric, Plan, Preview, State, Status
from p3o_teleop.utils import console
from p3o_teleop.variants import Variant

_ABSENT = (State.GONE, State.REFUSED)


class Link:
    """Two threads do all the waiting, so a window can call anything here on any tick."""

    def __init__(self, trainer: Trainer, keys: KeyPair, invitation: Invitation | None) -> None:
        self._trainer, self._keys = trainer, keys
        self._sender: Sender | None = None
        self._senders: list[Sender] = []
        self._stop = threading.Event()
        self._receiver = Receiver(trainer, keys, invitation, self._job, self._stop)
        self._receiver.start()

    def teach(self, store: Path, variant: Variant, plan: Plan | None = None) -> None:
        """From now on, keep the trainer supplied with this store's episodes in this variant."""
        if self._sender:
            self._sender.stop()
        self._sender = Sender(self._trainer, self._keys, store, variant, plan or Plan())
        self._senders.append(self._sender)
        self._sender.start()

    def sync_now(self) -> None:
        """Look at the store at once, instead of within a second."""
        if self._sender:
            self._sender.nudge()

    @property
    def status(self) -> Status:
        status = self._receiver.status
        trouble = self._sender.trouble if self._sender else None
        if trouble is None or status.state in (*_ABSENT, State.FAILED):
            return status
        return replace(status, state=trouble.state or status.state, detail=trouble.reason)

    @property
    def curve(self) -> tuple[Metric, ...]:
        """All of the run's metrics. It is the same object until there is another."""
        return self._receiver.curve

    @property
    def variant(self) -> Variant | None:
        return self._receiver.variant

    @property
    def preview(self) -> Preview | None:
        return self._receiver.preview

    @property
    def previews(self) -> int:
        return self._receiver.previews

    @property
    def unsent(self) -> int:
        """How many episodes the trainer lacks, or holds with older labels."""
        return self._sender.unsent if self._sender else 0

    @property
    def synced(self) -> bool:
        """All that was stored or asked for before now has arrived, and `status` shows it."""
        since = self._sender.settled_since if self._sender else 0.0
        return since is not None and since < self._receiver.fresh_as_of

    def pause(self) -> None:
        self._command(lambda job: wire.Pause(job, paused=True))

    def resume(self) -> None:
        """Also tries again after a failure."""
        self._trainer.revive()
        self._command(lambda job: wire.Pause(job, paused=False))

    def restart(self) -> None:
        """Train afresh on the same episodes, in a new run."""
        run = self.status.run
        self._command(lambda job: wire.Restart(job, run))

    def switch_method(self, method: str) -> None:
        """Go on with the job's run of that method, or start one."""
        if sender := self._sender:
            plan = replace(sender.plan, method=method)
            sender.command(lambda job: wire.Open(job, sender.variant, plan))

    def feed_weights(self, pilot: Callable[[wire.Weights], None] | None) -> None:
        """Have another thread call `pilot` with the best weights, now and whenever they change."""
        self._receiver.feed_weights(pilot)

    def close(self, *, finish_sending: bool = True) -> None:
        try:
            if finish_sending:
                self._finish_sending()
        finally:
            self._stop.set()
            for sender in self._senders:
                sender.stop()
            for thread in (self._receiver, *self._senders):
                thread.join()
            self._trainer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.close(finish_sending=error is None)

    def _job(self) -> str | None:
        return self._sender.job if self._sender else None

    def _finish_sending(self) -> None:
        self.sync_now()
        started, told = time.monotonic(), False
        while self._sender and self._sender.busy and self.status.state not in _ABSENT:
            if (waited := time.monotonic() - started) > self._trainer.farewell_seconds:
                return
            if waited > 3 and not told:
                console.say("sending laps to the trainer; Ctrl-C leaves them for next time")
                told = True
            time.sleep(0.02)

    def _command(self, request: Callable[[str], wire.Pause | wire.Restart]) -> None:
        if self._sender:
            self._sender.command(request)
