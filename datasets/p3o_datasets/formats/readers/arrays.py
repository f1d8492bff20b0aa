"""Reads files of arrays: npy, npz, pickles and HDF5, gzipped or not."""

import gzip
import os
import tempfile
import tokenize
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from p3o_datasets.formats.readers.unpickling import array_in_file, read_pickle
from p3o_datasets.formats.table import NotEpisodesError, standard_name
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.console import progress_bar

UNPACKED_BYTES_LIMIT = 64 * 2**30
NPY_MAGIC = b"\x93NUMPY"


def _unpack(source: IO[bytes], files: ExitStack) -> IO[bytes]:
    """Copy a compressed stream to a temporary file, in which seeking is fast."""
    copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while block := source.read(2**20):
        copy.write(block)
        if copy.tell() > UNPACKED_BYTES_LIMIT:
            raise BadInputError("it unpacks to more than 64 GiB; split it")
    copy.seek(0)
    return copy


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    try:
        shape, fortran, dtype = read(file)
    except (TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise ValueError("an array's header is malformed") from error
    if min(shape, default=0) < 0 or max(shape, default=0) > 2**40 or not dtype.itemsize:
        raise ValueError("an array's header is malformed")
    if dtype.kind not in "biufUO":
        raise NotEpisodesError(f"it holds an array of type {dtype}; save plain numeric arrays")
    return shape, fortran, dtype


def _read_values(file: IO[bytes]) -> Iterator[Any]:
    """Yield the npy arrays or pickles that were saved one after another in a file."""
    size, position = os.fstat(file.fileno()).st_size, 0
    while position < size:
        file.seek(position)
        is_npy = file.read(1) == NPY_MAGIC[:1]
        file.seek(position)
        shape, fortran, dtype = _read_header(file) if is_npy else ((), False, np.dtype("O"))
        if dtype.kind == "O":
            value, position = read_pickle(file), file.tell()
        else:
            start = file.tell()
            position = start + int(np.prod(shape, dtype=object)) * dtype.itemsize
            if position > size:
                raise EOFError
            value = array_in_file(file, start, shape, dtype, fortran)
        yield value


def read_plain(path: Path, files: ExitStack, file: IO[bytes] | None = None) -> Any:
    """Read an npy or pickle file. A file of several values gives a list of them."""
    values = list(_read_values(file or files.enter_context(path.open("rb"))))
    if not values:
        raise EOFError
    return values[0] if len(values) == 1 else values


def read_gzip(path: Path, files: ExitStack) -> Any:
    with (
        progress_bar() as bar,
        bar.open(path, "rb", description="unpacking") as file,
        gzip.open(file) as packed,
    ):
        if packed.peek(1)[:1] not in (b"\x80", b"(", b"}", b"]", NPY_MAGIC[:1]):
            raise NotEpisodesError("it is gzipped, but is not a pickle or an npy file; unpack it")
        return read_plain(path, files, _unpack(packed, files))  # type: ignore[arg-type]


def _nest(values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Turn keys such as `episode_0/actions` into nested dicts."""
    root: dict[str, Any] = {}
    for key, value in values:
        *parents, name = key.split("/")
        group = root
        for parent in parents:
            if not isinstance(group := group.setdefault(parent, {}), dict):
                raise ValueError(f"{parent} is both an array and a group")
        group[name] = value
    return root


def read_npz(path: Path, files: ExitStack) -> Any:
    archive = files.enter_context(zipfile.ZipFile(path))
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    if not names or path.suffix.lower() == ".zip":
        raise NotEpisodesError(
            "it is a zip archive; add a zipped store with `p3o data merge`, and unpack any other"
        )

    def read(name: str) -> Any:
        member = files.enter_context(archive.open(name))
        shape, fortran, dtype = _read_header(member)
        if dtype.kind == "O":
            return read_pickle(_unpack(member, files))
        return array_in_file(member, member.tell(), shape, dtype, fortran)

    keys = [name.removesuffix(".npy") for name in names]
    if keys == [f"arr_{index}" for index in range(len(keys))]:  # These were saved without names.
        return [read(name) for name in names]
    named = any(standard_name(key.split("/")[-1]) for key in keys)
    # An array under an unknown key may hold anything, so it is opened only as a last resort.
    return _nest(
        (key, read(name) if not named or any(map(standard_name, key.split("/")[-2:])) else None)
        for key, name in zip(keys, names, strict=True)
    )


def read_hdf5(path: Path, files: ExitStack) -> Any:
    try:
        import h5py
    except ImportError:
        raise BadInputError("reading HDF5 needs h5py; run `pip install h5py`") from None
    datasets = []

    def visit(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise BadInputError(f"{key} is stored in other files; save it in this one")
            datasets.append((key, item))

    # This follows no links to other files.
    files.enter_context(h5py.File(path, "r")).visititems(visit)
    return _nest(datasets)
