"""How every numba kernel is compiled: once, cached on disk, and free of the GIL."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

_SOURCES = "sim/*.py", "variants/*.py", "spec.py", "utils/jit.py"
"""All that a kernel calls or takes a constant from."""


def kernel(function: Function) -> Function:
    """Arithmetic may be reordered and fused, so that loops use the vector units."""
    return _compiled(function, fastmath=True, error_model="numpy")


def exact_kernel(function: Function) -> Function:
    """Arithmetic gives the same bits as Python's."""
    return _compiled(function)


def cache_folder() -> str | None:
    """Where compiled kernels are kept, if anywhere."""
    probe: Any = exact_kernel(lambda: None)
    folder: str | None = probe.stats.cache_path
    return folder


def _checksum_of_sources() -> int:
    files = sorted(file for pattern in _SOURCES for file in Path(__file__).parents[1].glob(pattern))
    return zlib.crc32(b"".join(map(Path.read_bytes, files)))


_SOURCE_CHECKSUM = _checksum_of_sources()


def _compiled(function: Function, **options: object) -> Function:
    # numba looks only at a kernel's own file, so after an upgrade it would load one that has the
    # old physics inlined. It names cache files by this attribute.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))
    except RuntimeError:  # Neither the install nor the home folder can be written.
        return cast(Function, numba.njit(nogil=True, **options)(function))
