"""`p3o demo`: one scripted lap through a real store and a real trainer, scored before and after."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import msgspec
import pygame
from msgspec import Struct
from pygame import FRect

from p3o_recorder.application import Application
from p3o_recorder.link import Link, LocalPreviews, open_link
from p3o_recorder.notices import Notice
from p3o_recorder.options import DriveOptions
from p3o_recorder.recording.pacing import Pacer, StopSignal
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.ui import theme
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.curve import draw_curve, summarise
from p3o_recorder.ui.scene import FrameBuffer, save_shots, shots_of
from p3o_recorder.ui.window import Window
from p3o_teleop.envs.target import load_target
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol.options import Device
from p3o_teleop.utils import console
from p3o_teleop.utils.files import DATA_HOME
from p3o_teleop.utils.processes import run_p3o

TRACKS = 5
GOOD_SCORE = 880
"""Training stops once the agent scores this much on the fast simulator."""
LEAST_SECONDS, MOST_SECONDS = 8, 45
"""The limits on training time. Step 1 is often enough, but the demo shows step 2 as well."""
RESULT_SECONDS = 8
"""How long the window shows the result, if nobody has touched it."""
_SCORING = f"Scoring the agent on {TRACKS} unseen tracks, on Gymnasium's engine…"


class DemoReport(Struct, frozen=True):
    store: Path
    run: Path
    score_before: float
    score_after: float
    previews: int
    gif: Path
    curve: Path

    def summary(self) -> str:
        return (
            f"{_outcome(self.score_before, self.score_after)}\n"
            f"store  {self.store}\nrun    {self.run}\nGIF    {self.gif}\ncurve  {self.curve}\n"
            "`p3o watch RUN` shows that run driving, and `p3o drive` lets you be the teacher."
        )


class _Evaluation(Struct):
    mean: float


def _outcome(before: float, after: float) -> str:
    return (
        f"One lap took the agent from {before:.0f} to {after:.0f} "
        f"(Gymnasium's engine, mean of {TRACKS} unseen tracks)."
    )


def _score(policy: str, variant: str) -> float:
    """Score a policy in another process, because the recorder never imports torch."""
    output = run_p3o("eval", policy, f"--variant={variant}", f"--tracks={TRACKS}", "--json")
    return msgspec.json.decode(output, type=_Evaluation).mean


def fresh_folder(out: Path | None) -> Path:
    """Return `out` if it is missing or empty, and otherwise a new folder inside it."""
    if out and out.is_file():
        raise BadInputError(f"--out {out} is a file; give a folder")
    if out and not any(out.glob("*")):
        return out
    folders = ((out or DATA_HOME) / f"demo-{number}" for number in count(1))
    return next(folder for folder in folders if not folder.exists())


class Demo:
    """Call `tick` 50 times a second, until it has a `report`."""

    def __init__(
        self, recorder: Recorder, link: Link, folder: Path, pool: ThreadPoolExecutor
    ) -> None:
        self._recorder, self._link, self._folder, self._pool = recorder, link, folder, pool
        self._variant = str(recorder.options.variant)
        self._buffer, target = FrameBuffer(), load_target(self._variant)
        self._local = LocalPreviews(link, target) if target.variant.environment else None
        self._before = pool.submit(_score, "source", self._variant)
        self._after: Future[float] | None = None
        self._report: Future[DemoReport] | None = None

    @property
    def report(self) -> DemoReport | None:
        return self._report.result() if self._report and self._report.done() else None

    @property
    def scoring(self) -> bool:
        return self._after is not None

    def tick(self) -> None:
        link = self._link
        if self._report is None and self._recorder.laps_done:
            if self._local:
                self._local.renew()
                if self._local.failure:
                    raise P3OError(self._local.failure)
            if link.preview:
                self._buffer.add(*shots_of(link.preview))
        if self._after is None:
            self._recorder.require_trainer()
            if self._recorder.laps_done and (self._recorder.trained or self._has_learned()):
                link.pause()
                self._after = self._pool.submit(_score, link.status.run, self._variant)
        elif self._report is None and self._after.done() and self._buffer.rows:
            self._report = self._pool.submit(self._write_up, self._after.result())

    def _has_learned(self) -> bool:
        summary = summarise(self._link.curve)
        return summary.seconds >= LEAST_SECONDS and (summary.best or 0) >= GOOD_SCORE

    def _write_up(self, after: float) -> DemoReport:
        link, gif, curve = self._link, self._folder / "agent.gif", self._folder / "curve.png"
        save_shots(gif, self._recorder.session.variant, list(self._buffer.rows))
        before, run = self._before.result(), Path(link.status.run)
        return DemoReport(
            self._recorder.options.store, run, before, after, link.previews, gif, curve
        )


def _save_curve(path: Path, link: Link) -> None:
    canvas = Canvas(pygame.Surface((theme.WIDTH, theme.HEIGHT)))
    canvas.clear()
    box = FRect(0, 0, theme.WIDTH, theme.HEIGHT).inflate(-2 * theme.MARGIN, -2 * theme.MARGIN)
    draw_curve(canvas, box, link.curve, link.status.lap_score)
    pygame.image.save(canvas.surface, path)


class _DemoApplication(Application):
    """Turns to the agent after the lap, and closes by itself unless somebody has used it."""

    demo: Demo
    _closes_at = math.inf

    @property
    def done(self) -> bool:
        return time.monotonic() > self._closes_at and not self.controls.touched

    def tick(self) -> None:
        super().tick()
        self.demo.tick()
        assert self.recorder and self.watch
        if self.recorder.laps_done and self.recorder.scripted:
            self.recorder.scripted = None
            self.open("Watch")
        if report := self.demo.report:
            self._closes_at = min(self._closes_at, time.monotonic() + RESULT_SECONDS)
            self.watch.headline = Notice(
                _outcome(report.score_before, report.score_after), "success"
            )
        elif self.demo.scoring:
            self.watch.headline = Notice(_SCORING)


def _run_headless(recorder: Recorder, demo: Demo, stop: StopSignal) -> None:
    console.say("The scripted driver drives a lap…")
    recorder.run_headless(Pacer(paced=False), stop)
    pacer = Pacer()
    for words, over in (("Training on it…", lambda: demo.scoring), (_SCORING, lambda: demo.report)):
        console.say(words)
        with console.progress_bar() as bar:
            bar.add_task("", total=None)
            while not (over() or stop.requested):
                pacer.wait()
                recorder.tick(None)
                demo.tick()


def run_demo(
    variant_name: str, out: Path | None, device: Device, stop: StopSignal, *, seen: bool
) -> DemoReport:
    target, folder = load_target(variant_name), fresh_folder(out).absolute()
    options = DriveOptions(
        variant_name, folder / "store", driver="scripted", laps=1, seed=0, seconds=MOST_SECONDS
    )
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        link = stack.enter_context(open_link("embedded", folder, device, variant_name))
        if seen:
            with Window("p3o demo", "add --headless") as window:
                app = _DemoApplication(window, stop, stack, options, link)
                demo = app.demo = Demo(app.start_recording(target, None), link, folder, pool)
                app.open("Drive")
                app.run()
        else:
            recorder = stack.enter_context(Recorder(options, target, link))
            demo = Demo(recorder, link, folder, pool)
            _run_headless(recorder, demo, stop)
    if demo.report is None:
        raise P3OError(f"the demo was stopped before its end; what it recorded is in {folder}")
    _save_curve(demo.report.curve, link)
    return demo.report
