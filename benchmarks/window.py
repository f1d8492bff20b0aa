"""Times the real window under Xvfb, while the embedded trainer works on the same cores.

    python -m benchmarks.window [--laps 3] [--method p3o]

The scripted driver drives. Real key taps, each shorter than a tick, take over now and then.
It needs Linux, Xvfb and xdotool.
"""

import ctypes
import os
import resource
import statistics
import subprocess
import tempfile
import threading
import time
from bisect import bisect
from collections import defaultdict
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import tyro

from p3o_datasets import open_store
from p3o_recorder.application import Application
from p3o_recorder.link import open_link
from p3o_recorder.options import DriveOptions
from p3o_recorder.recording.pacing import StopSignal
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.ui.window import Window
from p3o_teleop.envs.target import load_target
from p3o_teleop.protocol.messages import State
from p3o_teleop.spec import FPS
from p3o_teleop.utils.processes import P3O
from tests.commands import p3o_json
from tests.recorder.desktop import Desktop, wait_until

TAP_EVERY_SECONDS = 0.913
"""Not a whole number of ticks, so that taps fall all over the tick."""
UP_KEYCODE = 111


class Tick(NamedTuple):
    began: float
    recorded: float
    by_key: bool
    stage: str
    previews: int


def seconds_to_open(desktop: Desktop, store: Path) -> tuple[float, float]:
    """From launching `p3o drive` to a window, and to a car on the line."""
    launched = time.perf_counter()
    command = [*P3O, "drive", "--variant=env6", f"--store={store}", f"--workspace={store}-runs"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        desktop.focus_window()
        shown = time.perf_counter() - launched
        wait_until(store.exists)
        ready = time.perf_counter() - launched
        process.terminate()
    return shown, ready


def tap_keys(taps: list[float], done: threading.Event) -> None:
    """Notes the moment at which the X server has taken each tap."""
    x11, xtest = ctypes.CDLL("libX11.so.6"), ctypes.CDLL("libXtst.so.6")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))
    while not done.wait(TAP_EVERY_SECONDS):
        for down in (True, False):
            xtest.XTestFakeKeyEvent(display, UP_KEYCODE, down, 0)
        x11.XSync(display, False)
        taps.append(time.perf_counter())
    x11.XCloseDisplay(display)


def note_ticks(app: Application, recorder: Recorder, ticks: list[Tick]) -> None:
    tick, link = app.tick, recorder.link

    def noting() -> None:
        began = time.perf_counter()
        tick()
        if link.status.state is State.FINISHED and len(ticks) % FPS == 0:
            link.restart()  # The trainer must be busy to the end.
        if recorder.session.frames:
            by_key = recorder.session.driver == "human"
            stage = link.status.stage if link.status.state is State.TRAINING else link.status.state
            ticks.append(
                Tick(began, time.perf_counter(), by_key, stage or "new run", link.previews)
            )

    app.tick = noting


def drive(desktop: Desktop, options: DriveOptions) -> tuple[Application, list[Tick], list[float]]:
    ticks, taps, done = [], [], threading.Event()
    with ExitStack() as stack:
        link = stack.enter_context(open_link("embedded", options.workspace))
        window = stack.enter_context(Window("p3o drive", ""))
        app = Application(window, StopSignal(), stack, options, link)
        recorder = app.start_recording(load_target("env6"), options.method)
        app.open("Drive")
        desktop.focus_window()
        wait_until(lambda: link.status.state is State.TRAINING and link.previews)
        note_ticks(app, recorder, ticks)
        threading.Thread(target=tap_keys, args=(taps, done)).start()
        stack.callback(done.set)
        app.run()
    return app, ticks, taps


def report_keys(ticks: list[Tick], taps: list[float]) -> None:
    starts = [tick.began for tick in ticks]
    answers = [(tap, ticks[bisect(starts, tap)]) for tap in taps if tap < starts[-1]]
    delays = [1000 * (tick.recorded - tap) for tap, tick in answers]
    print(f"taps in the very next action: {sum(t.by_key for _, t in answers)} of {len(answers)}")
    print(f"tap to frame: median {statistics.median(delays):.0f} ms, most {max(delays):.0f} ms")


def report_previews(ticks: list[Tick]) -> None:
    seconds, previews = defaultdict(float), defaultdict(int)
    for before, after in pairwise(ticks):
        seconds[after.stage] += after.began - before.began
        previews[after.stage] += after.previews - before.previews
    for stage, spent in seconds.items():
        print(f"previews a second, {stage} ({spent:.0f} s): {previews[stage] / spent:.1f}")


def main(laps: int = 3, method: str = "p3o-repaint") -> None:
    with tempfile.TemporaryDirectory() as scratch, Desktop() as desktop:
        folder = Path(scratch)
        os.environ.update(desktop.environment, P3O_HOME=str(folder / "home"))
        store = folder / "store"
        # A lap that is there from the start keeps the trainer busy during the first timed one.
        p3o_json("drive", "--driver=scripted", "--headless", "--trainer=none", f"--store={store}")
        options = DriveOptions(
            store=store, workspace=folder, driver="scripted", laps=laps, seed=0, method=method
        )
        app, ticks, taps = drive(desktop, options)
        stored = sum(episode.info.frames for episode in open_store(store)[1:])
        openings = [seconds_to_open(desktop, folder / f"store-{each}") for each in range(3)]
    pacer = app.pacer
    print(f"ticks within 5 ms: {1 - pacer.late_ticks / pacer.ticks:.2%} of {pacer.ticks}")
    print(f"99th percentile of lateness: {pacer.tick_ms_p99} ms")
    print(f"frames stored: {stored}; stored but not shown: {pacer.skipped_pictures}")
    report_keys(ticks, taps)
    report_previews(ticks)
    shown, ready = map(statistics.median, zip(*openings, strict=True))
    print(f"window open after {shown:.2f} s, ready to drive after {ready:.2f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
