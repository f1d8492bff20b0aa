"""The thread that keeps the trainer's copy of a store identical to it, and sends commands.

Each round compares the store with the trainer's manifest and sends the difference. No queue has to
survive a crash, and nothing is sent twice.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from p3o_datasets import DamagedError, Store, create_store, episode_to_bytes
from p3o_datasets.store.folder import EPISODES, read_info, read_labels
from p3o_datasets.store.schema import Info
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
from p3o_teleop.protocol.messages import EpisodeVersion, Manifest, Message, Plan, State
from p3o_teleop.variants import Variant

ROUND_SECONDS = 1.0
RETRY_SECONDS = 0.2


class SyncError(NamedTuple):
    reason: str
    state: State | None = None
    """The state to show, if the error holds up the whole job."""


def job_name(store_id: str, path: Path, variant: Variant) -> str:
    """Name a job. A copied store keeps its id and a new one may reuse a path, so both count."""
    # Encoded as plain data, so that the name does not depend on how many fields Variant has.
    plain = msgpack.decode(msgpack.encode(variant))
    return digest(store_id.encode(), os.fsencode(path), msgpack.encode(plain))


class StoreIndex:
    """Lists the episodes that a trainer should hold. It is cheap enough to call every second."""

    def __init__(self, store: Store, variant: Variant) -> None:
        self.store, self._variant = store, variant
        self._known: dict[str, tuple[object, Info | None]] = {}

    def versions(self) -> dict[str, EpisodeVersion]:
        """Return the episodes of this variant that are complete and not deleted, by id."""
        versions = {}
        for episode_id in self.store.ids():
            with suppress(DamagedError, FileNotFoundError):
                if info := self._info(episode_id):
                    labels = read_labels(self.store.root, episode_id)
                    if not labels.deleted:
                        versions[episode_id] = EpisodeVersion.of(info, labels)
        return versions

    def _info(self, episode_id: str) -> Info | None:
        """Read the metadata again only if a file was added to or removed from the episode."""
        folder = self.store.writable() / EPISODES / episode_id
        with os.scandir(folder) as entries:
            state = {(each.name, each.inode(), each.stat().st_mtime_ns) for each in entries}
        if (known := self._known.get(episode_id)) is None or known[0] != state:
            info = read_info(self.store.root, episode_id)
            wanted = info.variant == self._variant
            wanted = wanted and all((folder / key).exists() for key in info.chunk_keys())
            # All of them share one variant, which may hold a large picture.
            known = state, replace(info, variant=self._variant) if wanted else None
            self._known[episode_id] = known
        return known[1]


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
        self._index: StoreIndex | None = None
        self._stopping, self._wake = threading.Event(), threading.Event()
        self._channel = Channel(trainer.address, keys, self._stopping)
        self._commands: deque[Callable[[str], Message]] = deque()
        self._opened = False
        self._held: dict[str, EpisodeVersion] = {}
        self._skipped: dict[str, EpisodeVersion] = {}
        """Episodes that were damaged or refused. Each is tried again when its version changes."""
        self._warning: SyncError | None = None
        self._nudges, self._nudges_served = 1, 0
        self._settled_at: float | None = None

    @property
    def settled_since(self) -> float | None:
        """The time since which there has been nothing left to send."""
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
        index = self._index or self._open_store()
        versions = index.versions()
        self._difference(versions)  # This counts the changes, in case the trainer is away.
        if not self._opened:
            self._channel.ask(messages.Open(self.job, self.variant, self.plan), messages.Done)
            # From here on the job remembers its method, which may be switched.
            self._opened, self.plan = True, replace(self.plan, method=None)
            self._retry_skipped()
        self._send_commands()
        wanted = self._wanted(versions)
        request = messages.Check(self.job, Manifest(wanted).digest())
        self._held = self._channel.ask(request, Manifest).episodes
        removed, changed = self._difference(versions)
        if removed:
            self._channel.ask(messages.Remove(self.job, tuple(removed)), messages.Done)
            self.unsent -= len(removed)
            self._held = {key: each for key, each in self._held.items() if key in wanted}
            if any(key not in versions for key in removed):
                self._retry_skipped()  # There may be room for them now.
        for episode_id in changed:
            self._send_episode(index.store, episode_id, versions[episode_id])
            self.unsent -= 1
            self._send_commands()
        if any(self._difference(versions)):
            self._wake.set()
        elif self._settled_at is None or nudges != self._nudges_served:
            self._settled_at = time.monotonic()
            self._nudges_served = nudges

    def _open_store(self) -> StoreIndex:
        store = create_store(self._path)
        self.job = job_name(store.id, self._path, self.variant)
        self._index = StoreIndex(store, self.variant)
        return self._index

    def _wanted(self, versions: dict[str, EpisodeVersion]) -> dict[str, EpisodeVersion]:
        return {key: each for key, each in versions.items() if self._skipped.get(key) != each}

    def _difference(self, versions: dict[str, EpisodeVersion]) -> tuple[list[str], list[str]]:
        """Return the ids to remove from the trainer, and the ids to send with labels first."""
        wanted = self._wanted(versions)
        removed = [key for key in self._held if key not in wanted]
        changed = [key for key, each in wanted.items() if self._held.get(key) != each]
        self.unsent = len(removed) + len(changed)
        if self.unsent:
            self._settled_at = None
        return removed, sorted(changed, key=lambda key: key not in self._held)

    def _retry_skipped(self) -> None:
        if self._skipped:
            self._skipped, self._warning = {}, None

    def _send_episode(self, store: Store, episode_id: str, version: EpisodeVersion) -> None:
        try:
            episode, held = store[episode_id], self._held.get(episode_id)
            if held and held.frames == version.frames:
                self._upload(msgpack.encode(episode.labels), labels_of=episode_id)
            else:
                self._upload(episode_to_bytes(episode), labels_of=None)
            self._held[episode_id] = version
        except (DamagedError, RefusedError, KeyError) as error:
            self._skipped[episode_id] = version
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
