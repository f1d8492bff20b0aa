"""How every numba kernel is compiled: once, cached on disk, and free of the GIL."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Arithmetic may be reordered and fused, so that loops use the vector units."""
    options = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}
    return cast(Function, numba.njit(**options)(function))


def exact_kernel(function: Function) -> Function:
    """Arithmetic gives the same bits as Python's."""
    return cast(Function, numba.njit(cache=True, nogil=True)(function))
