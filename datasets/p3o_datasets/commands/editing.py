"""Commands that change a store: its labels, its drivers' names, its bin, and merging."""

import re
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from tyro.conf import DisallowNone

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
    labels_document,
    parse_span,
)
from p3o_datasets.commands.inspection import episode_table
from p3o_datasets.store import merging, suggestions
from p3o_datasets.store.episode import SHORT_ID, Episode
from p3o_datasets.store.labels import BAD, GOOD, Field, Labels, Range, fold
from p3o_datasets.store.schema import DriverKind
from p3o_datasets.store.store import Store, open_store
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.errors import suggest as suggest_spelling
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count, one_line


def _describe(labels: Labels) -> str:
    driver = " ".join(filter(None, (labels.driver, labels.driver_name)))
    return ", ".join(filter(None, (labels.summary(), driver and f"driver {driver}"))) or "no labels"


def _edit(
    store: Store,
    episodes: list[Episode],
    edit: Callable[[Labels], Labels],
    json: bool,
    resolve: Collection[Field] = (),
) -> None:
    edited = [(each, store.edit_labels(each.id, edit, resolve)) for each in episodes]
    document = {
        "episodes": [{"id": each.id, "labels": labels_document(labels)} for each, labels in edited]
    }
    lines = [f"{each.short_id}: {_describe(labels)}" for each, labels in edited]
    console.report(document, "\n".join(map(one_line, lines)), json=json)


def label(
    store: StorePath,
    episode: OneEpisode,
    tags: Tags = (),
    /,
    frames: Text = None,
    note: Text = None,
    remove: bool = False,
    name: Text = None,
    driver: DisallowNone[DriverKind | None] = None,
    json: bool = False,
) -> None:
    """Tag an episode or some of its frames. Frames tagged "bad" stay out of training.

    Args:
        store: A store's folder.
        episode: An id, a prefix of one, or "last".
        tags: "good", "bad" or your own. A word such as 400:520 is read as --frames.
        frames: START:STOP, counted from 0 and excluding STOP. If omitted, all frames are tagged.
        note: Text to keep with the episode, or with the frames.
        remove: Remove these tags instead, or every tag if none is named.
        name: Change the name of the episode's driver.
        driver: Change the kind of the episode's driver.
        json: Write one JSON document.
    """
    opened = open_store(store)
    found = find_episode(opened, episode)
    tags, frames = _split_frames(found, tags, frames, remove)
    span = None if frames is None else parse_span(frames, found.frames)
    given: dict[Field, str | None] = {"driver": driver, "driver_name": name}
    changes = {field: value for field, value in given.items() if value is not None}
    if not all(tag.strip() for tag in tags) or not (tags or remove or changes or note is not None):
        raise BadInputError('there is nothing to label with; give a tag such as "bad", or --note')
    if span and changes:
        raise BadInputError("--name and --driver apply to a whole episode; leave out the frames")
    if remove and (changes or (span and note is not None)):
        raise BadInputError("--remove removes only tags; give the other options in a new command")
    if not remove and {GOOD, BAD} <= set(map(fold, tags)):
        raise BadInputError('"good" and "bad" replace each other; give one of them')
    if remove and span and (whole := [t for t in found.labels.tags if fold(t) in map(fold, tags)]):
        raise BadInputError(f'"{whole[0]}" is on the whole episode; remove it without the frames')
    if note is not None and not span:
        changes["note"] = note

    def edit(labels: Labels) -> Labels:
        if remove:
            for tag in tags or [None]:
                labels = labels.without(tag, span)
        elif span:
            for tag in tags or ["note"]:
                labels = labels.with_range(Range(*span, tag, note or ""))
        else:
            for tag in tags:
                labels = labels.with_tag(tag)
        return replace(labels, **{str(field): value for field, value in changes.items()})

    _edit(opened, [found], edit, json, changes)


def _split_frames(
    episode: Episode, words: tuple[str, ...], frames: str | None, remove: bool
) -> tuple[tuple[str, ...], str | None]:
    """Separate the tags from a range of frames that was typed among them."""
    existing = {*episode.labels.tags, *(each.tag for each in episode.labels.ranges)}
    kept = existing if remove else set()
    ranges = [word for word in words if re.fullmatch(r"\d*:\d*", word) and word not in kept]
    tags = tuple(word for word in words if word not in ranges)
    ranges += [] if frames is None else [frames]
    if len(ranges) > 1:
        raise BadInputError(f"{' and '.join(ranges)} are both frames; label one range at a time")
    typed = " ".join(word for word in tags if word not in kept)
    similar = re.search(r"(?<!\S)(\d{1,9})\s*(?:[-:,\u2013 ]|\.\.|to)\s*(\d{1,9})(?!\S)", typed)
    if similar and int(similar[1]) < int(similar[2]) <= episode.frames:
        raise BadInputError(f'"{similar[0]}" looks like frames; write {similar[1]}:{similar[2]}')
    return tags, next(iter(ranges), None)


def rename(store: StorePath, old: str, new: str, /, json: bool = False) -> None:
    """Rename a driver in all of their episodes.

    Args:
        store: A store's folder.
        old: The driver's name now, or else the name of a hand-in.
        new: The name to give.
        json: Write one JSON document.
    """
    opened = open_store(store)
    episodes, hand_ins = opened.everything(), opened.hand_ins()
    found = [each for each in episodes if fold(each.driver_name) == fold(old)] or [
        each for each in episodes if fold(old) in map(fold, hand_ins.get(each.id, ()))
    ]
    if not found:
        names = {each.driver_name for each in episodes}.union(*hand_ins.values()) - {""}
        fix = suggest_spelling(old, sorted(names)) if names else 'give "" for unnamed episodes'
        raise BadInputError(f'no driver or hand-in is called "{old}"; {fix}')
    _edit(opened, found, partial(replace, driver_name=new), json, ["driver_name"])


def suggest(
    store: StorePath, episodes: Episodes = (), /, accept: bool = False, json: bool = False
) -> None:
    """Find idle starts, and driving that is off the road, spinning or the wrong way.

    Args:
        store: A store's folder.
        episodes: Ids, prefixes of ids, or "last". If omitted, all episodes are used.
        accept: Label what is found as bad, marked as automatic.
        json: Write one JSON document.
    """
    opened = open_store(store)
    found, lines = [], []
    with console.progress_bar() as bar:
        named = bar.track(find_episodes(opened, episodes) or opened, description="looking")
        for each in intact(named, console.say):
            ranges = suggestions.pending(suggestions.suggest_labels(each), each.labels, each.frames)
            if accept:
                opened.edit_labels(each.id, partial(suggestions.accept, suggestions=ranges))
            found.append({"id": each.id, "suggestions": ranges})
            lines += [f"{each.short_id}  {one.start}:{one.stop}  {one.note}" for one in ranges]
    outcome = "labelled bad" if accept else "found; --accept labels them bad"
    lines.append(f"{count(len(lines), 'automatic suggestion')} {outcome}")
    console.report({"episodes": found, "accepted": accept}, "\n".join(lines), json=json)


def trim(store: StorePath, episode: OneEpisode, frames: Frames, /, json: bool = False) -> None:
    """Keep only some of an episode's frames for training. The others stay in the store.

    Args:
        store: A store's folder.
        episode: An id, a prefix of one, or "last".
        frames: START:STOP of the frames to keep. Either may be left out, and ":" keeps all again.
        json: Write one JSON document.
    """
    opened = open_store(store)
    found = find_episode(opened, episode)
    span = parse_span(frames, found.frames)
    _edit(opened, [found], partial(replace, trim=span), json, ("trim_start", "trim_stop"))


def _set_deleted(store: Path, episodes: tuple[str, ...], deleted: bool, json: bool) -> None:
    opened = open_store(store)
    if not episodes:
        raise BadInputError(f"name the episodes by id; `p3o data list {store}` shows them")
    binned = [each.id for each in opened.everything() if each.labels.deleted]
    if not deleted and "last" in episodes:
        if not binned:
            raise BadInputError(f"the bin of {store} is empty, so there is nothing to restore")
        episodes = tuple(binned[-1] if each == "last" else each for each in episodes)
    _edit(opened, find_episodes(opened, episodes), partial(replace, deleted=deleted), json)


def delete(store: StorePath, episodes: Episodes, /, json: bool = False) -> None:
    """Move episodes to the bin, which `list --deleted` shows.

    Args:
        store: A store's folder.
        episodes: Ids, prefixes of ids, or "last".
        json: Write one JSON document.
    """
    _set_deleted(store, episodes, True, json)


def restore(store: StorePath, episodes: Episodes, /, json: bool = False) -> None:
    """Bring episodes back from the bin.

    Args:
        store: A store's folder.
        episodes: Ids, prefixes of ids, or "last" for the newest in the bin.
        json: Write one JSON document.
    """
    _set_deleted(store, episodes, False, json)


def empty_bin(store: StorePath, /, yes: bool = False, json: bool = False) -> None:
    """List the episodes in the bin, ask, and then remove their frames permanently.

    Args:
        store: A store's folder.
        yes: Do not ask.
        json: Write one JSON document.
    """
    opened = open_store(store)
    opened.writable()
    binned = [each for each in opened.everything() if each.labels.deleted]
    if binned:
        console.say(
            f"These will be removed permanently:\n{episode_table(binned, opened.hand_ins())}"
        )
        if not yes and not _confirmed():
            raise BadInputError("nothing was removed; answer yes, or add --yes")
    # An episode may have been restored while the question was waiting.
    removed = [each.id for each in binned if each in opened and opened[each.id].labels.deleted]
    for episode_id in removed:
        opened.remove(episode_id, keep_labels=True)
    console.report({"removed": removed}, f"{count(len(removed))} removed", json=json)


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        return False
    console.say("Remove them? Type yes or no.")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def merge(
    store: StorePath, sources: tuple[Path, ...], /, name_drivers: bool = False, json: bool = False
) -> None:
    """Copy other stores' episodes into a store, and combine their labels.

    Args:
        store: The store to add to. It is made if it is missing.
        sources: The hand-ins, as folders or zips that hold stores, or one folder or zip of them.
        name_drivers: Name each episode's driver after its hand-in, so ada.zip gives "ada".
        json: Write one JSON document.
    """
    if not sources:
        raise BadInputError(f"name the stores to copy from, as in `p3o data merge {store} a.zip`")
    report = merging.merge(store, sources, name_drivers=name_drivers)
    failed = [f"{each.source}: {each.cause}" for each in report.failed]
    copied = report.added + report.extended + report.repaired + report.present
    if len(sources) == len(failed) == 1 and not copied and not store.exists():
        raise BadInputError(failed[0])
    lines = [f"note: {note}" for note in report.notes]
    for key, names in report.shared.items():
        lines.append(f"shared: episode {key[:SHORT_ID]} is in {' and '.join(names)}")
    for key, conflicts in report.conflicts.items():
        lines += [f"conflict: episode {key[:SHORT_ID]}: {each}" for each in conflicts]
    for line in lines + [f"not merged: {each}" for each in failed]:
        console.say(one_line(line))
    totals = [f"{count(len(report.added))} added to {store}"]
    totals += [f"{len(report.extended)} lengthened"] * bool(report.extended)
    totals += [f"{len(report.repaired)} repaired"] * bool(report.repaired)
    console.report(report, ", ".join([*totals, f"{len(report.present)} there already"]), json=json)
    if failed:
        raise P3OError(f"{count(len(failed), 'item')} could not be merged; the rest were")
