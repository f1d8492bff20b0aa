"""What every format shares: checks on foreign arrays, and a way to keep an episode's identity."""

import hashlib
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from p3o_datasets.store import codec
from p3o_datasets.store.episode import Arrays, Episode
from p3o_datasets.store.labels import Labels
from p3o_datasets.store.schema import Info
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FRAME_SHAPE, Actions, Pixels

Note = Callable[[str], None]
"""Tells the user something about the files that isn't a fault."""


class Found(NamedTuple):
    """One lap as another tool saved it."""

    name: str
    """Where it is, for messages."""
    arrays: dict[str, NDArray[Any]]
    seed: int | None = None
    stride: int | None = None
    passport: str | None = None


class Passport(Struct, frozen=True, forbid_unknown_fields=True):
    """Travels with an export, so that importing it gives back the same episode."""

    info: Info
    labels: Labels
    digest: str
    """Of the arrays. If they were edited on the way, they are no longer this episode."""


def digest_of(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def passport_of(episode: Episode, arrays: Arrays) -> str:
    return codec.seal(Passport(episode.info, episode.labels, digest_of(arrays))).decode()


def read_npy(file: IO[bytes], name: str) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except (
        ValueError,
        TypeError,
        EOFError,
        MemoryError,
        OverflowError,
        SyntaxError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle" in str(error):
            cause = "holds a pickled array, which could run code; save it as plain numbers"
        else:
            cause = "is truncated or is not a NumPy array; copy or save it again"
        raise BadInputError(f"{name} {cause}") from None


def _require(array: NDArray[Any], row: tuple[int, ...], name: str, what: str, many: bool) -> None:
    if array.ndim != len(row) + many or array.shape[many:] != row:
        expected = str(("N",) * many + row).replace("'", "")
        raise BadInputError(f"{name}: {what} have shape {array.shape}; expected {expected}")
    if array.dtype.kind not in "uif":
        raise BadInputError(f"{name}: {what} have type {array.dtype.name}; expected numbers")
    if array.dtype.kind == "f" and array.size and not np.abs(array).max() < np.float32(1e6):
        raise BadInputError(f"{name}: {what} hold NaN, infinite or huge values; mend or remove it")


def checked_pixels(array: NDArray[Any], name: str, *, many: bool = True) -> Pixels:
    """As uint8, from any type that holds the same levels: 0 to 255, or those divided by 255."""
    _require(array, FRAME_SHAPE, name, "observations", many)
    if array.dtype == np.uint8 or not array.size:
        return array.astype(np.uint8, copy=False)
    levels = array * 255 if array.dtype.kind == "f" and array.max() <= 1 else array
    pixels: Pixels = np.clip(np.rint(levels), 0, 255).astype(np.uint8)
    if np.abs(levels - pixels).max() > 1e-3:
        raise BadInputError(f"{name}: observations are not levels from 0 to 255; give raw frames")
    return pixels


def checked_actions(array: NDArray[Any], name: str, *, many: bool = True) -> Actions:
    _require(array, (3,), name, "actions (steer, gas, brake)", many)
    return array.astype(np.float32)


def checked_rewards(array: NDArray[Any], name: str) -> NDArray[np.float64]:
    rewards = array[:, 0] if array.shape[1:] == (1,) else array
    _require(rewards, (), name, "rewards", True)
    return rewards.astype(np.float64)
