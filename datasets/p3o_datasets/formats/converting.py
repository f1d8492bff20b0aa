"""Converts a table to episodes, a frame at a time."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from p3o_datasets.formats import splitting
from p3o_datasets.formats.actions import VALUE_LIMIT, read_actions
from p3o_datasets.formats.description import STORE_ARRAYS, Description, digest_of, read_description
from p3o_datasets.formats.readers.folders import read_array_file
from p3o_datasets.formats.table import (
    ActionMap,
    Note,
    Table,
    iterate_rows,
    shape_of,
    to_array,
    to_numbers,
)
from p3o_datasets.store import schema
from p3o_datasets.store.episode import Episode, describe, encode_arrays
from p3o_datasets.store.labels import BAD, Labels, Range, spans
from p3o_datasets.store.schema import (
    CHUNK_FRAMES,
    DRIVER_KINDS,
    FRAME_LIMIT,
    NAME_LIMIT,
    DriverKind,
    Setup,
    observations_layout,
)
from p3o_teleop.envs.frames import convert_frame
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import HIGH, LOW, Pixels
from p3o_teleop.variants import Variant

Arrays = dict[str, NDArray[Any]]


class Options(NamedTuple):
    """What the user knows about the files, and the files don't say."""

    variant: Variant | None = None
    driver: DriverKind | None = None
    name: str | None = None
    stride: int | None = None
    actions: ActionMap | None = None
    frame_after_action: bool = False


class _Chunks:
    """One episode's chunks, which wait in a temporary file until all input is checked."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.frame_count, self.conversion = file, 0, ""
        self._places: dict[str, tuple[int, int]] = {}
        self._pending: list[Pixels] = []

    def write(self, key: str, data: bytes) -> None:
        self._places[key] = self.file.seek(0, 2), len(data)
        self.file.write(data)

    def read(self, key: str) -> bytes:
        offset, size = self._places[key]
        self.file.seek(offset)
        return self.file.read(size)

    def append(self, frame: Pixels, conversion: str) -> None:
        self._pending.append(frame)
        self.frame_count += 1
        self.conversion = self.conversion or conversion
        if len(self._pending) == CHUNK_FRAMES:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            layout = observations_layout(self.frame_count)
            chunk = schema.encode_chunk(layout, np.stack(self._pending))
            self.write(layout.key(layout.chunks[-1]), chunk)
            self._pending = []

    def observations(self) -> Iterator[Pixels]:
        layout = observations_layout(self.frame_count)
        for chunk in layout.chunks:
            rows = schema.decode_chunk(layout, self.read(layout.key(chunk)))
            yield rows[: self.frame_count - chunk * CHUNK_FRAMES]


def _read_frame(table: Table, row: Any, index: int) -> tuple[Pixels, str]:
    name = str(row) if isinstance(row, Path) else f"{table.name}: step {index}"
    image = read_array_file(row) if isinstance(row, Path) else to_array(row, f"{name}: pixels")
    try:
        # A vector environment with one car adds an axis of length 1.
        return convert_frame(image[0] if image.ndim == 4 and len(image) == 1 else image)
    except BadInputError as error:
        raise BadInputError(f"{name}: {error}") from None


def _count_error(table: Table, rows: int, condition: str) -> BadInputError:
    return BadInputError(
        f"{table.name} has {len(table.columns['observations'])} observations for {rows} actions; "
        f"expected as many, {condition}"
    )


class Converter:
    """Converts tables by one set of options, and records which of the options it has used."""

    def __init__(
        self, options: Options, scratch: IO[bytes], note: Note, show_progress: Callable[..., None]
    ) -> None:
        self.options, self.scratch = options, scratch
        self.note, self.show_progress = note, show_progress
        self.options_used = {"driver", "name"}

    def convert(self, table: Table, origin: Path) -> Iterator[Episode]:
        """Yield the table's episodes, which can be read while the scratch file is open."""
        arrays = self._read_arrays(table)
        rows = len(arrays["actions"])
        ends = [rows] if table.one_episode else splitting.marked_ends(table, rows)
        seeds = to_array(table.columns.get("seed", ()), f"{table.name}: seeds").ravel().tolist()
        starts = range(rows) if len(seeds) == rows else [0, *ends[:-1]]
        seed_at = dict(zip(starts, seeds, strict=True)) if len(seeds) == len(starts) else {}
        step, breaks = splitting.read_steps(table, rows, self.note)
        stride = table.stride or step
        if stride in (None, 1) and "rewards" in arrays:
            stride = splitting.stride_from_rewards(arrays["rewards"]) or stride
        if table.stride_unknown and not (stride or self.options.stride):
            raise BadInputError(
                f"{table.name} skips frames, but does not say how many; add --stride"
            )
        description = read_description(table)
        shift = self.options.frame_after_action and description is None
        self.options_used.update(["frame_after_action"] * shift)
        for start, stop, chunks in self._split(table, ends, breaks, shift):
            part = {key: array[start + shift : stop] for key, array in arrays.items()}
            # A seed leads to the frame at reset, which a shifted episode lacks.
            seed = None if shift else seed_at.get(start)
            setup = Setup(
                variant=self._variant(table, description),
                seed=int(seed) if isinstance(seed, int | float) and seed >= 0 == seed % 1 else None,
                stride=stride or 1,
                platform="",
                versions={},
                origin=origin.resolve().name.encode(errors="replace").decode()[:NAME_LIMIT],
                conversion=chunks.conversion,
            )
            if len(part["actions"]):
                yield self._make_episode(table, setup, part, chunks, description)

    def _read_arrays(self, table: Table) -> Arrays:
        """Read the columns that have a small row for each action."""
        actions, mapped = read_actions(table, self.options.actions)
        self.options_used.update(["actions"] * mapped)
        arrays: Arrays = {"actions": actions}
        for key in ("rewards", "usable"):
            if key in table.columns:
                values = to_numbers(table.columns[key], f"{table.name}: {key}", VALUE_LIMIT)
                arrays[key] = values.ravel().astype(float if key == "rewards" else bool)
        frames = len(table.columns["observations"])
        if len(actions) > frames == len(arrays.get("rewards", ())):
            self.note(
                "some files list more actions than were taken, and the rest are left out; "
                "World Models' recorders do this, and their files need --frame-after-action"
            )
            arrays["actions"] = actions[:frames]
        rows = len(arrays["actions"])
        if len(arrays.get("usable", ())) != rows:
            arrays.pop("usable", None)
        if frames < rows or frames > 2 * rows:
            raise _count_error(table, rows, "or one more for each episode")
        if len(arrays.get("rewards", arrays["actions"])) != rows:
            raise BadInputError(
                f"{table.name} has {len(arrays['rewards'])} rewards for {rows} actions"
            )
        return arrays

    def _variant(self, table: Table, description: Description | None) -> Variant:
        if self.options.variant is None:
            if description:
                return description.info.variant
            raise BadInputError(
                f"{table.name} does not say its variant; add --variant (env1 is stock CarRacing)"
            )
        return self.options.variant

    def _split(
        self, table: Table, ends: list[int], breaks: set[int], shift: bool
    ) -> Iterator[tuple[int, int, _Chunks]]:
        """Convert the frames in order. Yield each episode's first row, last row + 1 and frames."""
        observations, rows = table.columns["observations"], max(ends, default=0)
        surplus = len(observations) - rows
        if surplus not in ((0,) if shift else (0, 1, len(ends))):
            expected = "with --frame-after-action" if shift else "or one more for each episode"
            raise _count_error(table, rows, expected)
        following = table.columns.get("next_observations")
        has_next = not shift and not surplus and shape_of(following) == shape_of(observations)
        marked = table.one_episode or any(
            key in table.columns for key in splitting.BOUNDARY_COLUMNS
        )
        frames = (_read_frame(table, row, i) for i, row in enumerate(iterate_rows(observations)))
        detector = splitting.ResetDetector()

        def finish(start: int, stop: int, last: bool) -> Iterator[tuple[int, int, _Chunks]]:
            if last and surplus and (surplus > 1 or stop == rows):
                chunks.append(*next(frames))
            elif has_next and stop > start:
                chunks.append(
                    *_read_frame(table, table.columns["next_observations"][stop - 1], stop)
                )
            chunks.flush()
            if stop > start:
                yield start, stop, chunks

        for first, end in pairwise([0, *ends]):
            start, chunks = first, _Chunks(self.scratch)
            for row, (frame, conversion) in zip(range(first, end), frames, strict=False):
                blank = table.skip_blank_frames and splitting.is_blank(frame)
                reset = not marked and not blank and detector.follows_reset(frame) and row > start
                if reset:
                    self.note(f"{table.name}: the frames show a new episode at step {row}")
                if row - start == FRAME_LIMIT:
                    self.note(f"{table.name}: an episode is split after {FRAME_LIMIT:,} steps")
                if blank or reset or row in breaks or row - start == FRAME_LIMIT:
                    yield from finish(start, row, last=False)
                    start, chunks = row + blank, _Chunks(self.scratch)
                if blank:
                    self.note(f"{observations[row]} is blank, and is left out with its action")
                else:
                    chunks.append(frame, conversion)
                self.show_progress(completed=row, total=rows)
            yield from finish(start, end, last=True)

    def _make_episode(
        self,
        table: Table,
        setup: Setup,
        arrays: Arrays,
        chunks: _Chunks,
        description: Description | None,
    ) -> Episode:
        usable, rows = arrays.pop("usable", None), len(arrays["actions"])
        digest = digest_of({**arrays, "observations": chunks.observations()})
        driver, name, labels = self.options.driver or "unknown", self.options.name or "", Labels()
        if description is None:
            setup = replace(setup, look_seed=setup.seed or 0, driver=driver, driver_name=name)
        else:
            old = description.info
            self.options_used.update(
                k for k in ("variant", "stride") if getattr(old, k) == getattr(self.options, k)
            )
            if episode := _restore(table, description, arrays, chunks):
                return _with_usable(episode, usable)
            self.note(f"{table.name} is not as it was exported, so it becomes a new episode")
            kept = ("look_seed", "driver", "driver_name", "stride")
            setup = replace(setup, **{key: getattr(old, key) for key in kept})
            setup = replace(setup, conversion=setup.conversion or old.conversion)
            if rows != old.frames:  # The start may have been cut off.
                setup = replace(setup, seed=None)
            labels = _labels_after_edit(table, description, rows, usable is not None, self.note)
        self.options_used |= {"variant", "stride"}
        setup = replace(setup, stride=self.options.stride or setup.stride)
        drivers = to_numbers(table.columns.get("drivers", ()), f"{table.name}: drivers")
        if drivers.shape != (rows,) or not np.isin(drivers, range(len(DRIVER_KINDS))).all():
            drivers = np.full(rows, DRIVER_KINDS.index(setup.driver))
        arrays["drivers"] = drivers.astype(np.uint8)
        # The id follows from the content, so that importing the same episode again adds nothing.
        content = msgspec.json.encode([digest, setup.variant, setup.stride])
        setup = replace(setup, id=hashlib.sha256(content).hexdigest()[:32])
        info = describe(setup, "imported", arrays, chunks.frame_count)
        try:
            schema.require_storable(info)
        except ValueError as error:
            raise BadInputError(f"{table.name} cannot be stored: {error}") from None
        for key, data in encode_arrays(info, arrays).items():
            chunks.write(key, data)
        self._note_limits(info, arrays)
        return _with_usable(Episode(info, labels, chunks.read), usable)

    def _note_limits(self, setup: Setup, arrays: Arrays) -> None:
        if np.any((arrays["actions"] < LOW) | (arrays["actions"] > HIGH)):
            self.note(
                "some actions lie outside CarRacing's range; they should be (steer, gas, brake)"
            )
        if setup.seed is None:
            self.note("episodes with no track seeds cannot be redrawn or simulated again")
        if "rewards" not in arrays:
            self.note("episodes with no rewards have no score")
        if setup.stride > 1:
            self.note(f"one frame in {setup.stride} was kept; if that is wrong, give --stride")
        if setup.conversion:
            self.note(f"frames were converted from {setup.conversion} to 96×96 RGB")


def _restore(
    table: Table, description: Description, arrays: Arrays, chunks: _Chunks
) -> Episode | None:
    """Return the episode that was exported, unless its arrays have been edited since."""
    info = description.info
    arrays = arrays | {
        key: to_array(table.columns[key], f"{table.name}: {key}")
        for key in STORE_ARRAYS
        if key in table.columns
    }
    shapes = {key: array.shape for key, array in arrays.items()}
    shapes["observations"] = observations_layout(chunks.frame_count).shape
    if shapes != {key: layout.shape for key, layout in info.layouts().items()}:
        return None
    if description.digest != digest_of({**arrays, "observations": chunks.observations()}):
        return None
    for key, data in encode_arrays(info, arrays).items():
        chunks.write(key, data)
    return Episode(info, description.labels, chunks.read)


def _labels_after_edit(
    table: Table, description: Description, rows: int, has_usable: bool, note: Note
) -> Labels:
    """Return the labels that still apply to an export whose arrays were edited."""
    labels = Labels(**description.labels.content())
    if rows == description.info.frames or not (labels.ranges or labels.trim):
        return labels
    if (
        not has_usable
        and not replace(labels, tags=(), deleted=False).kept(description.info.frames).all()
    ):
        raise BadInputError(
            f"{table.name} has {rows} steps in place of {description.info.frames}, so its bad and "
            'trimmed frames cannot be found; cut its "usable" array in the same way'
        )
    note(f'{table.name} changed length, so of its labelled ranges only "usable" is kept')
    return replace(labels, ranges=(), trim=None)


def _with_usable(episode: Episode, usable: NDArray[np.bool_] | None) -> Episode:
    """Label as bad the frames that a `usable` column excludes and that would otherwise train."""
    labels = episode.labels
    for start, stop in spans(episode.usable() & ~usable) if usable is not None else ():
        labels = labels.with_range(Range(start, stop, BAD))
    return Episode(episode.info, labels, episode.read)
