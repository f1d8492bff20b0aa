"""The trainer's copy of a client's store, and the uploads that update it."""

import mmap
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

from p3o_datasets import (
    EPISODE_BYTES_LIMIT,
    DamagedError,
    Episode,
    Labels,
    create_store,
    episode_from_bytes,
)
from p3o_datasets.store.schema import FILE_BYTES_LIMIT
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.messages import EPISODE_LIMIT, EpisodeVersion, Manifest
from p3o_teleop.variants import Variant

UPLOAD_LIMIT = 4
"""Unfinished uploads in a job. Past this the oldest is dropped, and its sender starts it again."""


class Contents(NamedTuple):
    manifest: Manifest
    digest: str
    episodes: dict[str, Episode]
    """The episodes that are neither deleted nor damaged, by id."""
    lap: Episode | None
    """The latest episode that can be shown as a ghost."""


class StoreCopy:
    """One thread calls `find_damage`, `take` and `remove`. Another may use everything else."""

    def __init__(self, path: Path, variant: Variant) -> None:
        self.path, self._variant = path, variant
        self._store = store = create_store(path)
        self._spools: dict[tuple[str, int], IO[bytes]] = {}
        # A damaged episode has an empty version, so its client sends it again or removes it.
        self._versions = dict.fromkeys(store.ids(), EpisodeVersion())
        self._episodes: dict[str, Episode] = {}
        self._unchecked = store.everything()
        self._publish(self._unchecked)
        self.repairs = 0
        """The number of episodes in which `find_damage` has found a damaged chunk."""
        self._expected: str | None = None
        self.behind_since = 0.0

    @property
    def is_behind(self) -> bool:
        """Whether the client has changes that have not all arrived."""
        return self._expected not in (None, self.contents.digest)

    @property
    def reserved_bytes(self) -> int:
        """The full size of the uploads that are in progress."""
        return sum(size for _, size in list(self._spools))

    def expect(self, digest: str) -> None:
        """Note the digest of the client's manifest, or "" if it has yet to say."""
        if not self.is_behind:
            self.behind_since = time.monotonic()
        self._expected = digest

    def remove(self, episode_ids: Iterable[str]) -> messages.Done:
        try:
            for episode_id in episode_ids:
                self._remove(episode_id)
        finally:
            self._publish([])
        return messages.Done()

    def find_damage(self) -> None:
        """Check the chunks of the episodes that were on disk at the start, unless that is done."""
        unchecked, self._unchecked = self._unchecked, []
        for episode in unchecked:
            try:
                episode.check()
            except DamagedError:
                self._versions[episode.id] = EpisodeVersion()
                self.repairs += 1
                self._publish([])

    def take(self, piece: messages.Upload) -> messages.Received:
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
            if (episode_id := piece.labels_of) is None:
                episode_id = self._add(episode_from_bytes(data))
            else:
                self._store.replace_labels(episode_id, messages.decode(data, Labels))
        self._publish([self._store[episode_id]])
        return messages.Received(piece.size)

    def _spool(self, piece: messages.Upload) -> IO[bytes]:
        """Return the upload's file. It has no name, so a killed trainer leaves nothing behind."""
        name = piece.digest, piece.size
        if (spool := self._spools.pop(name, None)) is None:
            # Unbuffered, so that on a full disk its position is just what was written.
            spool = tempfile.TemporaryFile(buffering=0, dir=self.path.parent)  # noqa: SIM115
        self._spools[name] = spool
        if len(self._spools) > UPLOAD_LIMIT:
            self._spools.pop(next(iter(self._spools))).close()
        return spool

    def _add(self, episode: Episode) -> str:
        """Store an episode in place of any other version of it, and return its id."""
        if episode.variant != self._variant:
            raise BadInputError(f"episode {episode.short_id} is not in this job's variant")
        held = self._versions.get(episode.id)
        if held is None and len(self._versions) >= EPISODE_LIMIT:
            raise BadInputError(f"a job holds at most {EPISODE_LIMIT:,} episodes; use a new store")
        if held != EpisodeVersion.of(episode.info, episode.labels):
            if held is not None:
                self.remove([episode.id])
            self._store.add(episode)
        return episode.id

    def _remove(self, episode_id: str) -> None:
        self._store.remove(episode_id)
        self._versions.pop(episode_id, None)
        self._episodes.pop(episode_id, None)

    def _publish(self, changed: Iterable[Episode]) -> None:
        """Replace `contents` in one step, because another thread reads it."""
        for episode in changed:
            self._versions[episode.id] = EpisodeVersion.of(episode.info, episode.labels)
            self._episodes[episode.id] = episode
        manifest = Manifest(dict(self._versions))
        kept = {key: each for key, each in self._episodes.items() if not each.labels.deleted}
        ghosts = filter(_makes_a_ghost, kept.values())
        lap = max(ghosts, key=lambda each: (each.info.started, each.id), default=None)
        self.contents = Contents(manifest, manifest.digest(), kept, lap)


def _makes_a_ghost(episode: Episode) -> bool:
    has_track = episode.seed is not None and "poses" not in episode.info.absent
    return has_track and episode.driver != "agent"
