"""Records episodes without blocking the caller, and recovers them after a crash.

A journal holds the setup and a few bytes for each frame. The frames can be simulated again from
it, so an episode survives even if its chunks never reach the disk. Frames from a user's own
environment cannot, so their unfinished chunk is written every few frames.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from filelock import Timeout
from msgspec.structs import replace
from numpy.typing import NDArray

from p3o_datasets.store.episode import SHORT_ID, describe, encode_arrays
from p3o_datasets.store.folder import (
    EPISODES,
    INCOMING,
    REPLACED_SUFFIX,
    Draft,
    read_file,
    read_info,
    settle_replacement,
    store_lock,
)
from p3o_datasets.store.labels import initial_labels
from p3o_datasets.store.schema import (
    CHECKSUM_BYTES,
    CHUNK_FRAMES,
    DRIVER_KINDS,
    ENDINGS,
    FRAME_LIMIT,
    ID_PATTERN,
    DamagedError,
    DriverKind,
    Ending,
    Setup,
    checksum,
    decode_chunk,
    encode_chunk,
    library_versions,
    observations_layout,
    require_storable,
    seal,
    unseal,
    with_checksum,
)
from p3o_datasets.store.simulation import simulate
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import FRAME_SHAPE, Actions, Pixels, Pose, as_actions
from p3o_teleop.utils.files import fsync, sync_folder

if TYPE_CHECKING:
    from p3o_datasets.store.store import Store

ROW = np.dtype(
    [
        ("actions", "<f4", 3),
        ("rewards", "<f8"),
        ("times", "<f8"),
        ("drivers", "u1"),
        ("poses", "<f4", len(Pose._fields)),
        ("observation_checksum", "<u4"),
        ("ending", "u1"),
    ]
)
"""Row t has observation t's pose and checksum, and the step that led to it. A row whose `ending`
is not 0 closes the journal with `ENDINGS[ending - 1]`."""
ROW_BYTES = ROW.itemsize + CHECKSUM_BYTES
RESERVE_BYTES = 2**18
"""Space that is reserved in advance, so that another minute of driving fits on a full disk."""
PARTIAL_CHUNK_FRAMES = 5


class Journal(NamedTuple):
    """The contents of a journal file."""

    setup: Setup
    rows: NDArray[Any]
    ending: Ending

    def publish(self, draft: Draft) -> None:
        """Complete a draft that has its observations. An episode with no step is dropped."""
        if len(self.rows) < 2:
            return
        arrays = {name: self.rows[name][1:] for name in ("actions", "rewards", "times", "drivers")}
        if not self.setup.variant.environment:  # Poses are only of use with a known track.
            arrays["poses"] = self.rows["poses"]
        info = describe(self.setup, self.ending, arrays, len(self.rows))
        draft.write(encode_arrays(info, arrays))
        draft.publish(info, initial_labels(info))


class JournalFile:
    """An unbuffered journal file, in which a write that fails can be tried again."""

    def __init__(self, path: Path, setup: Setup) -> None:
        header = seal(setup) + b"\n"
        path.write_bytes(header)
        self._file = path.open("r+b", buffering=0)
        self._end = self._reserved = len(header)

    def append(self, row: bytes) -> None:
        if self._reserved - self._end < RESERVE_BYTES - 2**14:
            self._reserve()
        self._file.seek(self._end)
        rest = with_checksum(row)
        while rest:
            rest = rest[self._file.write(rest) :]
        self._end += ROW_BYTES

    def end(self, ending: Ending) -> None:
        row = np.zeros((), ROW)
        row["ending"] = ENDINGS.index(ending) + 1
        self.append(row.tobytes())

    def sync(self) -> None:
        fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _reserve(self) -> None:
        start = self._file.seek(max(self._reserved, self._end))
        try:
            self._reserved = start + self._file.write(bytes(self._end + RESERVE_BYTES - start))
        except OSError:
            return  # The disk is full, so the space that was reserved earlier is used.


def read_journal(path: Path) -> Journal | None:
    """Read a journal up to its first damaged row. Return None if it has no header."""
    header, newline, body = path.read_bytes().partition(b"\n") if path.exists() else (b"",) * 3
    if not newline:
        return None
    whole = bytearray()
    for start in range(0, len(body) - ROW_BYTES + 1, ROW_BYTES):
        row = body[start : start + ROW.itemsize]
        if with_checksum(row) != body[start : start + ROW_BYTES]:
            break
        whole += row
    setup, rows = unseal(header, Setup), np.frombuffer(whole, ROW)
    if len(rows) and 0 < rows[-1]["ending"] <= len(ENDINGS):
        return Journal(setup, rows[:-1], ENDINGS[rows[-1]["ending"] - 1])
    return Journal(setup, rows, "interrupted")


RETRY_SECONDS = 0.2


class WriterThread:
    """Runs jobs in order on a thread, and retries one that fails, for example on a full disk."""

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
    """An episode being saved. Call `append` and `end` on the journal's thread."""

    def __init__(self, root: Path, setup: Setup, disk: WriterThread) -> None:
        self.setup, self.draft, self._disk = setup, Draft(root, setup.id), disk
        self._journal: JournalFile | None = None
        self._rows = bytearray()
        self._frames: list[Pixels] = []
        self._chunks = 0

    def append(self, row: np.ndarray, observation: Pixels) -> None:
        row["observation_checksum"] = checksum(observation.tobytes())
        self._open_journal().append(row.tobytes())
        self._rows += row.tobytes()
        self._frames.append(observation)
        every = PARTIAL_CHUNK_FRAMES if self.setup.variant.environment else CHUNK_FRAMES
        if len(self._frames) % every == 0:
            self._write_chunk()

    def end(self, ending: Ending, then: Callable[[], object]) -> None:
        self._open_journal().end(ending)
        if self._frames:
            self._write_chunk()
        journal = Journal(self.setup, np.frombuffer(self._rows, ROW), ending)
        for job in (partial(journal.publish, self.draft), self._clear, then):
            self._disk.put(job)

    def release(self) -> None:
        """Leave whatever is unpublished to recovery."""
        if self._journal:
            self._journal.close()
        self.draft.lock.release(force=True)

    def _open_journal(self) -> JournalFile:
        if self._journal is None:
            self.draft.lock.acquire()
            self._journal = JournalFile(self.draft.journal, self.setup)
            self._disk.put(partial(sync_folder, self.draft.journal.parent))
        return self._journal

    def _write_chunk(self) -> None:
        layout = observations_layout(len(self._frames))
        chunk = {layout.key(self._chunks): encode_chunk(layout, np.stack(self._frames))}
        if len(self._frames) == CHUNK_FRAMES:
            self._frames, self._chunks = [], self._chunks + 1
        self._disk.put(self._open_journal().sync)
        self._disk.put(partial(self.draft.write, chunk))

    def _clear(self) -> None:
        self._open_journal().close()
        self.draft.remove()


class Writer:
    """Call `begin`, `append` for each step, then `finish`. Only `close` waits.

    One thread writes the journal, which never waits for a sync and so is at most a frame or two
    behind. Another writes and syncs the chunks. While the disk is full, `error` says so, episodes
    wait in memory, and they are saved once there is room.
    """

    def __init__(self, store: "Store") -> None:
        self._store, self._root = store, store.writable()
        self._journal, self._disk = WriterThread(), WriterThread()
        self._unsaved: deque[_Recording] = deque()
        self._recording: _Recording | None = None
        self.frames = 0
        """The number of steps in the current episode. The caller must end it at FRAME_LIMIT."""
        self.saved: list[str] = []
        """The ids of episodes that are safely on disk, discarded ones included."""
        library_versions()  # Cached now, because reading them would make the first tick late.

    @property
    def error(self) -> str | None:
        """The reason why saving is blocked, as one line."""
        error = self._journal.error or self._disk.error
        cause = error.strerror if isinstance(error, OSError) else repr(error)
        return f"cannot write to {self._store.path}: {cause}" if error else None

    @property
    def saving(self) -> bool:
        """Whether a finished episode has yet to reach the disk."""
        return len(self._unsaved) > (self._recording is not None)

    def begin(self, setup: Setup, observation: Pixels, pose: Pose | None) -> None:
        """Start an episode from what the environment shows after its reset."""
        try:
            require_storable(setup)
        except ValueError as error:
            raise BadInputError(f"cannot record this episode: {error}") from None
        self.finish("interrupted")
        self._recording = _Recording(self._root, setup, self._disk)
        self._unsaved.append(self._recording)
        self._append_row(np.zeros(3, np.float32), 0.0, observation, pose, setup.driver)
        self.frames = 0

    def append(
        self,
        action: Actions,
        reward: float,
        observation: Pixels,
        pose: Pose | None,
        driver: DriverKind,
    ) -> None:
        """Add a step: the action, and the reward, observation and pose that it led to."""
        if self.frames >= FRAME_LIMIT:
            raise P3OError(f"an episode has at most {FRAME_LIMIT:,} frames; finish it first")
        self._append_row(as_actions(action), reward, observation, pose, driver)
        self.frames += 1

    def finish(self, ending: Ending) -> str | None:
        """End the episode and return its id, or None if it had no step and so is not kept.

        A "discarded" episode goes to the bin, from which `set_deleted` brings it back.
        """
        recording, frames = self._recording, self.frames
        self._recording, self.frames = None, 0
        if recording is None:
            return None
        episode_id = recording.setup.id if frames else None
        self._journal.put(partial(recording.end, ending, partial(self._done, episode_id)))
        return episode_id

    def set_deleted(self, episode_id: str, deleted: bool) -> None:
        """Move a finished episode into the bin or out of it, whether or not it is saved yet."""
        edit = partial(self._store.edit_labels, episode_id, partial(replace, deleted=deleted))
        self._journal.put(partial(self._disk.put, edit))

    def close(self) -> None:
        """Keep an episode in progress as interrupted, and wait until everything is on disk."""
        self.finish("interrupted")
        self._journal.close()
        self._disk.close()
        for recording in self._unsaved:
            recording.release()
        if self.error:
            raise P3OError(f"{self.error}; fix that, then open the store to recover its episodes")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append_row(
        self,
        action: Actions,
        reward: float,
        observation: Pixels,
        pose: Pose | None,
        driver: DriverKind,
    ) -> None:
        if self._recording is None:
            raise P3OError("no episode is in progress; call begin() first")
        if observation.shape != FRAME_SHAPE or observation.dtype != np.uint8:
            raise BadInputError(f"an observation is uint8 of shape {FRAME_SHAPE}")
        kind = DRIVER_KINDS.index(driver)
        row = np.array((action, reward, time.time(), kind, pose or 0, 0, 0), ROW)
        self._journal.put(partial(self._recording.append, row, observation.copy()))

    def _done(self, episode_id: str | None) -> None:
        if episode_id:
            self.saved.append(episode_id)
        self._unsaved.popleft()


def recover(root: Path) -> dict[str, str]:
    """Recover every episode whose recorder has died. Return the cause of each failure, by id."""
    waiting = {}
    for replaced in (root / INCOMING).glob(f"*{REPLACED_SUFFIX}"):
        with suppress(OSError), store_lock(root):
            settle_replacement(root, replaced)
    # A lock on its own may be one that a recorder has made and is about to take.
    stems = {each.stem for each in (root / INCOMING).glob("*") if each.suffix in ("", ".journal")}
    for name in sorted(stem for stem in stems if re.match(ID_PATTERN, stem)):
        draft = Draft(root, name)
        try:
            with suppress(Timeout), draft.lock.acquire(blocking=False):
                if not _is_complete(root, name) and (journal := read_journal(draft.journal)):
                    _complete_observations(draft, journal).publish(draft)
                draft.withdraw_labels()
                draft.remove()
        except (OSError, DamagedError) as error:
            cause = error.strerror if isinstance(error, OSError) else f"its journal {error}"
            waiting[name] = f"episode {name[:SHORT_ID]} cannot be recovered yet: {cause}"
    return waiting


def _is_complete(root: Path, episode_id: str) -> bool:
    exists = (root / EPISODES / episode_id).exists()
    return exists and read_info(root, episode_id).ending != "interrupted"


def _complete_observations(draft: Draft, journal: Journal) -> Journal:
    """Draw the chunks that never reached the disk, and return the part that is now complete.

    A frame counts only if its checksum is that of the one which the driver saw.
    """
    layout = observations_layout(len(journal.rows))
    steps = enumerate(simulate(journal.setup, journal.rows["actions"][1:]))
    for chunk in layout.chunks:
        start = chunk * CHUNK_FRAMES
        seen = journal.rows["observation_checksum"][start : start + CHUNK_FRAMES].tolist()
        frames: list[Pixels] = []
        with suppress(DamagedError):
            frames = _matching(decode_chunk(layout, read_file(draft.path, layout.key(chunk))), seen)
        if len(frames) == len(seen):
            continue
        first = start + len(frames)
        drawn = (env.observe() for frame, (env, _) in steps if frame >= first)
        frames += _matching(drawn, seen[len(frames) :])
        if frames:
            draft.write({layout.key(chunk): encode_chunk(layout, np.stack(frames))})
        if len(frames) < len(seen):
            return Journal(journal.setup, journal.rows[: start + len(frames)], "interrupted")
    return journal


def _matching(frames: Iterable[Pixels], checksums: list[int]) -> list[Pixels]:
    """Return the frames up to the first that does not have its checksum."""
    pairs = zip(checksums, frames, strict=False)
    whole = takewhile(lambda pair: checksum(pair[1].tobytes()) == pair[0], pairs)
    return [frame.copy() for _, frame in whole]
