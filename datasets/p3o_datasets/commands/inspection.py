"""The commands that list, summarise and verify a store."""

import io
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from csv import writer as csv_writer
from typing import Any

from rich.cells import cell_len

from p3o_datasets.commands.arguments import StorePath, Tags, labels_document
from p3o_datasets.store import verification
from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import fold
from p3o_datasets.store.schema import DamagedError
from p3o_datasets.store.store import open_store
from p3o_datasets.store.suggestions import off_road
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count, one_line

Cell = str | int | float | None

_FIELDS = "id", "frames", "score", "seed", "driver", "driver_name", "ending", "stride"


def report_rows(
    document: object, rows: Sequence[Mapping[str, Cell]], footer: str, *, csv: bool, json: bool
) -> None:
    """Write a command's result as a table, as CSV, or as the JSON document."""
    if csv:
        sys.stdout.buffer.write(_csv(rows))
        sys.stdout.flush()
    else:
        console.report(document, "\n".join(filter(None, [_table(rows), footer])), json=json)


def require_one_format(csv: bool, json: bool) -> None:
    if csv and json:
        raise BadInputError("--csv and --json both write the result; give one of them")


def _table(rows: Sequence[Mapping[str, Cell]]) -> str:
    """Pad the cells directly, because a rich table takes a second to lay out a thousand rows."""
    body = [["-" if cell is None else one_line(str(cell)) for cell in row.values()] for row in rows]
    lines = [[name.replace("_", " ") for name in rows[0]], *body] if rows else []
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def _csv(rows: Sequence[Mapping[str, Cell]]) -> bytes:
    file = io.StringIO()
    lines = [list(rows[0]), *(map(_as_text, row.values()) for row in rows)] if rows else []
    csv_writer(file).writerows(lines)
    text = file.getvalue()
    # Excel reads anything but ASCII as UTF-8 only if the file starts with a byte-order mark.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _as_text(cell: Cell) -> Cell:
    """Put an apostrophe before text that a spreadsheet would read as a formula, number or date."""
    if not isinstance(cell, str):
        return cell
    text = one_line(cell)
    is_formula = fold(text).startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula or re.fullmatch(r"[\d\W]+|\d+[eE]\d+", text) else text


def _document(episode: Episode, hand_ins: list[str]) -> dict[str, Any]:
    return {name: getattr(episode, name) for name in _FIELDS} | {
        "started": episode.info.started,
        "variant": episode.variant.name,
        "conversion": episode.info.conversion,
        "hand_ins": hand_ins,
        "labels": labels_document(episode.labels),
    }


def _episode_rows(
    episodes: Sequence[Episode], hand_ins: Mapping[str, list[str]], *, csv: bool = False
) -> list[dict[str, Cell]]:
    rows = []
    for each in episodes:
        started = time.localtime(each.info.started)
        row: dict[str, Cell] = {
            "id": each.id if csv else each.short_id,
            "recorded": time.strftime("%Y-%m-%dT%H:%M:%S" if csv else "%Y-%m-%d %H:%M", started),
            "variant": each.variant.name,
            "driver": each.describe_driver(),
            "seed": each.seed,
            "frames": each.frames,
            "score": None if each.score is None else round(each.score, 2 if csv else None),
            "ending": each.ending,
        }
        if csv:
            row |= {"seconds": each.seconds, "driver_kind": each.driver}
        if csv or hand_ins:
            row["hand_in"] = ", ".join(hand_ins.get(each.id, ()))
        rows.append(row | {"labels": each.labels.summary()})
    return rows


def episode_table(episodes: Sequence[Episode], hand_ins: Mapping[str, list[str]]) -> str:
    return _table(_episode_rows(episodes, hand_ins))


def list_episodes(
    store: StorePath,
    /,
    only: Tags = (),
    deleted: bool = False,
    csv: bool = False,
    json: bool = False,
) -> None:
    """List a store's episodes, oldest first.

    Args:
        store: A store's folder, or a zip of it.
        only: List only the episodes with one of these tags or drivers' names.
        deleted: List the bin instead.
        csv: Write CSV, for a spreadsheet.
        json: Write one JSON document.
    """
    require_one_format(csv, json)
    opened = open_store(store)
    for cause in opened.damaged.values():
        console.say(f"left out: {cause}")
    episodes = [
        each
        for each in opened.everything()
        if each.labels.deleted == deleted and each.picked(only).any()
    ]
    for each in episodes:
        for conflict in each.labels.conflicts():
            console.say(one_line(f"conflict: episode {each.short_id}: {conflict}"))
    hand_ins = opened.hand_ins()
    listed = [_document(each, hand_ins.get(each.id, [])) for each in episodes]
    total = f"{count(len(episodes))}, {count(sum(each.frames for each in episodes), 'frame')}"
    rows = _episode_rows(episodes, hand_ins, csv=csv)
    report_rows({"episodes": listed, "damaged": opened.damaged}, rows, total, csv=csv, json=json)


def by_driver(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    """Group episodes by their driver's name, ignoring case. Unnamed episodes are under ""."""
    groups: dict[str, list[Episode]] = {}
    for each in episodes:
        groups.setdefault(fold(each.driver_name), []).append(each)
    return {groups[key][0].driver_name.strip(): groups[key] for key in sorted(groups)}


def _summary_row(name: str, episodes: list[Episode], damaged: dict[str, str]) -> dict[str, Cell]:
    lap_times, seconds, outside, placed, kinds, readable = [], 0.0, 0, 0, set(), 0
    for each in map(Episode.copy, episodes):
        try:
            drivers, poses = each.drivers, each.poses
        except DamagedError as error:
            damaged[each.id] = str(error)
            continue
        own = drivers != "agent"
        readable += 1
        kinds |= set(drivers[own].tolist())
        seconds += each.seconds * float(own.mean())
        lap_times += [each.seconds] * (each.ending == "lap" and bool(own.all()))
        if poses is not None and each.seed is not None:
            outside += int(off_road(poses[:-1], each.seed)[0][own].sum())
            placed += int(own.sum())
    return {
        "driver": name or None,
        "kind": ", ".join(sorted(kinds)),
        "episodes": readable,
        "laps": len(lap_times),
        "minutes": round(seconds / 60, 2),
        "best_seconds": min(lap_times, default=None),
        "off_road_percent": round(100 * outside / placed, 1) if placed else None,
    }


def summary(store: StorePath, /, csv: bool = False, json: bool = False) -> None:
    """Show each driver's laps, minutes of driving, best lap time and share off the road.

    Args:
        store: A store's folder, or a zip of it.
        csv: Write CSV, for a spreadsheet.
        json: Write one JSON document.
    """
    require_one_format(csv, json)
    opened = open_store(store)
    damaged = dict(opened.damaged)
    with console.progress_bar() as bar:
        groups = bar.track(by_driver(opened).items(), description="reading")
        rows = [_summary_row(name, episodes, damaged) for name, episodes in groups]
    for cause in damaged.values():
        console.say(f"left out: {cause}")
    document = {"drivers": rows, "damaged": damaged}
    report_rows(document, rows, count(len(rows), "driver"), csv=csv, json=json)


def verify(
    store: StorePath, /, quick: bool = False, repair: bool = False, json: bool = False
) -> None:
    """Check every checksum and length, and simulate each recorded episode again.

    Args:
        store: A store's folder, or a zip of it.
        quick: Leave out the simulation, which takes a few seconds a lap.
        repair: First rewrite damaged Zarr metadata, and set damaged labels aside.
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
