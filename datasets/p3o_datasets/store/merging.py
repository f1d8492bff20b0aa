"""Merges hand-ins into a store. A hand-in is a folder or a zip that holds one or more stores."""

import re
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from p3o_datasets.store import folder
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import record_edit
from p3o_datasets.store.schema import FILE_BYTES_LIMIT, NAME_LIMIT
from p3o_datasets.store.store import Store, create_store, open_store, require_room_for_store
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.utils.console import one_line, progress_bar
from p3o_teleop.utils.files import DATA_HOME, RUNS

ZIP_DEPTH_LIMIT = 3
"""How deep zips may be nested. A download of a whole class's zips has a depth of 2."""
ZIP_MEMBER_LIMIT = 1_000_000
_STORE_FILE = re.compile(r"(^|/)(zarr\.json|c(\.\d+)+|[0-9a-f]{32}\.(json|journal))$")
_ARCHIVES = ".zip", ".rar", ".7z", ".tar", ".gz", ".tgz"
_GENERIC_NAMES = "laps", "store", DATA_HOME.name
"""These names say nothing about who handed a folder in, so its parent's name is used."""


class MergeFailure(Struct, frozen=True):
    source: str
    cause: str


class MergeReport(Struct):
    """The result of a merge. The first four fields list episode ids."""

    added: list[str] = []
    extended: list[str] = []
    """Interrupted copies that were replaced by longer ones."""
    repaired: list[str] = []
    present: list[str] = []
    conflicts: dict[str, list[str]] = {}
    """The disagreements between copies of an episode's labels, by id."""
    shared: dict[str, list[str]] = {}
    """The names of the hand-ins, for each episode that came from more than one."""
    failed: list[MergeFailure] = []
    notes: list[str] = []


class _Place(NamedTuple):
    """A file or folder, which may have been unpacked from a zip."""

    path: Path
    shown: Path
    """The path as the user knows it, in which a zip counts as a folder."""
    depth: int = 0
    """The number of zips that it was inside."""

    def children(self) -> list["_Place"]:
        names = sorted(each.name for each in self.path.iterdir() if not folder.is_hidden(each.name))
        return [_Place(self.path / name, self.shown / name, self.depth) for name in names]

    @property
    def is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip" and self.path.is_file()

    @property
    def is_marked(self) -> bool:
        """Whether the folder may be a store. It is checked when it is opened."""
        return any((self.path / key).exists() for key in folder.MARKERS)


def merge(target: Path, sources: Sequence[Path], *, name_drivers: bool = False) -> MergeReport:
    """Merge every store in the sources into `target`. What cannot be read is listed as failed.

    Each source is one hand-in, unless there is only one source and it holds several.
    With `name_drivers`, each episode's driver is named after its hand-in.
    """
    require_room_for_store(target)
    merger = _Merger(target, name_drivers)
    try:
        with merger.hand_ins(sources) as hand_ins, progress_bar() as bar:
            named = list(zip(hand_ins, _names([each.shown for each in hand_ins]), strict=True))
            for hand_in, name in bar.track(named, description="merging"):
                merger.merge_hand_in(hand_in, name)
    finally:
        merger.finish()
    return merger.report


class _Merger:
    def __init__(self, target: Path, name_drivers: bool) -> None:
        self.report = MergeReport()
        self._target, self._name_drivers = target, name_drivers
        self._origins: dict[str, set[str]] = {}

    @cached_property
    def _store(self) -> Store:
        """The target is made on first use, so a merge that finds no store leaves nothing."""
        return create_store(self._target)

    @contextmanager
    def hand_ins(self, sources: Sequence[Path]) -> Iterator[list[_Place]]:
        """Yield the hand-ins. A single source is unpacked, to see whether it holds several."""
        places = [_Place(source, source) for source in sources]
        if len(places) > 1:
            yield places
            return
        with self._opened(places[0]) as place:
            yield [] if place is None else self._split(place) or [place]

    def merge_hand_in(self, hand_in: _Place, name: str) -> None:
        failures, found = len(self.report.failed), False
        with self._opened(hand_in) as place:
            for store in self._stores(place) if place else ():
                found = True
                self._merge_store(store, name)
        if not found and len(self.report.failed) == failures:
            self._fail(hand_in, "it holds no store; give the folder that has zarr.json, or a zip")

    def finish(self) -> None:
        """Record where the episodes came from, and report those that need attention."""
        if not self._origins:
            return
        known = self._store.record_hand_ins(self._origins)
        self.report.shared = {key: known[key] for key in self._origins if len(known[key]) > 1}
        for episode in self._store.everything():
            if episode.id in self._origins and (conflicts := episode.labels.conflicts()):
                self.report.conflicts[episode.id] = conflicts

    def _split(self, place: _Place) -> list[_Place]:
        """Return the hand-ins in a folder that holds several, and otherwise nothing."""
        if place.is_marked or place.path.name == DATA_HOME.name or (place.path / RUNS).is_dir():
            return []  # The stores in a workspace are all one person's.
        children = [each for each in place.children() if not self._is_target(each)]
        filled = [each for each in children if any(self._candidates(each))]
        if len(filled) == 1 and filled[0].path.is_dir():
            return self._split(filled[0])
        if len(filled) < 2 and not (filled and filled[0].is_zip):
            return []
        hand_ins = [c for c in children if c.path.is_dir() or c.path.suffix.lower() in _ARCHIVES]
        skipped = set(children) - set(hand_ins)
        self.report.notes += sorted(f"{each.shown} is not a hand-in" for each in skipped)
        return hand_ins

    def _candidates(self, place: _Place, above: tuple[Path, ...] = ()) -> Iterator[_Place]:
        """Yield the stores and zips in or under a place."""
        if place.is_zip:
            yield place
        elif place.path.is_dir() and (real := place.path.resolve()) not in above:
            try:
                if place.is_marked and folder.is_store(place.path):
                    yield place
                    return
                children = place.children()
            except (P3OError, OSError):
                yield place  # Opening it reports the cause.
                return
            for child in children:
                if not self._is_target(child) and not folder.is_mirror(child.path):
                    yield from self._candidates(child, (*above, real))

    def _stores(self, place: _Place) -> Iterator[_Place]:
        for candidate in self._candidates(place):
            if candidate.is_zip:
                with self._opened(candidate) as unpacked:
                    yield from self._stores(unpacked) if unpacked else ()
            else:
                yield candidate

    def _merge_store(self, place: _Place, name: str) -> None:
        try:
            source = open_store(place.path)
        except (P3OError, OSError) as error:
            self._fail(place, error)
            return
        target = self._store
        for cause in (source.damaged | source.lost()).values():
            self._fail(place, cause)
        if any(each.stem not in source.damaged for each in place.path.glob("incoming/*.journal")):
            self.report.notes.append(f"{place.shown} is still recording; merge it again afterwards")
        elif not source.ids():
            self.report.notes.append(f"{place.shown} has no episodes")
        for episode in source.everything():
            try:
                outcome = target.merge_episode(self._named(episode, name))
            except P3OError as error:
                self._fail(place, error)
                continue
            getattr(self.report, outcome).append(episode.id)
            self._origins.setdefault(episode.id, set()).update(
                () if self._is_target(place) else [name]
            )

    def _named(self, episode: Episode, name: str) -> Episode:
        if not self._name_drivers:
            return episode
        # The fixed salt makes this the same edit in every merge, so it cannot undo a later rename.
        wanted = replace(episode.labels, driver_name=name)
        labels = record_edit(episode.labels, wanted, episode.info, salt="hand-in")
        return Episode(episode.info, labels, episode.read) if labels == wanted else episode

    @contextmanager
    def _opened(self, place: _Place) -> Iterator[_Place | None]:
        """Yield a place as a folder, unpacking a file. If that fails, report it and yield None."""
        if place.path.is_dir():
            yield place
            return
        with tempfile.TemporaryDirectory() as scratch:
            unpacked: _Place | None = _Place(Path(scratch), place.shown, place.depth + 1)
            try:
                if place.depth >= ZIP_DEPTH_LIMIT:
                    raise BadInputError(f"it is inside {place.depth} other zips; unpack them first")
                if unreadable := _unpack(place.path, Path(scratch)):
                    self._fail(place, unreadable[0])
            except (P3OError, OSError) as error:
                self._fail(place, error)
                unpacked = None
            yield unpacked

    def _is_target(self, place: _Place) -> bool:
        return place.path.resolve() == self._target.resolve()

    def _fail(self, place: _Place, error: object) -> None:
        cause = str(error.strerror or error if isinstance(error, OSError) else error)
        self.report.failed.append(
            MergeFailure(str(place.shown), cause.removeprefix(f"{place.path}: "))
        )


def _unpack(path: Path, out: Path) -> list[str]:
    """Unpack a zip's stores and zips, and return a line for each file that could not be read.

    Other files are created empty, because only their names matter.
    """
    try:
        archive = zipfile.ZipFile(path)
    except FileNotFoundError:
        raise BadInputError("there is no such file or folder; check the path") from None
    except folder.ZIP_ERRORS:
        raise BadInputError("it is not a zip, or it is incomplete; get a new zip of it") from None
    with archive:
        if len(archive.infolist()) > ZIP_MEMBER_LIMIT:
            raise BadInputError(f"it has more than {ZIP_MEMBER_LIMIT:,} files; unpack it first")
        # Some Windows programs write backslashes, against the zip specification.
        members = {each.filename.replace("\\", "/"): each for each in archive.infolist()}
        wanted = {
            name
            for name, each in members.items()
            if name.lower().endswith(".zip")
            or (_STORE_FILE.search(name) and each.file_size <= 2 * FILE_BYTES_LIMIT)
        }
        if (size := sum(members[name].file_size for name in wanted)) > shutil.disk_usage(out).free:
            raise BadInputError(f"it needs {size:,} bytes in {out.parent}; make room there")
        unreadable = []
        for name, member in members.items():
            parts = PurePosixPath(name.lstrip("/")).parts
            file = out.joinpath(*parts)
            if name.endswith("/") or any(map(folder.is_hidden, parts)) or out not in file.parents:
                continue
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as copy:
                    if name in wanted:
                        with archive.open(member) as packed:
                            shutil.copyfileobj(packed, copy)
            except (OSError, *folder.ZIP_ERRORS) as error:
                cause = "it needs a password" if member.flag_bits & 1 else error
                unreadable += [f"cannot unpack {name}: {cause}"] * (name in wanted)
        return unreadable


def _names(paths: Sequence[Path]) -> list[str]:
    """Name each hand-in after its file or folder, with its parent's name if two would clash."""
    named = []
    for path in paths:
        path = path if path.name not in ("", "..") else path.resolve()
        parts = [re.sub(r"(?i)\.zip$", "", part) for part in path.parts if part != ".."]
        while len(parts) > 1 and parts[-1] in _GENERIC_NAMES:
            parts.pop()
        named.append(tuple(parts))
    uses = Counter(parts[-1] for parts in set(named))
    names = ("/".join(parts[-2:]) if uses[parts[-1]] > 1 else parts[-1] for parts in named)
    return [one_line(name)[:NAME_LIMIT] for name in names]
