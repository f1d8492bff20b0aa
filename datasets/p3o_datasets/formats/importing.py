"""Adds the episodes in files and folders to a store, and reports what was read and skipped."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec import Struct

from p3o_datasets.formats.converting import Converter, Options
from p3o_datasets.formats.readers.search import Source, find_sources, reading
from p3o_datasets.formats.table import ROW_LIMIT, NotEpisodesError, shape_of
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import merge_labels, with_history
from p3o_datasets.store.store import Store, create_store, open_store, require_room_for_store
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.console import progress_bar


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
    report = ImportReport()
    episodes: dict[str, Episode] = {}
    with tempfile.TemporaryFile() as scratch, progress_bar() as bar:
        task = bar.add_task("reading")
        converter = Converter(options, scratch, report.notes.append, partial(bar.update, task))
        for episode in _read_paths(paths, converter, report):
            if episode.id in episodes:
                report.notes.append(f"{report.read[-1].path} repeats an episode, which counts once")
            episodes.setdefault(episode.id, episode)
        for option, value in options._asdict().items():
            if value and option not in converter.options_used:
                cause = "no action is discrete" if option == "actions" else "p3o exported these"
                raise BadInputError(
                    f"--{option.replace('_', '-')} does not apply, because {cause}; leave it out"
                )
        bar.remove_task(task)
        exists = any(store.glob("[!.]*"))
        target = create_store(store) if not dry_run else open_store(store) if exists else None
        for episode in bar.track(episodes.values(), description="saving"):
            renamed = _compare(episode, target, options, report)
            if target is not None and not dry_run:
                target.merge_episode(episode)
                if renamed:
                    target.set_driver(episode.id, kind=options.driver, name=options.name)
    report.notes = list(dict.fromkeys(report.notes))
    return report


def _read_paths(
    paths: Sequence[Path], converter: Converter, report: ImportReport
) -> Iterator[Episode]:
    """Yield the episodes in the paths, each of which must hold at least one."""
    visited: set[Path] = set()
    frame_files: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise BadInputError(f"{path}: no such file or folder; check the path")
        if path.resolve() in visited:
            continue
        sources, skipped = list(find_sources(path, converter.note, visited)), []
        for number, source in enumerate(sources, 1):
            converter.show_progress(description=f"{source.path.name} ({number}/{len(sources)})")
            try:
                yield from _read_source(source, converter, report, frame_files)
            except NotEpisodesError as error:
                if source.path == path and len(sources) == 1:
                    raise
                skipped.append((source, str(error.args[0])))
        if len(skipped) == len(sources) and not (report.read and not sources):
            # The file that the user most likely meant is in a format that has a reader.
            causes = [cause for _, cause in sorted(skipped, key=lambda each: not each[0].format)]
            raise BadInputError(f"{path} holds no episodes: {(causes or ['it is empty'])[0]}")
        for source, cause in skipped:
            report.skipped[str(source.path)] = cause.removeprefix(str(source.path)).lstrip(": ")
    for path in frame_files:
        report.skipped.pop(str(path), None)


def _read_source(
    source: Source, converter: Converter, report: ImportReport, frame_files: set[Path]
) -> list[Episode]:
    ignored: dict[str, None] = {}
    episodes: list[Episode] = []
    rows = 0
    with reading(source.path), ExitStack() as files:
        for table in source.read(files, ignored.setdefault):
            rows += max((*shape_of(column), 0)[0] for column in table.columns.values())
            if rows > ROW_LIMIT:
                raise BadInputError(f"{source.path} has more than {ROW_LIMIT:,} steps; split it")
            episodes += converter.convert(table, source.path)
            frame_files.update(table.files)
    if not episodes:
        raise NotEpisodesError(f"{source.path} has no steps, or only blank frames; check it")
    frames = [each.frames for each in episodes]
    report.read.append(SourceReport(source.path, source.format, frames, list(ignored)))
    return episodes


def _compare(episode: Episode, store: Store | None, options: Options, report: ImportReport) -> bool:
    """Report what adding the episode does, and return whether the options rename its driver."""
    old = episode
    if store is not None and store.has(episode.id) and episode.id not in store.damaged:
        old = store[episode.id]
    renamed = options.driver not in (None, old.driver)
    renamed |= options.name not in (None, old.driver_name)
    if old is episode:
        report.added.append(episode.id)
        return renamed
    ours, theirs = (with_history(each.labels, each.info) for each in (old, episode))
    merged = merge_labels(ours, theirs, max(old.frames, episode.frames))
    report.notes += [f"episode {old.short_id}: {conflict}" for conflict in merged.conflicts()]
    changed = renamed or merged != ours or episode.frames > old.frames
    (report.updated if changed else report.present).append(episode.id)
    return renamed
