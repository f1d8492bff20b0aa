"""Diffusion Policy's replay buffer: Zarr v2, with the rows of all episodes end to end."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from p3o_datasets.formats.description import STORE_ARRAYS, Description, description_of
from p3o_datasets.formats.table import Note, Table, find_tables, standard_name, to_numbers
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.schema import CHUNK_FRAMES, FRAME_LIMIT
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FRAME_SHAPE
from p3o_teleop.utils.files import atomic_output

_SMALL_CHUNK_ROWS = 10_000
_SAFE_CODECS = {"blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "delta", "shuffle"}


def write(episodes: Iterable[Episode], out: Path, note: Note) -> None:
    import zarr

    # Zarr writes from threads that go on after one has failed, so it is given memory to write to.
    files: dict[str, Any] = {}
    root = zarr.open_group(zarr.storage.MemoryStore(files), mode="w-", zarr_format=2)
    data, meta, extra = map(root.create_group, ("data", "meta", "p3o"))
    rows, descriptions = 0, []

    def move_to_disk(keys: Iterable[str]) -> None:
        for key in keys:
            (draft / key).parent.mkdir(parents=True, exist_ok=True)
            (draft / key).write_bytes(files.pop(key).to_bytes())

    with atomic_output(out) as draft:
        for episode in episodes:
            arrays, frames = episode.arrays(), episode.frames
            has_last = episode.observation_count > frames
            if "rewards" not in arrays:
                note("some episodes have no rewards, so theirs are NaN")
            if not has_last:
                note("some episodes have no last observation; see meta/has_last_observation")
            _append(
                data,
                img=arrays["observations"][:frames],
                action=arrays["actions"],
                reward=arrays.get("rewards", np.full(frames, np.nan)),
                usable=episode.usable(),
            )
            _append(
                meta,
                episode_ends=np.array([rows + frames], np.int64),
                last_observations=arrays["observations"][-1:] * has_last,
                has_last_observation=np.array([has_last]),
            )
            _append(extra, **{name: arrays[name] for name in STORE_ARRAYS if name in arrays})
            descriptions.append(msgspec.to_builtins(description_of(episode, arrays)))
            full_chunks = range(rows // CHUNK_FRAMES, (rows := rows + frames) // CHUNK_FRAMES)
            move_to_disk(files.keys() & {f"data/img/{chunk}.0.0.0" for chunk in full_chunks})
        root.attrs["episodes"] = descriptions
        move_to_disk(list(files))


def _append(group: Any, **arrays: NDArray[Any]) -> None:
    from numcodecs import Blosc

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
        group[name].append(rows)


def is_dataset(folder: Path) -> bool:
    return (folder / "meta" / "episode_ends" / ".zarray").is_file()


class _Column:
    """A Zarr array with a length."""

    def __init__(self, folder: Path) -> None:
        import zarr

        # Zarr would apply any codec that the file names, and one of those unpickles.
        about = msgspec.json.decode((folder / ".zarray").read_bytes())
        for each in filter(None, [about["compressor"], *(about["filters"] or ())]):
            if each["id"] not in _SAFE_CODECS:
                raise BadInputError(f'{folder} uses the codec "{each["id"]}"; save it with Blosc')
        self.array = zarr.open_array(folder, mode="r", zarr_format=2)
        self.shape, self.dtype = self.array.shape, self.array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        return self.array[rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.array[...]


def read(folder: Path, ignore: Note) -> Iterator[Table]:
    attributes = folder / ".zattrs"
    about = msgspec.json.decode(attributes.read_bytes(), type=dict) if attributes.exists() else {}
    places = {each.parent.name: each.parent for each in sorted(folder.glob("*/*/.zarray"))}
    if "last_observations" not in places or "episodes" not in about:
        columns = {key: _Column(at) if standard_name(key) else None for key, at in places.items()}
        yield from find_tables(str(folder), columns, ignore)
        return
    columns = {key: _Column(place) for key, place in places.items()}
    yield from _read_export(str(folder), columns, about["episodes"])


def _read_export(name: str, columns: dict[str, Any], descriptions: Any) -> Iterator[Table]:
    """Read one of p3o's own exports, whose episodes each have a description."""
    ends = to_numbers(columns["episode_ends"], f"{name}: episode_ends").tolist()
    if len(ends) != len(descriptions):
        raise BadInputError(
            f"{name} has {len(ends)} episodes, but describes {len(descriptions)}; "
            'remove the attribute "episodes" to import it without its labels'
        )
    offsets = dict.fromkeys(STORE_ARRAYS, 0)
    for index, (start, stop) in enumerate(pairwise([0, *ends])):
        description = msgspec.convert(descriptions[index], Description)
        if stop - start > FRAME_LIMIT:
            raise BadInputError(f"{name}: episode {index} has more than {FRAME_LIMIT:,} steps")
        episode = {
            str(standard_name(key)): columns[key][start:stop]
            for key in ("img", "action", "reward", "usable")
        }
        if columns["has_last_observation"][index]:
            episode["observations"] = [
                *episode["observations"],
                columns["last_observations"][index],
            ]
        if np.isnan(episode["rewards"]).all():
            del episode["rewards"]
        for key, layout in description.info.layouts().items():
            if key in offsets and key in columns:
                episode[key] = columns[key][offsets[key] : offsets[key] + layout.shape[0]]
                offsets[key] += layout.shape[0]
        if description.info.seed is not None:
            episode["seed"] = description.info.seed
        yield Table(f"{name}: episode {index}", episode | {"p3o": description}, one_episode=True)
