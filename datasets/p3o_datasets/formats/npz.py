"""NumPy archives: arrays under `episode_N/`, or one flat set with its episodes marked off."""

import zipfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p3o_datasets.formats.common import Found, Note, passport_of, read_npy
from p3o_datasets.store.episode import Episode
from p3o_teleop.errors import BadInputError

ARRAY_BYTES_LIMIT = 8 * 2**30

_SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state", "images", "frames"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "next_observations": ("next_observations", "next_obs", "next_states"),
}
_LAST_ROW_FLAGS = ("dones", "done", "terminals", "terminations", "truncations", "timeouts")
_OTHER_NAMES = ("episode_ends", "episode_starts", "seed", "p3o", "times", "drivers", "poses")
_NAMES = {name: name for name in (*_LAST_ROW_FLAGS, *_OTHER_NAMES)} | {
    spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings
}


def write(episodes: Iterable[Episode], path: Path, note: Note) -> None:
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for index, episode in enumerate(episodes):
            arrays = episode.arrays()
            arrays |= {"p3o": np.array(passport_of(episode, arrays)), "usable": episode.usable()}
            if episode.seed is not None:
                arrays["seed"] = np.array(episode.seed)
            for name, array in arrays.items():
                with archive.open(f"episode_{index}/{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)


def read(path: Path, note: Note) -> Iterator[Found]:
    try:
        with zipfile.ZipFile(path) as archive:
            for group, members in _groups(archive, str(path)).items():
                name = f"{path}: {group}" if group else str(path)
                yield from _split(name, _load(archive, members, str(path)), note)
    except (zipfile.BadZipFile, RuntimeError, UnicodeError, OSError):
        raise BadInputError(f"{path} is unreadable, truncated or not npz; copy it again") from None


def _groups(archive: zipfile.ZipFile, name: str) -> dict[str, dict[str, zipfile.ZipInfo]]:
    groups: dict[str, dict[str, zipfile.ZipInfo]] = {}
    for member in archive.infolist():
        group, _, key = member.filename.removesuffix(".npy").rpartition("/")
        if known := _NAMES.get(key.lower()):
            twin = groups.setdefault(group, {}).setdefault(known, member)
            if twin is not member:
                raise BadInputError(
                    f"{name}: both {twin.filename} and {member.filename} could be the {known}; "
                    "remove one"
                )
    if not groups or not all({"observations", "actions"} <= set(each) for each in groups.values()):
        keys = ", ".join(key.removesuffix(".npy") for key in archive.namelist()[:10])
        raise BadInputError(f'{name} needs arrays "observations" and "actions"; it has {keys!r}')
    return groups


def _load(
    archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo], name: str
) -> dict[str, NDArray[Any]]:
    arrays = {}
    for key, member in members.items():
        place = f"{name}: {member.filename}"
        if member.file_size > ARRAY_BYTES_LIMIT:
            raise BadInputError(f"{place} is larger than {ARRAY_BYTES_LIMIT:,} bytes; split it")
        with archive.open(member) as file:
            arrays[key] = np.atleast_1d(read_npy(file, place))
    return arrays


def _episode_ends(name: str, arrays: dict[str, NDArray[Any]]) -> list[int]:
    """One past each episode's last row."""
    rows = len(arrays["actions"])
    ends = {rows}
    for key in ("episode_ends", "episode_starts", *_LAST_ROW_FLAGS):
        if key not in arrays:
            continue
        marks = arrays[key].ravel()
        if key == "episode_ends" and marks.dtype.kind in "ui":
            ends.update(marks.tolist())
        elif len(marks) == rows and marks.dtype.kind in "buif":
            ends.update((np.flatnonzero(marks) + (key != "episode_starts")).tolist())
        else:
            raise BadInputError(f"{name}: {key} is not one flag for each of the {rows} actions")
    if min(ends) < 0 or max(ends) > rows:
        raise BadInputError(f"{name}: episode_ends lie outside the {rows} actions; mend them")
    return sorted(ends - {0}) or [0]


def _split(name: str, arrays: dict[str, NDArray[Any]], note: Note) -> Iterator[Found]:
    ends = _episode_ends(name, arrays)
    seeds = arrays.pop("seed", np.empty(0)).ravel()
    seeded = seeds.dtype.kind in "ui" and len(seeds) == len(ends)
    if "p3o" in arrays and len(ends) == 1:
        passport = str(arrays.pop("p3o")[0])
        yield Found(name, arrays, int(seeds[0]) if seeded else None, passport=passport)
        return
    observations, rows = arrays["observations"], ends[-1]
    if len(observations) not in (rows, rows + len(ends)):
        raise BadInputError(
            f"{name} has {len(observations)} observations for {rows} actions; "
            "expected as many, or one more for each episode"
        )
    if len(arrays.get("rewards", arrays["actions"])) != rows:
        raise BadInputError(f"{name} has {len(arrays['rewards'])} rewards for {rows} actions")
    extra = int(len(observations) > rows)
    following = arrays.get("next_observations", np.empty(0))
    for index, (start, stop) in enumerate(pairwise([0, *ends])):
        lap: dict[str, NDArray[Any]]
        lap = {key: arrays[key][start:stop] for key in ("actions", "rewards") if key in arrays}
        lap["observations"] = observations[start + index * extra : stop + (index + 1) * extra]
        if not extra and (following.shape, following.dtype) == (
            observations.shape,
            observations.dtype,
        ):
            lap["observations"] = np.concatenate([lap["observations"], following[stop - 1 : stop]])
        yield Found(name, lap, int(seeds[index]) if seeded else None)
