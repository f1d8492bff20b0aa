"""Commands that move episodes between stores and tools."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import asdict

from p3o_datasets.commands.arguments import Episodes, Frames, OneEpisode, StorePath, Tags, Text
from p3o_datasets.commands.selection import find_episode, find_episodes, intact, parse_span
from p3o_datasets.formats import exporting, importing
from p3o_datasets.store import simulation
from p3o_datasets.store.episode import SHORT_ID, Episode
from p3o_datasets.store.schema import DriverKind
from p3o_datasets.store.store import create_store, open_store
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count, one_line
from p3o_teleop.variants import load_variant

NOTES_SHOWN = 20


def _report(document: dict[str, object], line: str, notes: list[str], json: bool) -> None:
    notes = list(dict.fromkeys(notes))
    for note in notes[:NOTES_SHOWN]:
        console.say(one_line(f"note: {note}"))
    if len(notes) > NOTES_SHOWN:
        console.say(f"and {len(notes) - NOTES_SHOWN} more notes, which --json lists")
    console.report(document | {"notes": notes}, line, json=json)


def _report_merged(merged: importing.Merged, store: Path, notes: list[str], json: bool) -> None:
    line = f"{count(len(merged.added))} added to {store}, {len(merged.present)} there already"
    replaced = [
        f"episode {key[:SHORT_ID]} took newer labels in place of: {old.summary()}"
        for key, old in merged.replaced_labels.items()
    ]
    _report(asdict(merged), line, [*notes, *replaced, *merged.damaged.values()], json)
    if merged.damaged:
        raise P3OError(f"{count(len(merged.damaged), 'damaged episode')} could not be copied")


def merge(store: StorePath, sources: tuple[Path, ...], /, json: bool = False) -> None:
    """Copy other stores' episodes into a store. Of an episode's labels, the newer stand.

    Args:
        store: The store to add to. It is made if it is missing.
        sources: Stores, as folders or zips. They are not changed.
        json: Write one JSON document.
    """
    if not sources:
        raise BadInputError(f"name the stores to copy from, as in `p3o data merge {store} a.zip`")
    opened = [open_store(source) for source in sources]
    _report_merged(importing.merge(create_store(store), opened), store, [], json)


def import_laps(
    paths: tuple[Path, ...],
    /,
    store: StorePath,
    variant: Text = None,
    driver: DriverKind = "unknown",
    name: str = "",
    stride: int | None = None,
    json: bool = False,
) -> None:
    """Import Minari datasets, npz files, and folders of observation_N.npy and action_N.npy.

    Args:
        paths: Files or folders. Folders are searched all the way down.
        store: The store to add to. It is made if it is missing.
        variant: What the frames look like: env1 for stock CarRacing. p3o's own exports know theirs.
        driver: Who drove. Frames that an agent drove are not imitated.
        name: The driver's name.
        stride: 10 if only every tenth frame was kept. Default: as the files are numbered.
        json: Write one JSON document.
    """
    if not paths:
        raise BadInputError("name a file or folder to import")
    if stride is not None and stride < 1:
        raise BadInputError(f"--stride {stride} is too small; give 1 if every frame was kept")
    facts = importing.Facts(load_variant(variant) if variant else None, driver, name, stride)
    notes: list[str] = []
    _report_merged(importing.import_laps(paths, store, facts, notes.append), store, notes, json)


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
        episodes: Ids, their starts, or "last". Default: every episode.
        only: Just the episodes with one of these tags or drivers' names.
        usable: Just the frames that training would use, each run of them as an episode.
        variant: Redraw the episodes in this variant.
        json: Write one JSON document.
    """
    opened, other = open_store(store), load_variant(variant) if variant else None
    notes = [f"left out: {cause}" for cause in opened.damaged.values()]
    named = find_episodes(opened, episodes) or (opened.everything() if format == "zip" else opened)
    with console.progress_bar() as bar:
        picked = bar.track([e for e in named if e.picked(only).any()], description="checking")
        chosen = [e for e in intact(picked, notes.append) if not usable or e.usable(only).any()]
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
        episode: An id, the start of one, or "last".
        out: The file to make.
        frames: START:STOP.
        variant: Redraw the episode in this variant.
        json: Write one JSON document.
    """
    found = find_episode(open_store(store), episode)
    span, other = parse_span(frames, found.frames), load_variant(variant) if variant else None
    exporting.export_gif(found, out, span, other)
    console.report({"out": out}, f"saved {out}", json=json)
