"""The layout of a store's files, and the order of writes that keeps them valid after a crash."""

import lzma
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Literal, Self, TypeVar

import msgspec
from filelock import BaseFileLock, FileLock
from msgspec import Struct

from p3o_datasets.store.episode import SHORT_ID
from p3o_datasets.store.labels import Labels, merge_labels, with_history
from p3o_datasets.store.schema import (
    FILE_BYTES_LIMIT,
    FORMAT_VERSION,
    METADATA,
    DamagedError,
    EpisodeId,
    Info,
    Name,
    array_metadata,
    group_attributes,
    group_metadata,
    parse,
    seal,
    unseal,
)
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import rename, sync_folder, write_atomically

Parsed = TypeVar("Parsed")
Root = Path | zipfile.Path

EPISODES, LABELS, INCOMING = "episodes", "labels", "incoming"
REMOVED = f"{LABELS}/removed"
"""Holds the labels of removed episodes, which apply again if a merge brings the episode back."""
REPLACED_SUFFIX = ".replaced"
_SYNC_THREADS = 32
HAND_INS = "hand-ins.json"
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError
"""The exceptions that zipfile raises for a damaged, encrypted or unsupported archive."""
MARKERS = METADATA, f"{EPISODES}/{METADATA}"
"""Both files identify the store, so it still opens if one of them is lost."""


class _Marker(Struct):
    format: Literal["p3o-store"]
    version: int


KNOWN_MARKERS = [
    group_metadata(msgspec.json.encode(_Marker("p3o-store", version)))
    for version in range(1, FORMAT_VERSION + 1)
]
MARKER = KNOWN_MARKERS[-1]


def read_file(root: Root, key: str) -> bytes:
    try:
        with (root / key).open("rb") as file:
            data: bytes = file.read(FILE_BYTES_LIMIT + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedError("is missing") from None
    except (OSError, *ZIP_ERRORS) as error:
        raise DamagedError(f"cannot be read: {error}") from None
    if len(data) > FILE_BYTES_LIMIT:
        raise DamagedError(f"is larger than {FILE_BYTES_LIMIT:,} bytes")
    return data


def read_episode_file(root: Root, episode_id: str, key: str) -> bytes:
    return read_file(root, f"{EPISODES}/{episode_id}/{key}")


def is_store(root: Root) -> bool:
    """Return whether this is a store, and refuse one in a newer format."""
    if root.name == EPISODES and not (root / EPISODES).exists():
        return False  # This is a store's inner folder, which holds the second marker.
    versions = []
    for key in MARKERS:
        with suppress(DamagedError):
            attributes = group_attributes(read_file(root, key))
            versions.append(parse(attributes, _Marker).version)
    if max(versions, default=0) > FORMAT_VERSION:
        raise BadInputError(
            f"{root}: store format version {max(versions)} is newer than version "
            f"{FORMAT_VERSION}, which this p3o reads; upgrade p3o-teleop"
        )
    return bool(versions)


def is_hidden(name: str) -> bool:
    """Return whether a file or folder is one that a file manager adds and hides."""
    return name.startswith(".") or name == "__MACOSX"


def is_mirror(path: PurePath) -> bool:
    """Return whether this is where a trainer keeps its copy of a store, which may be stale."""
    return path.match("jobs/*/store")


def labels_key(episode_id: str) -> str:
    return f"{LABELS}/{episode_id}.json"


def _read_document(root: Root, key: str, episode_id: str, how: Callable[[bytes], Parsed]) -> Parsed:
    try:
        return how(read_file(root, key))
    except DamagedError as error:
        raise DamagedError(f"episode {episode_id[:SHORT_ID]} is damaged: {key} {error}") from None


def read_labels(root: Root, episode_id: str) -> Labels:
    decode = partial(unseal, kind=Labels)
    return _read_document(root, labels_key(episode_id), episode_id, decode)


def read_info(root: Root, episode_id: str) -> Info:
    def decode(data: bytes) -> Info:
        info = unseal(group_attributes(data), Info)
        if info.id != episode_id:
            raise DamagedError("describes another episode")
        return info

    return _read_document(root, f"{EPISODES}/{episode_id}/{METADATA}", episode_id, decode)


class _HandIns(Struct, forbid_unknown_fields=True):
    episodes: dict[EpisodeId, list[Name]]


def read_hand_ins(root: Root) -> dict[str, list[str]]:
    """Return the names of the hand-ins that each merged episode came from, by id."""
    exists = (root / HAND_INS).exists()
    return unseal(read_file(root, HAND_INS), _HandIns).episodes if exists else {}


def write_hand_ins(root: Path, hand_ins: dict[str, list[str]]) -> None:
    write_atomically(root / HAND_INS, seal(_HandIns(hand_ins)))


def array_metadata_files(info: Info) -> dict[str, bytes]:
    """Return the arrays' metadata files. They follow from `info`, so they need no checksum."""
    layouts = info.layouts().items()
    return {f"{name}/{METADATA}": array_metadata(layout) for name, layout in layouts}


def metadata_files(info: Info) -> dict[str, bytes]:
    """Return the files of an episode's folder that are not chunks."""
    return array_metadata_files(info) | {METADATA: group_metadata(seal(info))}


def lay_out(root: Path) -> None:
    """Create any folder or marker that the store lacks, and bring the markers up to date."""
    for key in MARKERS:
        path = root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_file() or path.read_bytes() != MARKER:
            write_atomically(path, MARKER)
    (root / LABELS).mkdir(exist_ok=True)


def store_lock(root: Path) -> BaseFileLock:
    """Return the lock for changing labels or publishing an episode. Readers need no lock."""
    return FileLock(root / ".lock", poll_interval=0.005)


def write_labels(root: Path, episode_id: str, labels: Labels) -> None:
    lay_out(root)  # This raises the format version, so that an older p3o refuses the store.
    write_atomically(root / labels_key(episode_id), seal(labels))


def set_labels_aside(root: Path, episode_id: str) -> None:
    """Keep the labels of an episode that is gone. The caller holds the store's lock."""
    (root / REMOVED).mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        rename(root / labels_key(episode_id), root / REMOVED / f"{episode_id}.json")


def supersedes(new: Info, old: Info) -> bool:
    """Return whether `new` is a fuller copy of a recording than `old`."""
    return (new.frames, new.ending != "interrupted") > (old.frames, old.ending != "interrupted")


def settle_replacement(root: Path, replaced: Path) -> None:
    """Delete an episode's old folder if the new one is in place, and otherwise put it back."""
    target = root / EPISODES / replaced.stem
    if replaced.exists() and not target.exists():
        rename(replaced, target)
    shutil.rmtree(replaced, ignore_errors=True)


def _sync_file(path: Path) -> None:
    # On macOS this stops short of flushing the drive's cache, which is slow. The next sync of the
    # journal or the labels flushes it for every file, before the episode is published.
    with path.open("r+b") as file:
        os.fsync(file.fileno())


class Draft:
    """An episode's folder while it is being written. Readers never look in it.

    The lock shows whether its writer is alive, because the system frees a dead process's locks.
    Every method can be called again after it fails.
    """

    def __init__(self, root: Path, name: str) -> None:
        self.root = root
        self.path = root / INCOMING / name
        self.journal = self.path.with_suffix(".journal")
        self.lock = FileLock(self.path.with_suffix(".lock"), thread_local=False)

    @classmethod
    @contextmanager
    def temporary(cls, root: Path) -> Iterator[Self]:
        """Yield a locked draft with a new name, and remove whatever is left of it afterwards."""
        draft = cls(root, uuid.uuid4().hex)
        try:
            draft.lock.acquire()
            yield draft
        finally:
            draft.remove()

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write and sync files. Syncs that run at the same time share one flush of the disk."""
        for key, data in files.items():
            (self.path / key).parent.mkdir(parents=True, exist_ok=True)
            (self.path / key).write_bytes(data)
        with ThreadPoolExecutor(_SYNC_THREADS) as pool:
            list(pool.map(_sync_file, (self.path / key for key in files)))

    def publish(self, info: Info, labels: Labels, *, repairing: bool = False) -> bool:
        """Move the folder among the episodes, and return whether it was needed.

        It replaces an episode with the same id if it is a fuller copy, or if `repairing` is set.
        Any labels that the store has for this id are merged with `labels`.
        """
        target = self.root / EPISODES / info.id
        self.write(metadata_files(info))
        with ThreadPoolExecutor(_SYNC_THREADS) as pool:
            list(pool.map(sync_folder, (self.path / name for name in ("", *info.layouts()))))
        with store_lock(self.root):
            old = info
            with suppress(DamagedError):
                old = read_info(self.root, info.id)
                if not (supersedes(info, old) or (repairing and info.frames == old.frames)):
                    return False
            removed_key = f"{REMOVED}/{info.id}.json"
            for key in (labels_key(info.id), removed_key):
                with suppress(DamagedError):
                    kept = with_history(unseal(read_file(self.root, key), Labels), old)
                    labels = merge_labels(kept, with_history(labels, info), info.frames)
            # Labels go first, so that an episode without them is known to have lost them.
            write_labels(self.root, info.id, labels)
            replaced = self.path.with_name(info.id + REPLACED_SUFFIX)
            if target.exists():
                shutil.rmtree(replaced, ignore_errors=True)
                rename(target, replaced)
            try:
                rename(self.path, target)
                sync_folder(target.parent)
            finally:
                settle_replacement(self.root, replaced)
            (self.root / removed_key).unlink(missing_ok=True)
        return True

    def withdraw_labels(self) -> None:
        """Set aside labels that `publish` wrote just before its process died."""
        with suppress(DamagedError), store_lock(self.root):
            info = unseal(group_attributes(read_file(self.path, METADATA)), Info)
            if not (self.root / EPISODES / info.id).exists():
                set_labels_aside(self.root, info.id)

    def remove(self) -> None:
        self.journal.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        self.lock.release(force=True)
        # Windows refuses while another process is trying the lock. That one then removes it.
        with suppress(PermissionError):
            Path(self.lock.lock_file).unlink(missing_ok=True)
