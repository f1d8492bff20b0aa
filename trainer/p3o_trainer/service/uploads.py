"""The trainer's copy of a client's store, and the uploads that update it."""

import math
import mmap
import tempfile
import time
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from p3o_datasets import (
    EPISODE_BYTES_LIMIT,
    Episode,
    Labels,
    create_store,
    episode_from_bytes,
)
from p3o_datasets.store.folder import FILE_BYTES_LIMIT
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import digest
from p3o_teleop.variants import Variant

EPISODE_LIMIT = 20_000
UPLOAD_LIMIT = 4
"""Unfinished uploads in a job. Past this the oldest is dropped, and its sender starts it again."""
GAP_SECONDS = 0.3
"""A sender that is silent for this long has no next episode ready."""


class Contents(NamedTuple):
    revisions: dict[str, int]
    digest: str
    episodes: int
    """Without the deleted ones."""
    lap: Episode | None
    """The latest that can be shown as a ghost."""


class StoreCopy:
    """One thread calls `take`. Any other may read `contents` and `receiving`."""

    def __init__(self, path: Path, variant: Variant) -> None:
        self.path, self._variant = path, variant
        self._store = create_store(path)
        self._spools: dict[tuple[str, int], IO[bytes]] = {}
        self.contents = self._scan()
        self._quiet_at = 0.0

    @property
    def receiving(self) -> bool:
        return time.monotonic() < self._quiet_at

    def take(self, piece: messages.Upload) -> messages.Received:
        self._quiet_at = math.inf
        try:
            return self._take(piece)
        finally:
            self._quiet_at = time.monotonic() + GAP_SECONDS

    def _take(self, piece: messages.Upload) -> messages.Received:
        limit = EPISODE_BYTES_LIMIT if piece.labels_of is None else FILE_BYTES_LIMIT
        if not 0 < piece.size <= limit or piece.offset + len(piece.data) > piece.size:
            raise BadInputError(f"an upload is 1 to {limit:,} bytes, and its pieces lie within it")
        spool = self._spool(piece)
        if piece.offset == spool.tell():
            spool.write(piece.data)
        if spool.tell() < piece.size:
            return messages.Received(spool.tell())
        with self._spools.pop((piece.digest, piece.size)):
            # Mapped, so that an episode of any length is checked in little memory.
            data = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
            if piece.labels_of is None:
                self._add(episode_from_bytes(data))
            else:
                self._store.apply_labels(piece.labels_of, messages.decode(data, Labels))
        self.contents = self._scan()
        return messages.Received(piece.size)

    def _spool(self, piece: messages.Upload) -> IO[bytes]:
        """A file with no name, which leaves nothing behind when the trainer is killed."""
        name = piece.digest, piece.size
        if (spool := self._spools.pop(name, None)) is None:
            # Unbuffered, so that on a full disk its position is just what was written.
            spool = tempfile.TemporaryFile(buffering=0, dir=self.path.parent)  # noqa: SIM115
        self._spools[name] = spool
        if len(self._spools) > UPLOAD_LIMIT:
            self._spools.pop(next(iter(self._spools))).close()
        return spool

    def _add(self, episode: Episode) -> None:
        if episode.variant != self._variant:
            raise BadInputError(f"episode {episode.short_id} is not in this job's variant")
        if len(self.contents.revisions) >= EPISODE_LIMIT:
            raise BadInputError(f"a job holds at most {EPISODE_LIMIT:,} episodes; use a new store")
        self._store.add(episode)

    def _scan(self) -> Contents:
        episodes = self._store.everything()
        revisions = {episode.id: episode.labels.revision for episode in episodes}
        kept = [episode for episode in episodes if not episode.labels.deleted]
        lap = next(filter(_makes_a_ghost, reversed(kept)), None)
        return Contents(revisions, digest(msgspec.msgpack.encode(revisions)), len(kept), lap)


def _makes_a_ghost(episode: Episode) -> bool:
    has_track = episode.seed is not None and "poses" not in episode.info.absent
    return has_track and episode.driver != "agent"
