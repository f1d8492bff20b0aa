"""Converts tables to episodes, adds them to a store, and reports what was read and skipped."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from p3o_datasets.formats import folders, splitting
from p3o_datasets.formats.actions import VALUE_LIMIT, read_actions
from p3o_datasets.formats.description import STORE_ARRAYS, Description, digest_of
from p3o_datasets.formats.search import Source, find_sources, reading
from p3o_datasets.formats.table import (
    ROW_LIMIT,
    ActionMap,
    Note,
    NotEpisodesError,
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
    DamagedError,
    DriverKind,
    Setup,
    observations_layout,
)
from p3o_datasets.store.store import create_store, open_store, require_room_for_store
from p3o_teleop.envs.frames import convert_frame
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import HIGH, LOW, Pixels
from p3o_teleop.utils.console import progress_bar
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


class SourceReport(Struct):
    path: Path
    format: str
    episode_frames: list[int] = []
    ignored_keys: list[str] = []


class ImportReport(Struct):
    added: list[str] = []
    present: list[str] = []
    updated: list[str] = []
    """Episodes that were present, and whose driver, labels or frames changed."""
    read: list[SourceReport] = []
    skipped: dict[str, str] = {}
    """Each path that was left out, and the reason."""
    notes: list[str] = []


def import_episodes(
    paths: Sequence[Path], store: Path, options: Options, *, dry_run: bool = False
) -> ImportReport:
    """Import every episode in or under the paths. If any is refused, the store is not changed."""
    require_room_for_store(store)
    with tempfile.TemporaryFile() as scratch, progress_bar() as bar:
        task = bar.add_task("reading")
        importer = _Importer(options, scratch, partial(bar.update, task))
        importer.read(paths)
        report, episodes = importer.report, list(importer.episodes.values())
        bar.remove_task(task)
        exists = store.is_dir() and any(store.glob("[!.]*"))
        target = create_store(store) if not dry_run else open_store(store) if exists else None
        for episode in bar.track(episodes, description="saving"):
            old = None
            if target is not None and target.has(episode.id) and episode.id not in target.damaged:
                old = target[episode.id]
            named = episode if old is None else old
            rename = options.driver not in (None, named.driver)
            rename |= options.name not in (None, named.driver_name)
            changed = rename
            if target is not None and not dry_run:
                changed |= target.merge_episode(episode) != "present"
                if rename:
                    target.set_driver(episode.id, kind=options.driver, name=options.name)
                changed |= old is not None and target[episode.id].labels != old.labels
            outcome = report.added if old is None else report.updated if changed else report.present
            outcome.append(episode.id)
    report.notes = list(dict.fromkeys(report.notes))
    return report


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


def _convert(table: Table, row: Any, index: int) -> tuple[Pixels, str]:
    name = str(row) if isinstance(row, Path) else f"{table.name}: step {index}"
    image = (
        folders.read_array_file(row) if isinstance(row, Path) else to_array(row, f"{name}: pixels")
    )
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


class _Importer:
    def __init__(self, options: Options, scratch: IO[bytes], show_progress: Any) -> None:
        self.options, self.scratch, self.show_progress = options, scratch, show_progress
        self.report = ImportReport()
        self.note = self.report.notes.append
        self.episodes: dict[str, Episode] = {}
        self.options_used = {"driver", "name"}
        self.files_used: set[Path] = set()

    def read(self, paths: Sequence[Path]) -> None:
        """Convert everything in the paths, each of which must hold at least one episode."""
        visited: set[Path] = set()
        for path in paths:
            if not path.exists():
                raise BadInputError(f"{path}: no such file or folder; check the path")
            sources, read_before = (
                list(find_sources(path, self.note, visited)),
                len(self.report.read),
            )
            skipped = {}
            for index, source in enumerate(sources):
                self.progress_label = f"reading {source.path.name} ({index + 1}/{len(sources)})"
                try:
                    self._read_source(source)
                except NotEpisodesError as error:
                    if source.path == path and len(sources) == 1:
                        raise
                    skipped[source.path] = str(error.args[0]).removeprefix(str(source.path))
            if len(self.report.read) == read_before and (sources or not read_before):
                # The likeliest file is one in a format that has a reader.
                likely = sorted(sources, key=lambda source: not source.format)
                cause = "".join(f"{each.path}{skipped[each.path]}" for each in likely[:1])
                raise BadInputError(f"{path} holds no episodes: {cause or 'it is empty'}")
            for place, cause in skipped.items():
                self.report.skipped[str(place)] = cause.lstrip(": ")
        for place in self.files_used:
            self.report.skipped.pop(str(place), None)
        for option, value in self.options._asdict().items():
            if value and option not in self.options_used:
                cause = (
                    "no action is discrete"
                    if option == "actions"
                    else "these are p3o's own exports"
                )
                raise BadInputError(
                    f"--{option.replace('_', '-')} does not apply, because {cause}; leave it out"
                )

    def _read_source(self, source: Source) -> None:
        report = SourceReport(source.path, source.format)
        ignored: dict[str, None] = {}
        episodes: list[Episode] = []
        rows = 0
        self.show_progress(description=self.progress_label)
        with reading(source.path), ExitStack() as files:
            for table in source.read(files, ignored.setdefault):
                rows += max((*shape_of(column), 0)[0] for column in table.columns.values())
                if rows > ROW_LIMIT:
                    raise BadInputError(
                        f"{source.path} has more than {ROW_LIMIT:,} steps; split it"
                    )
                episodes += self._read_table(table, source.path)
                self.files_used.update(table.files)
        if not episodes:
            raise NotEpisodesError(f"{source.path} has no steps, or only blank frames; check it")
        for episode in episodes:
            if self.episodes.setdefault(episode.id, episode) is not episode:
                self.note(f"{source.path} repeats an episode, which is imported once")
        report.episode_frames, report.ignored_keys = [e.frames for e in episodes], list(ignored)
        self.report.read.append(report)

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

    def _read_table(self, table: Table, origin: Path) -> Iterator[Episode]:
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
        description = _read_description(table)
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
        frames = (_convert(table, row, i) for i, row in enumerate(iterate_rows(observations)))
        detector = splitting.ResetDetector()

        def finish(start: int, stop: int, last: bool) -> Iterator[tuple[int, int, _Chunks]]:
            if last and surplus and (surplus > 1 or stop == rows):
                chunks.append(*next(frames))
            elif has_next and stop > start:
                chunks.append(*_convert(table, table.columns["next_observations"][stop - 1], stop))
            chunks.flush()
            if stop > start:
                yield start, stop, chunks

        for first, end in pairwise([0, *ends]):
            start, chunks = first, _Chunks(self.scratch)
            for row, (frame, conversion) in zip(range(first, end), frames, strict=False):
                blank = table.skip_blank_frames and splitting.is_blank(frame)
                reset = not marked and not blank and detector.follows_reset(frame) and row > start
                if reset:
                    self.note(f"{table.name}: the frames show a reset at step {row}")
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


def _read_description(table: Table) -> Description | None:
    """Return the description that p3o exported with this table, if there is one."""
    value = table.columns.get("p3o")
    if value is None or isinstance(value, Description):
        return value
    try:
        text = value if isinstance(value, str) else str(to_array(value, "p3o").item())
        description = schema.unseal(text.encode(), Description)
        description.labels.require_within(description.info.frames)
    except (DamagedError, ValueError) as error:
        raise BadInputError(
            f'{table.name}: the description in "p3o" {error}; export the episode again, '
            "or remove that key to import it without its labels"
        ) from None
    return description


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
