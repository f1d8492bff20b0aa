"""The arguments that the subcommands share, and the parsing of episode ids and frame ranges."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

from tyro.conf import DisallowNone, arg

from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import Labels, Span
from p3o_datasets.store.schema import DamagedError
from p3o_datasets.store.store import Store
from p3o_teleop.errors import BadInputError

StorePath = Annotated[Path, arg(metavar="STORE")]
OneEpisode = Annotated[str, arg(metavar="ID")]
Episodes = Annotated[tuple[str, ...], arg(metavar="ID ...")]
Tags = Annotated[tuple[str, ...], arg(metavar="TAG ...")]
Frames = Annotated[str, arg(metavar="START:STOP")]
Text = DisallowNone[str | None]
"""An optional text, in which the word None has no special meaning."""


def find_episode(store: Store, typed: str) -> Episode:
    """Find an episode by its id, the start of its id, or "last". Ids are found in the bin too."""
    if typed == "last" and store:
        return store[-1]
    start = typed.strip().lower()
    matches = [each for each in store.ids() if start and each.startswith(start)]
    if len(matches) != 1:
        cause = f"{len(matches)} episodes start with" if matches else "no episode starts with"
        raise BadInputError(f"{cause} {typed!r}; `p3o data list {store.path}` shows their ids")
    return store[matches[0]]


def labels_document(labels: Labels) -> dict[str, object]:
    """Return labels in the form that `--json` writes, which leaves out their history."""
    return {"revision": labels.revision, **labels.content(), "conflicts": labels.conflicts()}


def find_episodes(store: Store, typed: Sequence[str]) -> list[Episode]:
    """Return each of the named episodes once."""
    return list({each.id: each for each in (find_episode(store, one) for one in typed)}.values())


def intact(episodes: Iterable[Episode], note: Callable[[str], None]) -> Iterator[Episode]:
    """Yield the episodes that are not damaged, and pass a line about each other one to `note`."""
    for episode in episodes:
        try:
            episode.check()
        except DamagedError as error:
            note(f"left out: {error}")
        else:
            yield episode


def parse_span(typed: str, frames: int) -> Span:
    """Read START:STOP, where either may be left out."""
    match = re.fullmatch(r"\s*([0-9]{0,9})\s*[:-]\s*([0-9]{0,9})\s*", typed)
    if not match:
        raise BadInputError(f"{typed!r} is not a range of frames; write START:STOP, as in 50:200")
    start, stop = int(match[1] or 0), int(match[2] or frames)
    if not start < stop <= frames:
        raise BadInputError(f"frames {start}:{stop} are not a range within 0:{frames}; choose one")
    return start, stop


def require_episodes(store: Store) -> None:
    """Refuse a store that has nothing to show, even in its bin."""
    if not store.everything():
        cause = next(iter(store.damaged.values()), "it has no episodes")
        raise BadInputError(f"{store.path}: {cause}; record one with `p3o drive`")
