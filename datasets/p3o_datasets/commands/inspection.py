"""Commands that say what a store holds."""

import time
from collections import Counter
from typing import Any

from rich.cells import cell_len

from p3o_datasets.commands.arguments import StorePath, Tags
from p3o_datasets.store import verification
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.store import open_store
from p3o_teleop.errors import P3OError
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count, one_line

_COLUMNS = ("id", "recorded", "variant", "driver", "seed", "frames", "score", "ending", "labels")
_FIELDS = "id", "frames", "score", "seed", "driver", "driver_name", "ending", "stride"


def _document(episode: Episode) -> dict[str, Any]:
    return {name: getattr(episode, name) for name in _FIELDS} | {
        "started": episode.info.started,
        "variant": episode.variant.name,
        "labels": episode.labels.content(),
    }


def _row(episode: Episode) -> tuple[str, ...]:
    return (
        episode.short_id,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(episode.info.started)),
        one_line(episode.variant.name),
        one_line(episode.driver_name) or episode.driver,
        "-" if episode.seed is None else str(episode.seed),
        str(episode.frames),
        "-" if episode.score is None else f"{episode.score:.0f}",
        episode.ending,
        one_line(episode.labels.summary()),
    )


def _table(rows: list[tuple[str, ...]]) -> str:
    """Padded by hand, because a rich table takes a second to lay out a thousand rows."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    )


def list_episodes(
    store: StorePath, /, only: Tags = (), deleted: bool = False, json: bool = False
) -> None:
    """List a store's episodes, oldest first.

    Args:
        store: A store's folder, or a zip of it.
        only: Just the episodes with one of these tags or drivers' names.
        deleted: List the bin instead.
        json: Write one JSON document.
    """
    opened = open_store(store)
    for cause in opened.damaged.values():
        console.say(f"left out: {cause}")
    episodes = [
        each
        for each in opened.everything()
        if each.labels.deleted == deleted and each.picked(only).any()
    ]
    total = f"{count(len(episodes))}, {count(sum(each.frames for each in episodes), 'frame')}"
    table = f"{_table([_COLUMNS, *map(_row, episodes)])}\n" if episodes else ""
    document = {"episodes": list(map(_document, episodes)), "damaged": opened.damaged}
    console.report(document, table + total, json=json)


def verify(
    store: StorePath, /, quick: bool = False, repair: bool = False, json: bool = False
) -> None:
    """Check every checksum and length, and simulate each recorded episode again.

    Args:
        store: A store's folder, or a zip of it.
        quick: Leave out the simulation, which takes a few seconds a lap.
        repair: First write damaged Zarr metadata again, and empty any damaged labels.
        json: Write one JSON document.
    """
    opened = open_store(store)
    for line in verification.repair(opened) if repair else []:
        console.say(line)
    findings = verification.verify(opened, simulating=not quick)
    counts = Counter(each.status for each in findings)
    lines = [one_line(each.detail) for each in findings if each.status != "ok"]
    lines.append(f"{counts['ok']} ok, {counts['drifted']} drifted, {counts['damaged']} damaged")
    console.report({"ok": not counts["damaged"], "episodes": findings}, "\n".join(lines), json=json)
    if counts["damaged"]:
        raise P3OError(f"{store} is damaged; merge a good copy into it, or try --repair")
