"""A window's interface to the trainer and to the inference worker."""

import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import numpy as np
from msgspec.structs import replace

from p3o_recorder.link.channel import Trainer
from p3o_recorder.link.receiver import Receiver, WeightsCallback
from p3o_recorder.link.sender import Sender
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import Invitation, KeyPair
from p3o_teleop.protocol.messages import (
    Action,
    Decision,
    Failure,
    Frame,
    Loaded,
    Metric,
    Plan,
    Preview,
    State,
    Status,
)
from p3o_teleop.protocol.sources import source_name
from p3o_teleop.spec import Actions, Pixels
from p3o_teleop.utils import console
from p3o_teleop.utils.processes import Child, Ended
from p3o_teleop.variants import Variant

_ABSENT = (State.GONE, State.REFUSED)


class Link:
    """Two background threads do all the waiting, so a window can call this on every frame."""

    def __init__(
        self,
        trainer: Trainer,
        keys: KeyPair,
        invitation: Invitation | None,
        source: str | None = None,
    ) -> None:
        self._trainer, self._keys = trainer, keys
        self.source = source or ""
        """What the user gave as --source. It is the only code that the inference worker runs."""
        self._sender: Sender | None = None
        self._senders: list[Sender] = []
        self.closed = threading.Event()
        self._receiver = Receiver(trainer, keys, invitation, self._job, self.closed)
        self._receiver.start()

    def train_on(self, store: Path, variant: Variant, plan: Plan | None = None) -> None:
        """From now on, keep the trainer supplied with this store's episodes in this variant."""
        if self._sender:
            self._sender.stop()
        plan = replace(plan or Plan(), source=source_name(self.source))
        self._sender = Sender(self._trainer, self._keys, store, variant, plan)
        self._senders.append(self._sender)
        self._sender.start()

    def sync_now(self) -> None:
        """Check the store for changes now, instead of within a second."""
        if self._sender:
            self._sender.nudge()

    @property
    def status(self) -> Status:
        status = self._receiver.status
        error = self._sender.error if self._sender else None
        if error is None or status.state in (*_ABSENT, State.FAILED):
            return status
        return replace(status, state=error.state or status.state, detail=error.reason)

    @property
    def curve(self) -> tuple[Metric, ...]:
        """All of the run's metrics. The tuple is the same object until a new metric arrives."""
        return self._receiver.curve

    @property
    def variant(self) -> Variant | None:
        return self._receiver.variant

    @property
    def preview(self) -> Preview | None:
        return self._receiver.preview

    def show_preview(self, preview: Preview) -> None:
        """Take a preview that this process made, in a user's own environment."""
        self._receiver.show_preview(preview)

    @property
    def fit_picture(self) -> Pixels | None:
        """The driven path on a recorded frame, beside the prompted frame, as step 1 last had it."""
        return self._receiver.fit_picture

    @property
    def previews(self) -> int:
        return self._receiver.previews

    @property
    def unsent(self) -> int:
        """The number of episodes that the trainer has yet to receive, update or remove."""
        return self._sender.unsent if self._sender else 0

    @property
    def synced(self) -> bool:
        """Whether all episodes and commands so far have arrived, and `status` reflects them."""
        since = self._sender.settled_since if self._sender else 0.0
        return since is not None and since < self._receiver.fresh_as_of

    def pause(self) -> None:
        self._command(lambda job: messages.Pause(job, paused=True))

    def resume(self) -> None:
        """Resume training after a pause or a failure."""
        self._trainer.revive()
        self._command(lambda job: messages.Pause(job, paused=False))

    def restart(self) -> None:
        """Train afresh on the same episodes, in a new run."""
        run_id = self._receiver.run_id
        self._command(lambda job: messages.Restart(job, run_id))

    def restore(self, number: int) -> None:
        """Make the policy of an earlier round the run's best again."""
        run_id, rounds = self._receiver.run_id, len(self.status.rounds)
        self._command(lambda job: messages.Restore(job, run_id, number, rounds))

    def race(self, rival: str) -> None:
        """Choose which of the status's `rivals` drives beside the agent in previews."""
        self._receiver.rival = rival

    def switch_method(self, method: str) -> None:
        """Resume the job's run of that method, or start one."""
        if sender := self._sender:
            plan = replace(sender.plan, method=method)
            sender.command(lambda job: messages.Open(job, sender.variant, plan))

    def feed_weights(self, callback: WeightsCallback) -> None:
        """Call `callback` from another thread with the best weights, now and on each change."""
        self._receiver.weight_callbacks += (callback,)

    def stop_feeding(self, callback: WeightsCallback) -> None:
        receiver = self._receiver
        receiver.weight_callbacks = tuple(
            each for each in receiver.weight_callbacks if each != callback
        )

    def has_fed(self, callback: WeightsCallback) -> bool:
        """Whether the callback has had the weights that belong to the current status."""
        return self._receiver.weights_sent.get(callback) == self._receiver.best

    def close(self, *, finish_sending: bool = True) -> None:
        try:
            if finish_sending:
                self._finish_sending()
        finally:
            self.closed.set()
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
            if (waited := time.monotonic() - started) > self._trainer.closing_seconds:
                return
            if waited > 3 and not told:
                console.say("sending episodes to the trainer; Ctrl-C leaves them for next time")
                told = True
            time.sleep(0.02)

    def _command(
        self, request: Callable[[str], messages.Pause | messages.Restart | messages.Restore]
    ) -> None:
        if self._sender:
            self._sender.command(request)


BACKLOG_LIMIT = 4
"""Frames are dropped while this many are unanswered, because late actions are useless."""

_COAST = Action(0, (0.0, 0.0, 0.0), Decision())


class InferenceClient:
    """Runs the agent in a child process. `show` it a frame, and read `action` on the next tick."""

    def __init__(self, link: Link) -> None:
        self.ready = False
        self.failure = ""
        self.loads = 0
        """How many policies the worker has loaded."""
        self._link = link
        self._answer = _COAST
        self._shown = self._sent = self._episode_start = 0
        self._first = True
        self._applied: list[Actions] = []
        self._child = Child(
            ["p3o_trainer.service.inference", link.source],
            Action | Loaded | Failure,
            self._on_message,
        )
        link.feed_weights(self._child.send)

    def reset(self) -> None:
        """Start a new episode, and ignore actions for the last one that are still in transit."""
        self._episode_start, self._first, self._applied = self._shown, True, []

    def show(self, frame: Pixels, applied: Iterable[Actions] = ()) -> None:
        """`applied` are the actions since the last frame or the reset, whoever chose them."""
        self._shown += 1
        self._applied.extend(applied)
        if self.ready and (self._first or self._sent - self._answer.number < BACKLOG_LIMIT):
            actions = tuple(tuple(action.tolist()) for action in self._applied)
            self._child.send(Frame(self._shown, frame.tobytes(), self._first, actions))
            self._sent, self._first, self._applied = self._shown, False, []

    @property
    def is_current(self) -> bool:
        """Whether the next frame will be answered by the run's best policy."""
        return self.ready and self._link.has_fed(self._child.send)

    @property
    def answered(self) -> bool:
        """Whether `action` answers the last frame shown."""
        return self._answer.number == self._shown

    @property
    def decision(self) -> Decision:
        return self._current().decision

    def action(self) -> Actions:
        """Return the latest action. If the worker is late, that repeats the previous one."""
        return np.array(self._current().action, np.float32)

    def close(self) -> None:
        self._link.stop_feeding(self._child.send)
        self._child.close()

    def _current(self) -> Action:
        answer = self._answer
        return answer if self.ready and answer.number > self._episode_start else _COAST

    def _on_message(self, message: Action | Loaded | Failure | Ended) -> None:
        match message:
            case Action():
                self._answer = message
            case Loaded():
                self.ready, self.failure, self.loads = True, "", self.loads + 1
            case Failure(reason):
                self.failure = reason
            case Ended():
                self.ready, self.failure = False, f"the inference worker {message}"
