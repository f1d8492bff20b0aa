"""Commands that change labels. None of them touches a frame."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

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
from p3o_datasets.store import suggestions
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import Labels, Range
from p3o_datasets.store.store import Store, open_store
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count, one_line


def _edit(
    store: Store, episodes: list[Episode], edit: Callable[[Labels], Labels], json: bool
) -> None:
    edited = [(each, store.edit_labels(each.id, edit)) for each in episodes]
    document = {
        "episodes": [{"id": each.id, "labels": labels.content()} for each, labels in edited]
    }
    lines = [f"{each.short_id}: {labels.summary() or 'no labels'}" for each, labels in edited]
    console.report(document, "\n".join(map(one_line, lines)), json=json)


def label(
    store: StorePath,
    episode: OneEpisode,
    tags: Tags = (),
    /,
    frames: Text = None,
    note: Text = None,
    remove: bool = False,
    json: bool = False,
) -> None:
    """Tag an episode or some of its frames. Frames tagged "bad" stay out of training.

    Args:
        store: A store's folder.
        episode: An id, the start of one, or "last".
        tags: "good", "bad" or your own.
        frames: START:STOP, counted from 0 and not including STOP. Default: the whole episode.
        note: Text to keep with the episode, or with the frames.
        remove: Take these tags off instead, or every tag if none is named.
        json: Write one JSON document.
    """
    opened = open_store(store)
    found = find_episode(opened, episode)
    span = None if frames is None else parse_span(frames, found.frames)
    if not all(tag.strip() for tag in tags) or not (tags or remove or note is not None):
        raise BadInputError('there is nothing to label with; give a tag such as "bad", or --note')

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
        return labels if span or note is None else replace(labels, note=note)

    _edit(opened, [found], edit, json)


def suggest(
    store: StorePath, episodes: Episodes = (), /, accept: bool = False, json: bool = False
) -> None:
    """Find idle starts, and driving that is off the road, spinning or the wrong way.

    Args:
        store: A store's folder.
        episodes: Ids, their starts, or "last". Default: every episode.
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
        episode: An id, the start of one, or "last".
        frames: START:STOP of the frames to keep. Either may be left out, and ":" keeps all again.
        json: Write one JSON document.
    """
    opened = open_store(store)
    found = find_episode(opened, episode)
    span = parse_span(frames, found.frames)
    _edit(opened, [found], partial(replace, trim=None if span == (0, found.frames) else span), json)


def _set_deleted(store: Path, episodes: tuple[str, ...], deleted: bool, json: bool) -> None:
    opened = open_store(store)
    if not episodes:
        raise BadInputError(f"name the episodes by id; `p3o data list {store}` shows them")
    _edit(opened, find_episodes(opened, episodes), partial(replace, deleted=deleted), json)


def delete(store: StorePath, episodes: Episodes, /, json: bool = False) -> None:
    """Move episodes to the bin, which `list --deleted` shows.

    Args:
        store: A store's folder.
        episodes: Ids, their starts, or "last".
        json: Write one JSON document.
    """
    _set_deleted(store, episodes, True, json)


def restore(store: StorePath, episodes: Episodes, /, json: bool = False) -> None:
    """Bring episodes back from the bin.

    Args:
        store: A store's folder.
        episodes: Ids, or their starts.
        json: Write one JSON document.
    """
    _set_deleted(store, episodes, False, json)
