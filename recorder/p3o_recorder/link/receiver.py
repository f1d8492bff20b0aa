"""The thread that receives a trainer's status, metrics, previews and best weights."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from msgspec.structs import replace

from p3o_recorder.link.channel import (
    Channel,
    KeyRefusedError,
    StartingError,
    Trainer,
    TrainerFailedError,
    UnreachableError,
)
from p3o_teleop.envs.frames import decode_png
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import Invitation, KeyPair, remember_trainer
from p3o_teleop.protocol.messages import Message, Metric, Preview, State, Status
from p3o_teleop.spec import Pixels
from p3o_teleop.variants import Variant

ASK_EVERY_SECONDS = 0.2
SLOW_SECONDS = 2
GONE_SECONDS = 6
FETCH_SECONDS = 60

WeightsCallback = Callable[[messages.Weights], None]


class Receiver(threading.Thread):
    """Other threads read its attributes, each of which is replaced whole."""

    def __init__(
        self,
        trainer: Trainer,
        keys: KeyPair,
        invitation: Invitation | None,
        job: Callable[[], str | None],
        stop: threading.Event,
    ) -> None:
        super().__init__(daemon=True)
        self.curve: tuple[Metric, ...] = ()
        self.variant: Variant | None = None
        self.preview: Preview | None = None
        self.previews = 0
        self.run_id = ""
        self.fresh_as_of = 0.0
        """The time of the request that produced the current status."""
        self._status = Status()
        self._answered_for: str | None = None
        self._asked_at: float | None = None
        self.fit_picture: Pixels | None = None
        self._fit_version = ""
        self.rival = messages.SOURCE_RIVAL
        self.best = ""
        """The version of the run's best weights."""
        self.weight_callbacks: tuple[WeightsCallback, ...] = ()
        self.weights_sent: dict[WeightsCallback, str] = {}
        """The version that each callback got last."""
        self._trainer, self._keys, self._invitation = trainer, keys, invitation
        self._job, self._stopping = job, stop
        self._channel = Channel(trainer.address, keys, stop, self._take_preview)
        self._unanswered = False

    @property
    def status(self) -> Status:
        # Until the trainer has answered for a new job, the last answer may be about another's run.
        is_ours = self._unanswered or self._answered_for == self._job() != ""
        status, asked_at = self._status if is_ours else Status(), self._asked_at
        if asked_at and time.monotonic() - asked_at > SLOW_SECONDS and not self._unanswered:
            return replace(status, state=State.SLOW, detail="the trainer is slow to answer")
        return status

    def show_preview(self, preview: Preview) -> None:
        if self.variant and bool(self.variant.environment) == bool(preview.picture):
            self.preview = preview
            self.previews += 1

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._keep_up()
            except StartingError as error:
                self._report(State.STARTING, error)
            except TrainerFailedError as error:
                self._report(State.FAILED, error)
            except UnreachableError as error:
                self._report(State.GONE, error)
            except (P3OError, OSError) as error:
                self._report(State.REFUSED, error)
        self._channel.close()

    def _keep_up(self) -> None:
        try:
            self._ask()
        except KeyRefusedError:
            if self._invitation is None:
                raise
            self._pair(self._invitation)

    def _ask(self) -> None:
        job, asked_at = self._job(), time.monotonic()
        self._asked_at = asked_at
        request = messages.Watch(job, self.run_id, len(self.curve), self.rival, self._fit_version)
        update = self._channel.ask(request, messages.Update, GONE_SECONDS)
        self._asked_at, self._unanswered = None, False
        self.best = update.best
        self._take(update)
        self._answered_for = job
        if len(update.metrics) < messages.METRICS_PER_REPLY:
            self.fresh_as_of = asked_at
        for callback in self.weight_callbacks:
            if update.best not in ("", self.weights_sent.get(callback)):
                callback(self._channel.ask(messages.Fetch(job), messages.Weights, FETCH_SECONDS))
                self.weights_sent[callback] = update.best
        self._channel.listen(ASK_EVERY_SECONDS)

    def _take(self, update: messages.Update) -> None:
        if update.run_id != self.run_id:
            self.preview, self.curve, self.variant = None, update.metrics, update.variant
        elif update.metrics:
            self.curve += update.metrics
        if update.status.state is State.BUSY:
            self.preview = None
        self.run_id, self._status = update.run_id, update.status
        if update.fit_version != self._fit_version:
            self._fit_version, picture = update.fit_version, None
            with suppress(P3OError):  # A run with no picture sends no bytes.
                picture = decode_png(update.fit_picture)
            self.fit_picture = picture

    def _take_preview(self, preview: Preview) -> None:
        if not preview.decided and (last := self.preview):
            preview = replace(preview, decision=last.decision, decided=True)
        if preview.decided and not preview.picture:
            self.show_preview(preview)

    def _pair(self, invitation: Invitation) -> None:
        """Use the invitation, and remember the trainer's key once it accepts ours."""

        def ask(keys: KeyPair, request: Message) -> None:
            address, stop = self._trainer.address, self._stopping
            channel = Channel(address, keys, stop, trainer_key=lambda _: invitation.trainer)
            with closing(channel):
                channel.ask(request, Message, GONE_SECONDS)

        # An earlier try may have spent it, and lost the reply.
        with suppress(KeyRefusedError):
            ask(invitation.guest, messages.Pair(self._keys.public, socket.gethostname()[:200]))
        ask(self._keys, messages.Watch(None))
        remember_trainer(str(self._trainer.address()), invitation.trainer)

    def _report(self, state: State, error: Exception) -> None:
        self._asked_at, self._unanswered = None, True
        self._status = replace(self._status, state=state, detail=str(error))
        self._channel.close()
        self._stopping.wait(0.05 if state is State.STARTING else 0.5)
