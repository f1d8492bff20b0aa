"""Decorators that compile numba kernels, which are cached on disk and release the GIL."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

_SOURCES = "sim/*.py", "variants/effects.py", "variants/definition.py", "spec.py", "utils/jit.py"
"""All that a kernel calls or takes a constant from."""


def kernel(function: Function) -> Function:
    """Compile a function whose arithmetic may be reordered and fused, to use the vector units."""
    return _compiled(function, fastmath=True, error_model="numpy")


def noalloc_kernel(function: Function) -> Function:
    """Compile as `kernel` does, for a function that allocates no arrays.

    Without numba's runtime there are no reference counts. They are atomic, so they would take a
    fifth of the time on one thread and make several threads wait for each other.
    """
    return _compiled(function, fastmath=True, error_model="numpy", _nrt=False)


def inline_kernel(function: Function) -> Function:
    """Compile as `noalloc_kernel` does, into each caller, so that no tuples are copied to it."""
    return _compiled(function, fastmath=True, error_model="numpy", _nrt=False, forceinline=True)


def exact_kernel(function: Function) -> Function:
    """Compile a function whose arithmetic gives the same bits as Python's."""
    return _compiled(function)


def cache_folder() -> str | None:
    """Return the folder in which compiled kernels are kept, if there is one."""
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
