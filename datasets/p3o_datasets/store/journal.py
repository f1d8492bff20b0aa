"""The record of a lap in progress: its setup on one line, then a few bytes for each frame.

Frames can be simulated again from these, so a lap survives whatever happens to its chunks.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_datasets.store import codec
from p3o_datasets.store.episode import describe, encode_arrays
from p3o_datasets.store.folder import Draft
from p3o_datasets.store.labels import initial_labels
from p3o_datasets.store.schema import ENDINGS, Ending, Setup
from p3o_teleop.spec import Pose
from p3o_teleop.utils.files import fsync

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
ROW_BYTES = ROW.itemsize + codec.CHECKSUM_BYTES
RESERVE_BYTES = 2**18
"""Space claimed ahead, so that a minute's more driving fits after the disk fills."""


class Journal(NamedTuple):
    """What a journal's file holds."""

    setup: Setup
    rows: NDArray[Any]
    ending: Ending

    def publish(self, draft: Draft) -> None:
        """Complete a draft that has its observations. A lap with no step is not an episode."""
        if len(self.rows) < 2:
            return
        arrays = {name: self.rows[name][1:] for name in ("actions", "rewards", "times", "drivers")}
        arrays["poses"] = self.rows["poses"]
        info = describe(self.setup, self.ending, arrays, len(self.rows))
        draft.write(encode_arrays(info, arrays))
        draft.publish(info, initial_labels(info))


class JournalFile:
    """Each write goes straight to the system, and can be tried again if it fails."""

    def __init__(self, path: Path, setup: Setup) -> None:
        header = codec.seal(setup) + b"\n"
        path.write_bytes(header)
        self._file = path.open("r+b", buffering=0)
        self._end = self._reserved = len(header)

    def append(self, row: bytes) -> None:
        if self._reserved - self._end < RESERVE_BYTES - 2**14:
            self._reserve()
        self._file.seek(self._end)
        rest = codec.with_checksum(row)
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
            return  # What was claimed earlier is there for this very case.


def read_journal(path: Path) -> Journal | None:
    """The lap as far as its rows are whole, or None if the writer died before the first."""
    header, newline, body = path.read_bytes().partition(b"\n") if path.exists() else (b"",) * 3
    if not newline:
        return None
    whole = bytearray()
    for start in range(0, len(body) - ROW_BYTES + 1, ROW_BYTES):
        row = body[start : start + ROW.itemsize]
        if codec.with_checksum(row) != body[start : start + ROW_BYTES]:
            break
        whole += row
    setup, rows = codec.unseal(header, Setup), np.frombuffer(whole, ROW)
    if len(rows) and 0 < rows[-1]["ending"] <= len(ENDINGS):
        return Journal(setup, rows[:-1], ENDINGS[rows[-1]["ending"] - 1])
    return Journal(setup, rows, "interrupted")
