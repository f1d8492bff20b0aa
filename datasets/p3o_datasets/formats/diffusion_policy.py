"""Diffusion Policy's replay buffer: Zarr v2, with every episode's rows end to end."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray

from p3o_datasets.formats.common import Note
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.schema import CHUNK_FRAMES
from p3o_teleop.spec import FRAME_SHAPE

_SMALL_CHUNK_ROWS = 10_000


def write(episodes: Iterable[Episode], path: Path, note: Note) -> None:
    root = zarr.open_group(path, mode="w-", zarr_format=2)
    data, meta = root.create_group("data"), root.create_group("meta")
    rows, described = 0, []
    for episode in episodes:
        observations, frames = episode.array("observations"), episode.frames
        rows += frames
        if episode.rewards is None:
            note("some episodes have no rewards, so theirs are NaN")
        has_last = len(observations) > frames
        if not has_last:
            note("some episodes have no last observation; see meta/has_last_observation")
        last = observations[-1] if has_last else np.zeros(FRAME_SHAPE, np.uint8)
        _append(
            data,
            img=observations[:frames],
            action=episode.actions,
            reward=np.full(frames, np.nan) if episode.rewards is None else episode.rewards,
            usable=episode.usable(),
        )
        _append(
            meta,
            episode_ends=np.array([rows], np.int64),
            last_observations=last[None],
            has_last_observation=np.array([has_last]),
        )
        described.append(msgspec.to_builtins({"info": episode.info, "labels": episode.labels}))
    root.attrs["episodes"] = described


def _append(group: zarr.Group, **arrays: NDArray[Any]) -> None:
    for name, rows in arrays.items():
        if name not in group:
            chunk_rows = CHUNK_FRAMES if rows.shape[1:] == FRAME_SHAPE else _SMALL_CHUNK_ROWS
            group.create_array(
                name,
                shape=(0, *rows.shape[1:]),
                chunks=(chunk_rows, *rows.shape[1:]),
                dtype=rows.dtype,
                compressors=Blosc("zstd", 3, Blosc.NOSHUFFLE),
            )
        array = group[name]
        assert isinstance(array, zarr.Array)
        array.append(rows)
