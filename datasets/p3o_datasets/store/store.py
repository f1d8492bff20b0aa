"""A store: a folder, or a zip of one, that holds episodes and their labels."""

import re
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import overload

from msgspec.structs import replace

from p3o_datasets.store import codec, folder
from p3o_datasets.store.episode import SHORT_ID, Episode
from p3o_datasets.store.folder import EPISODES, Draft, Root
from p3o_datasets.store.labels import Labels
from p3o_datasets.store.recovery import recover
from p3o_datasets.store.schema import ID_PATTERN, DamagedError, Info
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import PathLike, user_path, write_atomically


class Store(Sequence[Episode]):
    """The episodes that are neither deleted nor known to be damaged, oldest first.

    The sequence is as of opening or `refresh()`, plus the changes made through this object.
    `store[id]` and `revisions()` always look at the disk, and include deleted episodes.
    """

    def __init__(self, path: Path, root: Root) -> None:
        self.path, self.root = path, root
        self.refresh()

    def refresh(self) -> None:
        """Look at the disk again, first recovering laps whose recorder has died."""
        self.damaged = recover(self.root) if isinstance(self.root, Path) else {}
        """Id to what is wrong, for episodes whose metadata or labels cannot be read."""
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
        """Random, and made when first asked for. It tells a store from a new one in its place."""
        path = self.writable() / "id"
        with folder.store_lock(path.parent):
            if not path.is_file() or not re.match(ID_PATTERN.encode(), path.read_bytes()):
                write_atomically(path, uuid.uuid4().hex.encode())
            return path.read_text()

    def ids(self) -> list[str]:
        """Every id on disk, deleted and damaged episodes included."""
        episodes = self.root / EPISODES
        names = [entry.name for entry in episodes.iterdir()] if episodes.is_dir() else []
        return sorted(name for name in names if re.match(ID_PATTERN, name))

    def everything(self) -> list[Episode]:
        """The episodes, with those in the bin."""
        entries = sorted(self._entries.values(), key=lambda entry: (entry[0].started, entry[0].id))
        return [self._episode(*entry) for entry in entries]

    def stamp(self) -> list[int]:
        """Changes when an episode arrives or a label is saved. Cheap enough for every frame."""
        places = (self.root / name for name in (EPISODES, folder.LABELS))
        return [p.stat().st_mtime_ns for p in places if isinstance(p, Path) and p.exists()]

    def revisions(self) -> dict[str, int]:
        """Id to the revision of its labels."""
        revisions = {}
        for episode_id in self.ids():
            with suppress(DamagedError):
                revisions[episode_id] = folder.read_labels(self.root, episode_id).revision
        return revisions

    def add(self, episode: Episode) -> bool:
        """Check the episode and copy it in, durably. False if it was there already.

        Even then, newer labels are taken, and a damaged copy is mended from this one.
        """
        root = self.writable()
        added = False
        if not self.has(episode.id):
            episode.check()
            draft = Draft(root, uuid.uuid4().hex)
            try:
                draft.lock.acquire()
                for key in episode.info.chunk_keys():
                    draft.write({key: episode.read(key)})
                added = draft.publish(episode.info, episode.labels)
            finally:
                draft.remove()
        else:
            self._mend(episode)
        self.apply_labels(episode.id, episode.labels)
        return added

    def edit_labels(self, episode_id: str, edit: Callable[[Labels], Labels]) -> Labels:
        """Save what `edit` makes of the labels on disk as their next revision, under the lock."""

        def revise(old: Labels) -> Labels:
            new = replace(edit(old), revision=old.revision)
            return old if new == old else new.after(old)

        return self._change_labels(episode_id, revise)[1]

    def apply_labels(self, episode_id: str, labels: Labels) -> bool:
        """Take labels from another copy of the episode, if they are newer. Returns whether so."""
        old, new = self._change_labels(
            episode_id, lambda old: labels if labels.revision > old.revision else old
        )
        return new != old

    def writable(self) -> Path:
        if not isinstance(self.root, Path):
            raise BadInputError(
                f"{self.path} is a zip, which is read-only; "
                f"unpack it with `p3o data merge FOLDER {self.path}`"
            )
        return self.root

    def _mend(self, good: Episode) -> None:
        root = self.writable()
        try:
            self._episode(folder.read_info(root, good.id), good.labels).check()
        except DamagedError:
            good.check()
            place = root / EPISODES / good.id
            for name in good.info.layouts():
                (place / name).mkdir(exist_ok=True)
            for key in good.info.chunk_keys():
                write_atomically(place / key, good.read(key))
            for key, data in folder.metadata_files(good.info).items():
                write_atomically(place / key, data)
        with folder.store_lock(root):
            try:
                folder.read_labels(root, good.id)
            except DamagedError:
                folder.write_labels(root, good.id, good.labels)
        self.damaged.pop(good.id, None)

    def _change_labels(
        self, episode_id: str, change: Callable[[Labels], Labels]
    ) -> tuple[Labels, Labels]:
        root = self.writable()
        if not self.has(episode_id):
            raise BadInputError(f"{self.path} has no episode {episode_id[:32]!r}")
        with folder.store_lock(root):
            info, old = self._read(episode_id)
            new = change(old)
            if new != old:
                _require_valid(new, info)
                folder.write_labels(root, episode_id, new)
            self._entries[episode_id] = info, new
            self._listed = None
        return old, new

    def _read(self, episode_id: str) -> tuple[Info, Labels]:
        return folder.read_info(self.root, episode_id), folder.read_labels(self.root, episode_id)

    def _episode(self, info: Info, labels: Labels) -> Episode:
        return Episode(info, labels, partial(folder.read_episode_file, self.root, info.id))

    def _listing(self) -> list[str]:
        if self._listed is None:
            self._listed = [each.id for each in self.everything() if not each.labels.deleted]
        return self._listed


def _require_valid(labels: Labels, info: Info) -> None:
    try:
        labels.require_within(info.frames)
        codec.require_storable(labels)
        if len(codec.seal(labels)) > folder.FILE_BYTES_LIMIT:
            raise ValueError(f"they take more than {folder.FILE_BYTES_LIMIT:,} bytes")
    except ValueError as error:
        raise BadInputError(f"cannot label episode {info.id[:SHORT_ID]}: {error}") from None


def _zip_root(path: Path) -> zipfile.Path:
    """The store in a zip, which a file manager will have put inside a folder."""
    try:
        top = zipfile.Path(path)
        inside = (entry for entry in top.iterdir() if entry.is_dir())
        return top if folder.is_store(top) else next(filter(folder.is_store, inside), top)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise BadInputError(f"{path} is not a store or a whole zip of one; check it") from None


def open_store(path: PathLike) -> Store:
    """Open a store's folder, or a zip of it."""
    path = user_path(path)
    if not path.exists():
        raise BadInputError(f"{path}: no such store; record one with `p3o drive --store {path}`")
    root = path.resolve() if path.is_dir() else _zip_root(path)
    if not folder.is_store(root):
        raise BadInputError(
            f"{path} is not a store; give one made by `p3o drive` or `p3o data import`"
        )
    return Store(path, root)


def require_room_for_store(path: PathLike) -> None:
    """Refuse a path at which `create_store` would, without touching it."""
    path = user_path(path)
    if path.is_file() or path.suffix.lower() == ".zip":
        raise BadInputError(f"{path}: a store that is written to is a folder; give a folder")
    # Hidden files are a file manager's, or the marker that another recorder is writing.
    if any(path.glob("[!.]*")) and not folder.is_store(path):
        raise BadInputError(f"{path} holds other files and is not a store; give a new folder")


def create_store(path: PathLike) -> Store:
    """Open a store to write to, making it if the folder is missing or empty."""
    require_room_for_store(path)
    folder.lay_out(user_path(path))
    return open_store(path)
