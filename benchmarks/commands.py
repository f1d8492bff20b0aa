"""Each command's time and memory, from launch to exit, on a usual input and on ten times that.

    python -m benchmarks.commands [--quick]

The commands that open a window or listen have benchmarks of their own. Linux and macOS.
"""

import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import tyro

from benchmarks.launching import launch
from p3o_datasets import open_store

LAPS, TRACKS, UPDATES, CELLS = 2, 10, 10, 2
ONCE = ("--help", "variants", "variants env6 --out look.png", "completion bash", "doctor")
QUICK = (
    "drive --headless",
    "data list",
    "data summary",
    "data rename",
    "data verify --quick",
    "data merge",
    "data export, zip",
    "transfer --offline",
    "export",
    "eval --video",
)


def save_as_a_course(store):
    Path("course").mkdir()
    frames = ((e.observation(t), e.actions[t]) for e in open_store(store) for t in range(e.frames))
    for number, (observation, action) in enumerate(frames):
        np.save(f"course/observation_{number}.npy", observation)
        np.save(f"course/action_{number}.npy", action)


def commands(times, quick):
    """Yield names and commands. Each must run before the next is requested."""
    scripted = "drive --driver scripted --headless --trainer none --seed 0 --store laps"
    yield "drive --headless", f"{scripted} --laps {LAPS * times} --name Scripted"
    yield "data list", "data list laps"
    yield "data summary", "data summary laps"
    yield "data rename", "data rename laps Scripted Renamed"
    yield "data label", "data label laps last good"
    yield "data suggest", "data suggest laps"
    yield "data verify --quick", "data verify laps --quick"
    yield "data verify", "data verify laps"
    yield "data merge", "data merge copy laps"
    for name in ("zip", "npz", "minari", "diffusion-policy"):
        yield f"data export, {name}", f"data export laps --format {name} --out out.{name}"
    yield "data export --variant", "data export laps --format zip --out fog.zip --variant fog"
    yield "data import, npz", "data import out.npz --store from-npz"
    yield "data import, minari", "data import out.minari --store from-minari"
    if not quick:
        save_as_a_course("laps")
    yield "data import, npy", "data import course --store from-npy --variant env6"
    yield "data gif", f"data gif laps last --out lap.gif --frames :{100 * times}"
    yield "transfer --offline", "transfer laps --out run --offline"
    yield "export", "export run --out policy.onnx"
    yield "eval --video", f"eval run --tracks {times} --video drive.mp4"
    yield "leaderboard", f"leaderboard laps --out clones --tracks {2 * times}"
    yield "eval", f"eval run --tracks {TRACKS * times}"
    yield "eval --engine fast", f"eval run --tracks {10 * TRACKS * times} --engine fast"
    yield "pretrain", f"pretrain --out source-run --settings updates {UPDATES * times}"
    seeds = list(range(CELLS * times))
    Path("grid.toml").write_text(f'variants = "env6"\nframes = 10_000\ntracks = 2\nseeds = {seeds}')
    yield "experiment", "experiment grid.toml --out grid"
    yield "report", "report grid"


def measure(times, quick):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return {
            name: launch(*command.split())
            for name, command in commands(times, quick)
            if name in QUICK or not quick
        }


def main(quick: bool = False) -> None:
    """Args:
    quick: Time only a few of the commands, in about three minutes.
    """
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for command in ONCE:
            print(f"{command}: {launch(*command.split(), check=False).seconds:.2f} s")
    usual, tenfold = measure(1, quick), measure(10, quick)
    for name, both in ((name, (usual[name], tenfold[name])) for name in usual):
        cells = (f"{each.seconds:.1f} s, {each.megabytes:.0f} MB" for each in both)
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    tyro.cli(main)
