"""Records episodes from a loop that must never wait for the disk."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Self

import numpy as np
from msgspec.structs import replace

from p3o_datasets.store import codec
from p3o_datasets.store.folder import Draft
from p3o_datasets.store.journal import ROW, Journal, JournalFile
from p3o_datasets.store.schema import (
    CHUNK_FRAMES,
    DRIVER_KINDS,
    FRAME_LIMIT,
    DriverKind,
    Ending,
    Setup,
    library_versions,
    observations_layout,
)
from p3o_datasets.store.store import Store
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import FRAME_SHAPE, Actions, Pixels, Pose, as_actions
from p3o_teleop.utils.files import sync_folder

RETRY_SECONDS = 0.2


class Lane:
    """A thread that does jobs in order. While the disk refuses one, it waits and tries again."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def put(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        """Wait for the jobs, and give up at the first that still fails."""
        self._closing.set()
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            while True:
                last_try = self._closing.is_set()
                try:
                    job()
                except Exception as error:
                    self.error = error
                    if last_try:
                        return
                    self._closing.wait(RETRY_SECONDS)
                else:
                    self.error = None
                    break


class _Recording:
    """One lap's way to the disk: `note` and `end` on the journal's lane, the rest behind it."""

    def __init__(self, root: Path, setup: Setup, archive: Lane) -> None:
        self.setup, self.draft, self._archive = setup, Draft(root, setup.id), archive
        self._journal: JournalFile | None = None
        self._rows = bytearray()
        self._frames: list[Pixels] = []
        self._chunks = 0

    def note(self, row: np.ndarray, observation: Pixels) -> None:
        row["observation_checksum"] = codec.checksum(observation.tobytes())
        self._open_journal().append(row.tobytes())
        self._rows += row.tobytes()
        self._frames.append(observation)
        if len(self._frames) == CHUNK_FRAMES:
            self._pack()

    def end(self, ending: Ending, then: Callable[[], object]) -> None:
        self._open_journal().end(ending)
        if self._frames:
            self._pack()
        journal = Journal(self.setup, np.frombuffer(self._rows, ROW), ending)
        for job in (partial(journal.publish, self.draft), self._clear, then):
            self._archive.put(job)

    def let_go(self) -> None:
        """Leave whatever is unpublished to recovery."""
        if self._journal:
            self._journal.close()
        self.draft.lock.release(force=True)

    def _open_journal(self) -> JournalFile:
        if self._journal is None:
            self.draft.lock.acquire()
            self._journal = JournalFile(self.draft.journal, self.setup)
            self._archive.put(partial(sync_folder, self.draft.journal.parent))
        return self._journal

    def _pack(self) -> None:
        layout = observations_layout(len(self._frames))
        chunk = {layout.key(self._chunks): codec.encode_chunk(layout, np.stack(self._frames))}
        self._frames, self._chunks = [], self._chunks + 1
        self._archive.put(self._open_journal().sync)
        self._archive.put(partial(self.draft.write, chunk))

    def _clear(self) -> None:
        self._open_journal().close()
        self.draft.remove()


class Writer:
    """Call `begin`, `append` for each step, then `finish`. Only `close` waits.

    One thread writes the journal, which never waits for a sync and so is at most a frame or two
    behind. Another writes and syncs the chunks. While the disk is full, `error` says so, laps
    wait in memory, and they are saved once there is room.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._root = store, store.writable()
        self._journal, self._archive = Lane(), Lane()
        self._unsaved: deque[_Recording] = deque()
        self._recording: _Recording | None = None
        self.frames = 0
        """Steps in the lap in progress. The caller ends a lap at FRAME_LIMIT."""
        self.saved: list[str] = []
        """The ids of laps that are safely on disk, discarded ones included."""
        library_versions()  # Cached now, because reading them would make the first tick late.

    @property
    def error(self) -> str | None:
        """Why saving is held up, as one line."""
        error = self._journal.error or self._archive.error
        cause = error.strerror if isinstance(error, OSError) else repr(error)
        return f"cannot write to {self._store.path}: {cause}" if error else None

    @property
    def saving(self) -> bool:
        """Whether a finished lap has yet to reach the disk."""
        return len(self._unsaved) > (self._recording is not None)

    def begin(self, setup: Setup, observation: Pixels, pose: Pose) -> None:
        """Start a lap from what the environment shows after its reset."""
        try:
            codec.require_storable(setup)
        except ValueError as error:
            raise BadInputError(f"cannot record this lap: {error}") from None
        self.finish("interrupted")
        self._recording = _Recording(self._root, setup, self._archive)
        self._unsaved.append(self._recording)
        self._note(np.zeros(3, np.float32), 0.0, observation, pose, setup.driver)
        self.frames = 0

    def append(
        self, action: Actions, reward: float, observation: Pixels, pose: Pose, driver: DriverKind
    ) -> None:
        """Add a step: the action, and the reward, observation and pose that it led to."""
        if self.frames >= FRAME_LIMIT:
            raise P3OError(f"an episode has at most {FRAME_LIMIT:,} frames; finish it first")
        self._note(as_actions(action), reward, observation, pose, driver)
        self.frames += 1

    def finish(self, ending: Ending) -> str | None:
        """End the lap and return its id, or None if it had no step and so is not kept.

        A "discarded" lap goes to the bin, from which `set_deleted` brings it back.
        """
        recording, frames = self._recording, self.frames
        self._recording, self.frames = None, 0
        if recording is None:
            return None
        episode_id = recording.setup.id if frames else None
        self._journal.put(partial(recording.end, ending, partial(self._done, episode_id)))
        return episode_id

    def set_deleted(self, episode_id: str, deleted: bool) -> None:
        """Move a finished lap into the bin or out of it, whether or not it is saved yet."""
        edit = partial(self._store.edit_labels, episode_id, partial(replace, deleted=deleted))
        self._journal.put(partial(self._archive.put, edit))

    def close(self) -> None:
        """Keep a lap in progress as interrupted, and wait until everything is on disk."""
        self.finish("interrupted")
        self._journal.close()
        self._archive.close()
        for recording in self._unsaved:
            recording.let_go()
        if self.error:
            raise P3OError(f"{self.error}; mend that, and opening the store will recover its laps")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _note(
        self, action: Actions, reward: float, observation: Pixels, pose: Pose, driver: DriverKind
    ) -> None:
        if self._recording is None:
            raise P3OError("no lap is in progress; call begin() first")
        if observation.shape != FRAME_SHAPE or observation.dtype != np.uint8:
            raise BadInputError(f"an observation is uint8 of shape {FRAME_SHAPE}")
        row = np.array((action, reward, time.time(), DRIVER_KINDS.index(driver), pose, 0, 0), ROW)
        self._journal.put(partial(self._recording.note, row, observation.copy()))

    def _done(self, episode_id: str | None) -> None:
        if episode_id:
            self.saved.append(episode_id)
        self._unsaved.popleft()
