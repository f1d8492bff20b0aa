"""Times recording, step 1 and scoring beside version 0.1.0, from launch to exit.

    git worktree add ../baseline 0237c80
    python -m benchmarks.baseline ../baseline [--only drive]

Machines differ twofold, so read the ratios. Linux and macOS.
"""

import json
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Literal, get_args

import tyro

from benchmarks.launching import launch

Part = Literal["drive", "transfer", "eval"]
DRIVE = "drive --driver scripted --headless --trainer none --variant env1 --seed 0"


def run(command, checkout=None):
    return launch(*command.split(), "--json", checkout=checkout)


def report(name, old, new):
    ratio = old.seconds / new.seconds
    print(f"{name}: {old.seconds:.1f} s before, {new.seconds:.1f} s now, {ratio:.2f}×", flush=True)


def main(
    checkout: Path, /, only: tuple[Part, ...] = get_args(Part), laps: int = 20, tracks: int = 100
) -> None:
    """Args:
    checkout: A folder with version 0.1.0.
    only: The commands to time.
    laps: The number of laps to record.
    tracks: The number of tracks to score. Both versions score the old version's policy.
    """
    checkout = checkout.absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if "drive" in only:
            driving = f"{DRIVE} --laps {laps} --store"
            new, old = run(f"{driving} new-laps"), run(f"{driving} old-laps", checkout)
            report(f"drive --headless --laps {laps}", old, new)
        if "transfer" in only or "eval" in only:
            run(f"{DRIVE} --store lap", checkout)
            old = run("transfer lap --out old-run --method p3o-repaint-step1", checkout)
        if "transfer" in only:
            report("step 1", old, run("transfer lap --out new-run --offline"))
        if "eval" in only:
            scoring = f"eval old-run --tracks {tracks}"
            old, new = run(scoring, checkout), run(scoring)
            report(f"eval --tracks {tracks}", old, new)
            pairs = zip(*(json.loads(each.output)["scores"] for each in (old, new)), strict=True)
            print(f"identical scores: {sum(a == b for a, b in pairs)} of {tracks}")


if __name__ == "__main__":
    tyro.cli(main)
