"""`p3o leaderboard`: trains a behavioural clone of each driver in a store, and ranks the clones."""

import re
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from p3o_datasets import Episode, open_store
from p3o_datasets.commands.arguments import intact
from p3o_datasets.commands.inspection import by_driver, report_rows, require_one_format
from p3o_teleop.envs.target import ENGINE_NAMES, Engine, load_target
from p3o_teleop.errors import BadInputError, P3OError, TooLowError
from p3o_teleop.protocol.options import Device
from p3o_teleop.spec import FPS, TEST_SEEDS
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count, one_line
from p3o_teleop.utils.files import require_unused

LEAST_SECONDS = 5
"""A driver with less usable driving than this is listed as too short. A lap takes 20 s or more."""


def leaderboard(
    store: Path,
    /,
    *,
    out: Path,
    variant: str | None = None,
    tracks: int = 20,
    engine: Engine = "gymnasium",
    updates: int | None = None,
    seed: int = 0,
    device: Device = "auto",
    csv: bool = False,
    json: bool = False,
) -> None:
    """Train a clone of each named driver with --method bc, and rank the clones on test tracks.

    Args:
        store: A store's folder, or a zip of it.
        out: A new folder, which gets one run for each driver.
        variant: Use only the episodes in this variant. If omitted, each driver's variant is used.
        tracks: The number of test tracks on which each clone is scored.
        engine: Score on Gymnasium's Box2D, or on the fast simulator.
        updates: The number of gradient steps for each clone. If omitted, it is as in --method bc.
        seed: The seed for training, which is the same for every clone.
        device: Where the networks are trained.
        csv: Write CSV, for a spreadsheet.
        json: Write one JSON document.
    """
    require_one_format(csv, json)
    require_unused(out)
    if not 1 <= tracks <= len(TEST_SEEDS):
        raise BadInputError(f"--tracks is {tracks}; give 1 to {len(TEST_SEEDS):,}")
    if (updates is not None and updates < 1) or not 0 <= seed < 2**32:
        raise BadInputError("give at least 1 for --updates, and 0 to 4,294,967,295 for --seed")
    target = None if variant is None else load_target(variant)
    wanted = target.variant if target else None
    opened = open_store(store)
    drivers = by_driver(opened)
    notes = [f"left out: {cause}" for cause in opened.damaged.values()]
    if unnamed := drivers.pop("", []):
        notes.append(f"left out: {count(len(unnamed))} with no driver's name")
    if not drivers:
        raise BadInputError(f"{store} has no named driver; use `p3o data merge --name-drivers`")
    from p3o_trainer import evaluate, transfer

    def clone(name: str, episodes: list[Episode], run: Path) -> dict[str, Any]:
        chosen = [each for each in episodes if wanted in (None, each.variant)]
        whole = list(intact(chosen, lambda line: notes.append(f"{name}: {line}")))
        seconds = sum(int(each.usable().sum()) * each.stride for each in whole) / FPS
        if seconds < LEAST_SECONDS:
            where = f" in {wanted.name}" if wanted else ""
            raise P3OError(
                f"only {seconds:.1f} s of usable driving{where}; {LEAST_SECONDS} s are needed"
            )
        settings: dict[str, float] = {} if updates is None else {"updates": updates}
        with suppress(TooLowError):  # A clone that drives badly is ranked like any other.
            transfer(
                store,
                run,
                method="bc",
                only=f"driver:{name}",
                variant=target,
                seed=seed,
                device=device,
                settings=settings,
            )
        scores = evaluate(run, target, tracks=tracks, engine=engine)
        return {
            "driver": name,
            "score": round(scores.mean, 1),
            "ci95": None if scores.ci95 is None else round(scores.ci95, 1),
            "variant": whole[0].variant.name,
            "minutes": round(seconds / 60, 2),
            "run": str(run),
        }

    rows, failed = [], {}
    for number, (name, episodes) in enumerate(drivers.items(), 1):
        console.say(one_line(f"driver {number} of {len(drivers)}: {name}"))
        folder = f"{number}-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:40]}".rstrip("-")
        try:
            with redirect_stdout(sys.stderr):
                rows.append(clone(name, episodes, out / folder))
        except P3OError as error:
            failed[name] = str(error)

    rows.sort(key=lambda row: -row["score"])
    ranked = [
        {"rank": 1 + sum(each["score"] > row["score"] for each in rows)} | row for row in rows
    ]
    for line in notes + [f"not ranked: {name}: {cause}" for name, cause in failed.items()]:
        console.say(one_line(line))
    document = {
        "drivers": ranked,
        "failed": failed,
        "notes": notes,
        "tracks": tracks,
        "engine": engine,
    }
    footer = f"Mean and 95% interval over {count(tracks, 'test track')} on {ENGINE_NAMES[engine]}."
    report_rows(document, ranked, footer, csv=csv, json=json)
    if failed:
        raise P3OError(f"{count(len(failed), 'driver')} could not be ranked")
