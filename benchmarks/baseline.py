"""Times recording, step 1 and scoring beside version 0.1.0, from launch to exit.

    git worktree add ../baseline 0237c80
    python -m benchmarks.baseline ../baseline

Machines differ twofold, so read the ratios. Linux and macOS.
"""

import json
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median

import tyro

from benchmarks.launching import launch
from p3o_trainer.bench.measurements import plain_loop

DRIVE = "drive --driver scripted --headless --trainer none --variant env1 --seed 0"
PLAIN_TRACKS = 2


def run(command, checkout=None):
    return launch(*command.split(), "--json", checkout=checkout)


def report(name, old, new):
    print(f"{name}: {old:.1f} s before, {new:.1f} s now, {old / new:.2f}×", flush=True)


def report_against_plain_loop(policy, result):
    scores, started = json.loads(result.output)["scores"], time.perf_counter()
    plain = plain_loop(policy, min(PLAIN_TRACKS, len(scores)))
    seconds = (time.perf_counter() - started) / len(plain)
    print(
        f"eval of {policy}: {result.seconds:.1f} s, {seconds * len(scores) / result.seconds:.1f}× "
        f"a plain loop ({seconds:.1f} s a track); same scores: {plain == scores[: len(plain)]}",
        flush=True,
    )


def main(checkout: Path, /, laps: int = 20, tracks: int = 100, repeats: int = 3) -> None:
    """Args:
    checkout: A folder with version 0.1.0.
    laps: The number of laps to record.
    tracks: The number of tracks to score.
    repeats: The number of times to run the offline transfer.
    """
    checkout = checkout.absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run(f"{DRIVE} --store old-lap", checkout)
        old = run("transfer old-lap --out colour-prompt --method p3o-repaint-step1", checkout)
        new = [run(f"transfer old-lap --out road-prompt-{i} --offline") for i in range(repeats)]
        report("step 1", old.seconds, median(each.seconds for each in new))

        scoring = f"eval colour-prompt --tracks {tracks}"
        old, new = run(scoring, checkout), run(scoring)
        report(scoring, old.seconds, new.seconds)
        pairs = zip(*(json.loads(each.output)["scores"] for each in (old, new)), strict=True)
        print(f"identical scores: {sum(a == b for a, b in pairs)} of {tracks}")
        report_against_plain_loop("colour-prompt", new)
        report_against_plain_loop("road-prompt-0", run(f"eval road-prompt-0 --tracks {tracks}"))

        driving = f"{DRIVE} --laps {laps} --store"
        old, new = run(f"{driving} old-laps", checkout), run(f"{driving} laps")
        report(f"drive --headless --laps {laps}", old.seconds, new.seconds)


if __name__ == "__main__":
    tyro.cli(main)
