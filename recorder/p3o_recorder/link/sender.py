"""The thread that sends a job's episodes, labels and commands.

The store is the queue: each round compares it with what the trainer says that it holds. So nothing
here has to survive a crash, and nothing is sent that has arrived already.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from p3o_datasets import DamagedError, Store, create_store, episode_to_bytes
from p3o_recorder.link.channel import (
    Channel,
    ClosedError,
    DeferredError,
    KeyRefusedError,
    RefusedError,
    Trainer,
    UnreachableError,
)
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import KeyPair, digest
from p3o_teleop.protocol.messages import Message, Plan, State
from p3o_teleop.variants import Variant

ROUND_SECONDS = 1.0
RETRY_SECONDS = 0.2


class SyncError(NamedTuple):
    reason: str
    state: State | None = None
    """Given if it holds up the whole job."""


class Sender(threading.Thread):
    def __init__(
        self, trainer: Trainer, keys: KeyPair, store: Path, variant: Variant, plan: Plan
    ) -> None:
        super().__init__(daemon=True)
        self.variant, self.plan = variant, plan
        self.job = ""
        """Names this store in this variant, once the thread has opened the store."""
        self.unsent = 0
        self.error: SyncError | None = None
        self._path = store.resolve()
        self._store: Store | None = None
        self._stopping, self._wake = threading.Event(), threading.Event()
        self._channel = Channel(trainer.address, keys, self._stopping)
        self._commands: deque[Callable[[str], Message]] = deque()
        self._opened = False
        self._held: dict[str, int] = {}
        self._skipped: dict[str, int] = {}
        """Id to the revision at which an episode turned out not to be for sending."""
        self._warning: SyncError | None = None
        self._nudges, self._nudges_served = 1, 0
        self._settled_at: float | None = None

    @property
    def settled_since(self) -> float | None:
        """Since when there has been nothing left to send."""
        return self._settled_at if self._nudges == self._nudges_served else None

    @property
    def busy(self) -> bool:
        """Whether there is more to send, and the trainer has not turned it down."""
        held_up = self.error not in (None, self._warning)
        return self.is_alive() and self.settled_since is None and not held_up

    def nudge(self) -> None:
        self._nudges += 1
        self._wake.set()

    def command(self, request: Callable[[str], Message]) -> None:
        """Send what `request` makes of the job's name, after the commands before it."""
        self._commands.append(request)
        self.nudge()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()

    def run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            pause = ROUND_SECONDS
            try:
                self._round()
                self.error = self._warning
            except (UnreachableError, KeyRefusedError) as error:
                # The receiver meets these too, and it is the one that reports them.
                self._opened &= not isinstance(error, ClosedError)
                pause = RETRY_SECONDS
            except DeferredError as error:
                self.error = SyncError(str(error), None if self._opened else State.BUSY)
            except (P3OError, OSError) as error:
                self.error = SyncError(str(error), State.REFUSED)
            if not self._stopping.is_set():
                self._wake.wait(pause)
        self._channel.close()

    def _round(self) -> None:
        nudges = self._nudges
        store = self._find_store() if self._store is None else self._store
        revisions = store.revisions()
        self._lacking(store, revisions)  # Counts them, in case the trainer is away.
        if not self._opened:
            self._channel.ask(messages.Open(self.job, self.variant, self.plan), messages.Done)
            # From here on the job remembers its method, which may be switched.
            self._opened, self.plan = True, replace(self.plan, method=None)
        self._send_commands()
        self._held = self._channel.ask(messages.Check(self.job), messages.Manifest).revisions
        for episode_id in self._lacking(store, revisions):
            self._send_episode(store, episode_id, revisions[episode_id])
            self.unsent -= 1
            self._send_commands()
        if self._settled_at is None or nudges != self._nudges_served:
            self._settled_at = time.monotonic()
            self._nudges_served = nudges

    def _find_store(self) -> Store:
        self._store = store = create_store(self._path)
        # A copy has the same id, and a store made anew has the same path: both are other jobs.
        self.job = digest(store.id.encode(), os.fsencode(self._path), msgpack.encode(self.variant))
        return store

    def _lacking(self, store: Store, revisions: dict[str, int]) -> list[str]:
        lacking = [
            episode_id
            for episode_id, revision in revisions.items()
            if revision > self._held.get(episode_id, -1)
            and revision != self._skipped.get(episode_id)
            and (episode_id in self._held or self._belongs(store, episode_id, revision))
        ]
        self.unsent = len(lacking)
        if lacking:
            self._settled_at = None
        return lacking

    def _belongs(self, store: Store, episode_id: str, revision: int) -> bool:
        try:
            episode = store[episode_id]
            if episode.variant == self.variant and not episode.labels.deleted:
                return True
        except (DamagedError, KeyError):
            pass
        self._skipped[episode_id] = revision
        return False

    def _send_episode(self, store: Store, episode_id: str, revision: int) -> None:
        try:
            episode = store[episode_id]
            if episode_id in self._held:
                self._upload(msgpack.encode(episode.labels), labels_of=episode_id)
            else:
                self._upload(episode_to_bytes(episode), labels_of=None)
            self._held[episode_id] = episode.labels.revision
        except (DamagedError, RefusedError, KeyError) as error:
            self._skipped[episode_id] = revision
            self._warning = SyncError(f"an episode was left out: {error}")

    def _upload(self, data: bytes, labels_of: str | None) -> None:
        name, offset = digest(data), 0
        while offset < len(data):
            piece = data[offset : offset + messages.PIECE_BYTES]
            request = messages.Upload(self.job, name, len(data), offset, piece, labels_of)
            offset = self._channel.ask(request, messages.Received).offset

    def _send_commands(self) -> None:
        while self._commands:
            try:
                self._channel.ask(self._commands[0](self.job), messages.Done)
            except RefusedError as error:
                self._warning = SyncError(str(error))
            self._commands.popleft()
