"""Searches folders for recordings, and gives each file to the reader for its format."""

import errno
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from p3o_datasets.formats import diffusion_policy, minari
from p3o_datasets.formats.readers import arrays, folders
from p3o_datasets.formats.table import (
    Note,
    NotEpisodesError,
    Table,
    find_tables,
    natural_order,
    standard_name,
)
from p3o_datasets.store.folder import is_store
from p3o_teleop.errors import BadInputError

_READERS: list[tuple[str, bytes, str, Callable[[Path, ExitStack], Any]]] = [
    ("npz", b"PK", ".npz", arrays.read_npz),
    ("npy", arrays.NPY_MAGIC, ".npy", arrays.read_plain),
    ("gzip", b"\x1f\x8b", ".gz .gzip", arrays.read_gzip),
    ("HDF5", b"\x89HDF", ".h5 .hdf5", arrays.read_hdf5),
    ("pickle", b"\x80", ".pkl .pickle", arrays.read_plain),
]
"""Each format's name, first bytes, usual suffixes and reader."""
_UNREAD_FORMATS = {
    "a video": ".mp4 .avi .mov .mkv .webm .gif",
    "a PyTorch file": ".pt .pth .t7 .ckpt",
    "an Arrow or Parquet file": ".arrow .parquet .feather",
    "a TFRecord file": ".tfrecord .tfrecords",
    "a MATLAB file": ".mat",
    "a joblib file": ".joblib",
    "a JSON file": ".json .jsonl",
    "a spreadsheet that is not saved as CSV": ".xlsx .xls .ods",
    "a packed archive": ".tar .tgz .7z .rar .bz2 .xz .zst",
    "an image that no CSV file refers to": " ".join(folders.IMAGE_SUFFIXES),
}


class Source(NamedTuple):
    """A file, or files in one folder, that may hold episodes."""

    path: Path
    format: str
    read: Callable[[ExitStack, Note], Iterator[Table]]
    """Takes a stack for the files that it opens, and a function to call with each ignored key."""


def find_sources(path: Path, note: Note, visited: set[Path]) -> Iterator[Source]:
    """Yield a source for everything in or under `path` that is not hidden.

    Links are followed, and nothing in `visited` is visited again.
    """
    if path.resolve() in visited:
        return
    visited.add(path.resolve())
    if not path.is_dir():
        yield _file_source(path)
    elif is_store(path):
        yield _unread(path, "is a store; add its episodes with `p3o data merge`")
    elif minari.is_dataset(path):
        yield Source(path, "Minari", lambda _, ignore: minari.read(path, note, ignore))
    elif diffusion_policy.is_dataset(path):
        yield Source(path, "Zarr", lambda _, ignore: diffusion_policy.read(path, ignore))
    else:
        entries = sorted(path.iterdir(), key=lambda entry: natural_order(entry.name))
        groups: dict[str, list[Path]] = defaultdict(list)
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != "__MACOSX":
                groups[_group(entry)].append(entry)
        if pairs := groups["pairs"]:
            yield Source(path, "npy pairs", lambda *_: iter([folders.read_numbered(pairs)]))
        if len(named := groups["columns"]) > 1:
            yield Source(path, "npy", lambda *given: _read_columns(path, named, *given))
        for entry in groups[""] + named * (len(named) == 1):
            yield from find_sources(entry, note, visited)


def _group(path: Path) -> str:
    if folders.NUMBERED_NPY.fullmatch(path.name):
        return "pairs"
    return "columns" if path.suffix.lower() == ".npy" and standard_name(path.stem) else ""


def _read_columns(
    folder: Path, paths: list[Path], files: ExitStack, ignore: Note
) -> Iterator[Table]:
    """Read files such as `observations.npy` and `actions.npy` as the columns of one table."""
    columns = {}
    for path in paths:
        with reading(path):
            columns[path.stem] = arrays.read_plain(path, files)
    return _with_images(find_tables(str(folder), columns, ignore), folder)


def _with_images(tables: Iterator[Table], folder: Path) -> Iterator[Table]:
    for table in tables:
        if isinstance(next(iter(table.columns["observations"][:1]), None), str):
            folders.locate_images(table, folder)
        yield table


def _unread(path: Path, cause: str) -> Source:
    def refuse(*_: object) -> Iterator[Table]:
        raise NotEpisodesError(f"{path} {cause}")

    return Source(path, "", refuse)


def _file_source(path: Path) -> Source:
    suffix = path.suffix.lower()
    if not path.is_file():
        return _unread(path, "is a broken link or a special file")
    for name, suffixes in _UNREAD_FORMATS.items():
        if suffix in suffixes.split():
            return _unread(path, f"is {name}, which p3o does not import")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        return _unread(path, "is only a Git LFS pointer; download it with `git lfs pull`")
    if suffix in (".csv", ".tsv"):
        return Source(path, "CSV", lambda _, ignore: iter([folders.read_csv(path, ignore)]))
    by_content = [each for each in _READERS if start.startswith(each[1])]
    by_suffix = [each for each in _READERS if suffix in each[2].split()]
    if not by_content and not by_suffix:
        return _unread(path, "is not in a format that p3o imports")
    name, _, _, read = (by_content or by_suffix)[0]

    def read_tables(files: ExitStack, ignore: Note) -> Iterator[Table]:
        return _with_images(find_tables(str(path), read(path, files), ignore), path.parent)

    return Source(path, name, read_tables)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the errors that libraries raise for a damaged file into one that names it."""
    try:
        yield
    except BadInputError as error:
        if str(error.args[0]).startswith(str(path)):
            raise
        raise type(error)(f"{path}: {error}") from None
    except (
        *(EOFError, ValueError, LookupError, TypeError, RuntimeError, OSError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        # A full disk or a missing permission is not the file's fault. Seeking before its start is.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        detail = f" ({' '.join(str(error).split())[:200]})" if str(error) else ""
        raise BadInputError(
            f"{path} is truncated or damaged{detail}; copy or save it again"
        ) from None
