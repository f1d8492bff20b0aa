"""The commands that import and export episodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict
from tyro.conf import DisallowNone, arg

from p3o_datasets.commands.arguments import (
    Episodes,
    Frames,
    OneEpisode,
    StorePath,
    Tags,
    Text,
    find_episode,
    find_episodes,
    intact,
    parse_span,
)
from p3o_datasets.formats import exporting, importing
from p3o_datasets.formats.actions import parse_action_map
from p3o_datasets.formats.converting import Options
from p3o_datasets.store import simulation
from p3o_datasets.store.episode import SHORT_ID, Episode
from p3o_datasets.store.schema import NAME_LIMIT, DriverKind
from p3o_datasets.store.store import open_store
from p3o_teleop.envs.target import Target, load_target
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count, one_line

LINES_SHOWN = 20


def _shorten(lines: Iterable[str]) -> list[str]:
    shown = [one_line(line) for line in dict.fromkeys(lines)]
    rest = len(shown) - LINES_SHOWN
    return shown[:LINES_SHOWN] + [f"and {rest:,} more, which --json lists"] * (rest > 0)


def _report(document: dict[str, object], text: str, notes: list[str], json: bool) -> None:
    for line in _shorten(f"note: {note}" for note in notes):
        console.say(line)
    console.report(document | {"notes": list(dict.fromkeys(notes))}, text, json=json)


def _target(typed: str | None) -> Target | None:
    return None if typed is None else load_target(typed)


def import_episodes(
    paths: tuple[Path, ...],
    /,
    store: StorePath,
    variant: Text = None,
    driver: DisallowNone[DriverKind | None] = None,
    name: Text = None,
    stride: DisallowNone[int | None] = None,
    actions: Annotated[tuple[str, ...], arg(metavar="gymnasium | N=STEER,GAS,BRAKE ...")] = (),
    frame_after_action: bool = False,
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Import npz, npy, pickle and HDF5 files, images with a CSV, and Minari or Zarr datasets.

    Args:
        paths: Files or folders. Folders are searched with all their subfolders.
        store: The store to add to. It is made if it is missing.
        variant: The variant that the frames show: env1 for stock CarRacing, or FILE.py:NAME for
            your own environment. p3o's own exports keep theirs.
        driver: Who drove. Frames that an agent drove are not imitated. Importing again with
            another value corrects it.
        name: The driver's name. Importing again with another name corrects it.
        stride: 10 if only every tenth frame was kept. If omitted, it is read from the files.
        actions: What discrete actions mean: "gymnasium" for CarRacing-v3's five, or a mapping
            such as 0=0,0,0 1=-1,0,0.
        frame_after_action: Each row holds the frame that its action produced, not the frame that
            the driver saw.
        dry_run: Read and check everything, and report it, without changing the store.
        json: Write one JSON document.
    """
    if not paths:
        raise BadInputError("name a file or folder to import")
    if stride is not None and not 1 <= stride <= 1000:
        raise BadInputError(f"--stride {stride} is not from 1 to 1000; 1 means every frame")
    if name is not None and len(name) > NAME_LIMIT:
        raise BadInputError(f"--name is longer than {NAME_LIMIT} characters; shorten it")
    mapping = parse_action_map(actions) if actions else None
    if target := _target(variant):
        target.check()
    options = Options(
        target.variant if target else None, driver, name, stride, mapping, frame_after_action
    )
    report = importing.import_episodes(paths, store, options, dry_run=dry_run)
    would = "would be " * dry_run
    summary = f"{count(len(report.added))} {would}added to {store}, "
    summary += f"{len(report.updated)} {would}updated, " * bool(report.updated)
    summary += f"{len(report.present)} there already"
    lines = [*_shorten(_read_lines(report)), *_shorten(_skipped_lines(report)), summary]
    _report(asdict(report) | {"dry_run": dry_run}, "\n".join(lines), report.notes, json)


def _read_lines(report: importing.ImportReport) -> Iterator[str]:
    for each in report.read:
        amount = f"{count(len(each.episode_frames))}, {count(sum(each.episode_frames), 'frame')}"
        keys = each.ignored_keys[:LINES_SHOWN] + ["..."] * (len(each.ignored_keys) > LINES_SHOWN)
        ignored = f"; ignored keys: {', '.join(keys)}" * bool(keys)
        yield f"read {each.path} ({each.format}): {amount}{ignored}"


def _skipped_lines(report: importing.ImportReport) -> Iterator[str]:
    """Yield one line for the files in a folder that were skipped for the same reason."""
    groups: dict[tuple[Path, str], list[str]] = defaultdict(list)
    for path, reason in report.skipped.items():
        groups[Path(path).parent, reason].append(path)
    for (_, reason), (first, *others) in groups.items():
        names = ", ".join(Path(each).name for each in others) if len(others) < 4 else ""
        more = f" and {names or count(len(others), 'more file')}" * bool(others)
        yield f"skipped {first}{more}: {'it ' * (not reason.startswith(('it', 'line')))}{reason}"


def export(
    store: StorePath,
    /,
    format: exporting.Format,
    out: Path,
    episodes: Episodes = (),
    only: Tags = (),
    usable: bool = False,
    variant: Text = None,
    json: bool = False,
) -> None:
    """Export episodes losslessly. Nothing is ever overwritten.

    Args:
        store: A store's folder, or a zip of it.
        format: "zip" is the store itself as one file, with its bin.
        out: The file or folder to make.
        episodes: Ids, prefixes of ids, or "last". If omitted, all episodes are exported.
        only: Export only the episodes with one of these tags or drivers' names.
        usable: Export only the frames that training would use. Each stretch becomes an episode.
        variant: Redraw the episodes in this variant.
        json: Write one JSON document.
    """
    opened, other = open_store(store), _target(variant)
    notes = [f"left out: {cause}" for cause in opened.damaged.values()]
    named = find_episodes(opened, episodes) or (opened.everything() if format == "zip" else opened)
    for word in only:
        if not any(each.picked([word]).any() for each in named):
            raise BadInputError(f'no such episodes have the tag or driver "{word}"; check --only')
    with console.progress_bar() as bar:
        picked = bar.track([e for e in named if e.picked(only).any()], description="checking")
        chosen = [e for e in intact(picked, notes.append) if not usable or e.usable(only).any()]
    if episodes and (unmet := {each.id for each in named} - {each.id for each in chosen}):
        notes += [f"left out: episode {each[:SHORT_ID]} has no such frames" for each in unmet]
    if not chosen:
        cause = notes[0] if notes else f"see `p3o data list {store}`"
        raise BadInputError(f"{store} has no such episodes to export; {cause}")
    drawn = simulation.redraw_all(chosen, other) if other else chosen
    written = []
    if not usable and format != "zip" and not all(each.usable().all() for each in chosen):
        notes.append('"usable" marks the frames that training would use; --usable keeps only those')

    def prepared() -> Iterator[Episode]:
        with console.progress_bar() as bar:
            for each in bar.track(drawn, len(chosen), description="exporting"):
                for part in simulation.usable_parts(each, only) if usable else [each]:
                    written.append(part.id)
                    yield part

    exporting.export(prepared(), format, out, notes.append)
    line = f"{count(len(written))} exported to {out}"
    _report({"out": out, "episodes": written}, line, notes, json)


def gif(
    store: StorePath,
    episode: OneEpisode,
    /,
    out: Path,
    frames: Frames = ":",
    variant: Text = None,
    json: bool = False,
) -> None:
    """Save an episode, or some of its frames, as a GIF at real speed.

    Args:
        store: A store's folder, or a zip of it.
        episode: An id, a prefix of one, or "last".
        out: The file to make.
        frames: START:STOP of the frames to save.
        variant: Redraw the episode in this variant.
        json: Write one JSON document.
    """
    found = find_episode(open_store(store), episode)
    span, other = parse_span(frames, found.frames), _target(variant)
    exporting.export_gif(found, out, span, other)
    console.report({"out": out}, f"saved {out}", json=json)
