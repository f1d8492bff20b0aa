"""A store: a folder, or a zip of one, that holds episodes and their labels."""

import re
import uuid
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Literal, overload

import numpy as np
from msgspec.structs import replace

from p3o_datasets.store import folder
from p3o_datasets.store.episode import SHORT_ID, Episode
from p3o_datasets.store.folder import EPISODES, INCOMING, Draft, Root
from p3o_datasets.store.labels import Field, Labels, merge_labels, record_edit, with_history
from p3o_datasets.store.recording import recover
from p3o_datasets.store.schema import (
    FILE_BYTES_LIMIT,
    ID_PATTERN,
    METADATA,
    DamagedError,
    DriverKind,
    Info,
    require_storable,
    seal,
)
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import PathLike, rename, user_path, write_atomically

MergeOutcome = Literal["added", "extended", "repaired", "present"]
_FILES_A_WRITE = 64


class Store(Sequence[Episode]):
    """The episodes that are neither deleted nor known to be damaged, oldest first.

    The sequence is as of opening or `refresh()`, plus the changes made through this object.
    `store[id]` always reads the disk, and also finds deleted episodes.
    """

    def __init__(self, path: Path, root: Root) -> None:
        self.path, self.root = path, root
        self.refresh()

    def refresh(self) -> None:
        """Look at the disk again, first recovering episodes whose recorder has died."""
        self.damaged = recover(self.root) if isinstance(self.root, Path) else _unfinished(self.root)
        """The problem with each episode whose metadata or labels cannot be read, by id."""
        entries = {}
        for episode_id in self.ids():
            try:
                entries[episode_id] = self._read(episode_id)
            except DamagedError as error:
                self.damaged[episode_id] = str(error)
        self._entries = entries
        self._listed: list[str] | None = None

    def __len__(self) -> int:
        return len(self._listing())

    def __iter__(self) -> Iterator[Episode]:
        return (self._episode(*self._entries[episode_id]) for episode_id in self._listing())

    @overload
    def __getitem__(self, which: int | str) -> Episode: ...
    @overload
    def __getitem__(self, which: slice) -> list[Episode]: ...
    def __getitem__(self, which: int | str | slice) -> Episode | list[Episode]:
        if isinstance(which, str):
            if not self.has(which):
                raise KeyError(which)
            return self._episode(*self._read(which))
        if isinstance(which, slice):
            return [self[index] for index in range(len(self))[which]]
        return self._episode(*self._entries[self._listing()[which]])

    def __contains__(self, which: object) -> bool:
        return self.has(which.id if isinstance(which, Episode) else str(which))

    def has(self, episode_id: str) -> bool:
        return (
            bool(re.match(ID_PATTERN, episode_id)) and (self.root / EPISODES / episode_id).is_dir()
        )

    @cached_property
    def id(self) -> str:
        """A random id, made on first use, that distinguishes a store from a new one at its path."""
        path = self.writable() / "id"
        with folder.store_lock(path.parent):
            if not path.is_file() or not re.match(ID_PATTERN.encode(), path.read_bytes()):
                write_atomically(path, uuid.uuid4().hex.encode())
            return path.read_text()

    def ids(self) -> list[str]:
        """Return every id on disk, including those of deleted and damaged episodes."""
        episodes = self.root / EPISODES
        names = [entry.name for entry in episodes.iterdir()] if episodes.is_dir() else []
        return sorted(name for name in names if re.match(ID_PATTERN, name))

    def lost(self) -> dict[str, str]:
        """Describe each episode that has labels but no folder, by id."""
        labels = self.root / folder.LABELS
        names = [entry.stem for entry in labels.iterdir()] if labels.is_dir() else []
        return {
            name: f"episode {name[:SHORT_ID]} is damaged: its folder is missing"
            for name in names
            if re.match(ID_PATTERN, name) and not self.has(name)
        }

    def hand_ins(self) -> dict[str, list[str]]:
        """Return the names of the hand-ins that each merged episode came from, by id."""
        with suppress(DamagedError):  # `verify` reports this, and merging again rebuilds the file.
            return folder.read_hand_ins(self.root)
        return {}

    def record_hand_ins(self, origins: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
        """Add to the names that `hand_ins` returns, and return all of them."""
        with folder.store_lock(root := self.writable()):
            known = self.hand_ins()
            known |= {key: sorted({*known.get(key, ()), *new}) for key, new in origins.items()}
            folder.write_hand_ins(root, known)
        return known

    def everything(self) -> list[Episode]:
        """Return the episodes, including those in the bin."""
        entries = sorted(self._entries.values(), key=lambda entry: (entry[0].started, entry[0].id))
        return [self._episode(*entry) for entry in entries]

    def stamp(self) -> list[int]:
        """Return a value that changes when an episode or a label is saved. It is cheap to poll."""
        places = (self.root / name for name in (EPISODES, folder.LABELS))
        return [p.stat().st_mtime_ns for p in places if isinstance(p, Path) and p.exists()]

    def add(self, episode: Episode) -> bool:
        """Merge an episode into the store, and return False if its id was there already."""
        return self.merge_episode(episode) == "added"

    def merge_episode(self, episode: Episode) -> MergeOutcome:
        """Check an episode, copy in whatever the store lacks of it, and merge its labels.

        It replaces a shorter or damaged copy, but never a copy that has more frames.
        """
        root = self.writable()
        _require_valid(episode.labels, episode.info)
        outcome = self._compare(episode) if self.has(episode.id) else "added"
        if outcome != "present":
            episode.check()
            with Draft.temporary(root) as draft:
                keys = episode.info.chunk_keys()
                while batch := list(islice(keys, _FILES_A_WRITE)):
                    draft.write({key: episode.read(key) for key in batch})
                if not draft.publish(episode.info, episode.labels, repairing=outcome == "repaired"):
                    outcome = "present"
        with folder.store_lock(root):
            try:
                folder.read_labels(root, episode.id)
            except DamagedError:
                folder.write_labels(root, episode.id, with_history(episode.labels, episode.info))
                outcome = "repaired"
        self.damaged.pop(episode.id, None)
        theirs = with_history(episode.labels, episode.info)

        def merge(old: Labels, info: Info) -> Labels:
            ours = with_history(old, info)
            merged = merge_labels(ours, theirs, info.frames)
            return old if merged.history == ours.history else merged

        self._change_labels(episode.id, merge)
        return outcome

    def edit_labels(
        self, episode_id: str, edit: Callable[[Labels], Labels], resolve: Collection[Field] = ()
    ) -> Labels:
        """Apply `edit` to the labels on disk, under the store's lock, and return the result.

        The fields in `resolve` are set even if they look unchanged, which ends a conflict in them.
        """

        def record(old: Labels, info: Info) -> Labels:
            _require_valid(new := edit(old), info)
            return record_edit(old, new, info, resolve)

        return self._change_labels(episode_id, record)

    def set_driver(
        self, episode_id: str, *, kind: DriverKind | None = None, name: str | None = None
    ) -> Labels:
        """Change who drove an episode. An argument that is None is left as it is."""
        given: dict[Field, str | None] = {"driver": kind, "driver_name": name}
        changes = {field: value for field, value in given.items() if value is not None}
        return self.edit_labels(episode_id, partial(replace, **changes), changes)

    def replace_labels(self, episode_id: str, labels: Labels) -> None:
        """Overwrite an episode's labels without merging. This is for a store that mirrors one."""
        self._change_labels(episode_id, lambda *_: labels)

    def remove(self, episode_id: str, *, keep_labels: bool = False) -> None:
        """Delete an episode's files for good. An id that is not in the store is ignored.

        With `keep_labels`, the labels apply again if a merge brings the episode back.
        """
        root = self.writable()
        if not self.has(episode_id):
            return
        with Draft.temporary(root) as draft, folder.store_lock(root):
            rename(root / EPISODES / episode_id, draft.path)
            if keep_labels:
                folder.set_labels_aside(root, episode_id)
            (root / folder.labels_key(episode_id)).unlink(missing_ok=True)
        self._entries.pop(episode_id, None)
        self.damaged.pop(episode_id, None)
        self._listed = None

    def writable(self) -> Path:
        if not isinstance(self.root, Path):
            raise BadInputError(
                f"{self.path} is a zip, which is read-only; "
                f"unpack it with `p3o data merge FOLDER {self.path}`"
            )
        return self.root

    def _compare(self, theirs: Episode) -> MergeOutcome:
        """Decide what another copy of an episode that is in the store can do for it."""
        try:
            ours = self._episode(folder.read_info(self.root, theirs.id), Labels())
        except DamagedError:
            # The length is unknown, so an interrupted copy must show that it has every action.
            if theirs.ending == "interrupted" and not self._has_actions_of(theirs):
                raise _cannot_repair(theirs) from None
            return "repaired"
        shared = min(ours.frames, theirs.frames)
        with suppress(DamagedError):
            if not np.array_equal(ours.actions[:shared], theirs.actions[:shared]):
                raise BadInputError(
                    f"episode {theirs.short_id} has the id of a different episode in {self.path}; "
                    "merge it into another store"
                )
        if folder.supersedes(theirs.info, ours.info):
            return "extended"
        try:
            ours.check()
        except DamagedError:
            if theirs.frames < ours.frames:
                raise _cannot_repair(theirs) from None
            return "repaired"
        return "present"

    def _has_actions_of(self, other: Episode) -> bool:
        with suppress(DamagedError):
            return np.array_equal(self._episode(other.info, Labels()).actions, other.actions)
        return False

    def _change_labels(self, episode_id: str, change: Callable[[Labels, Info], Labels]) -> Labels:
        root = self.writable()
        if not self.has(episode_id):
            raise BadInputError(f"{self.path} has no episode {episode_id[:32]!r}")
        with folder.store_lock(root):
            info, old = self._read(episode_id)
            new = change(old, info)
            if new is not old:
                _require_valid(new, info)
                folder.write_labels(root, episode_id, new)
            self._entries[episode_id] = info, new
            self._listed = None
        return new

    def _read(self, episode_id: str) -> tuple[Info, Labels]:
        return folder.read_info(self.root, episode_id), folder.read_labels(self.root, episode_id)

    def _episode(self, info: Info, labels: Labels) -> Episode:
        return Episode(info, labels, partial(folder.read_episode_file, self.root, info.id))

    def _listing(self) -> list[str]:
        if self._listed is None:
            self._listed = [each.id for each in self.everything() if not each.labels.deleted]
        return self._listed


def _cannot_repair(copy: Episode) -> DamagedError:
    return DamagedError(
        f"episode {copy.short_id} is damaged, and this copy of it stops at frame {copy.frames:,}; "
        "merge a copy that was made after the recording ended"
    )


def _require_valid(labels: Labels, info: Info) -> None:
    try:
        labels.require_within(info.frames)
        require_storable(labels)
        if len(seal(labels)) > FILE_BYTES_LIMIT:
            raise ValueError(f"they take more than {FILE_BYTES_LIMIT:,} bytes")
    except ValueError as error:
        raise BadInputError(f"cannot label episode {info.id[:SHORT_ID]}: {error}") from None


def _zip_root(path: Path) -> zipfile.Path:
    """Find the store in a zip, in whatever folder it is."""
    try:
        top = zipfile.Path(path)
    except folder.ZIP_ERRORS:
        raise BadInputError(f"{path} is not a store or a whole zip of one; check it") from None
    markers = (PurePosixPath(name) for name in top.root.namelist() if name.endswith(METADATA))
    places = {
        each.parent.parent if each.parent.name == EPISODES else each.parent
        for each in markers
        if EPISODES not in each.parts[:-2] and not any(map(folder.is_hidden, each.parts))
    }
    roots = (top.joinpath(*each.parts) for each in places if not folder.is_mirror(each))
    stores = list(filter(folder.is_store, roots))
    if len(stores) > 1:
        raise BadInputError(
            f"{path} holds {len(stores)} stores; combine them with `p3o data merge FOLDER {path}`"
        )
    return stores[0] if stores else top


def _unfinished(root: zipfile.Path) -> dict[str, str]:
    """Describe the episodes that were being recorded when a store was zipped, by id."""
    files = (root / INCOMING).iterdir() if (root / INCOMING).is_dir() else ()
    return {
        file.stem: f"episode {file.stem[:SHORT_ID]} is unfinished; `p3o data merge` recovers it"
        for file in files
        if file.suffix == ".journal"
        and re.match(ID_PATTERN, file.stem)
        and not (root / EPISODES / file.stem).exists()
    }


def _refuse_inner_folder(path: Path) -> None:
    for parent in path.resolve().parents:
        inside = path.resolve().relative_to(parent).parts[0] in (EPISODES, folder.LABELS, INCOMING)
        if inside and folder.is_store(parent):
            raise BadInputError(f"{path} is a part of the store {parent}; give that folder")


def open_store(path: PathLike) -> Store:
    """Open a store's folder, or a zip of it."""
    path = user_path(path)
    if not path.exists():
        raise BadInputError(f"{path}: no such store; record one with `p3o drive --store {path}`")
    root = path.resolve() if path.is_dir() else _zip_root(path)
    if not folder.is_store(root):
        _refuse_inner_folder(path)
        raise BadInputError(
            f"{path} is not a store; give one made by `p3o drive` or `p3o data import`"
        )
    return Store(path, root)


def require_room_for_store(path: PathLike) -> None:
    """Raise the error that `create_store` would raise for this path, without writing anything."""
    path = user_path(path)
    if path.is_file() or path.suffix.lower() == ".zip":
        raise BadInputError(f"{path}: a store that is written to is a folder; give a folder")
    _refuse_inner_folder(path)
    # Hidden files are a file manager's, or the marker that another recorder is writing.
    if any(path.glob("[!.]*")) and not folder.is_store(path):
        raise BadInputError(f"{path} holds other files and is not a store; give a new folder")


def create_store(path: PathLike) -> Store:
    """Open a store to write to, making it if the folder is missing or empty."""
    require_room_for_store(path)
    folder.lay_out(user_path(path))
    return open_store(path)
