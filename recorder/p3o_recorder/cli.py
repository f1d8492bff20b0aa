"""The commands that open a window: `drive`, `watch`, `replay` and `demo`."""

from pathlib import Path
from typing import Annotated

import tyro

from p3o_recorder.options import DEFAULT_STORE, DriveOptions
from p3o_recorder.recording.pacing import StopSignal
from p3o_recorder.ui.window import Window, has_display
from p3o_teleop.envs.target import load_target
from p3o_teleop.protocol.options import Device
from p3o_teleop.spec import FPS
from p3o_teleop.utils import console
from p3o_teleop.utils.console import count

DEMO_VARIANT = "chase"
"""Its camera is tilted, so the source policy drives badly in it even in its own colours."""


def drive(options: Annotated[DriveOptions, tyro.conf.arg(name="")]) -> None:
    """Drive, record episodes, and watch the agent learn from them."""
    options.check()
    target = None if options.variant is None else load_target(options.variant)
    with StopSignal() as stop:
        fix = "use a desktop, or record with --driver scripted --headless"
        window = None if options.headless else Window("p3o drive", fix)
        from p3o_recorder.launch import run_drive

        report = run_drive(options, target, window, stop)
    lines = [f"Kept {count(report.episodes)} in {options.store}"]
    if options.corrections:
        lines.append(f"The scripted supervisor took over for {report.takeover_frames / FPS:.1f} s")
    if report.run:
        lines.append(f"The run is {report.run}")
    console.report(report, "\n".join(lines), json=options.json)


def watch(
    target: str | None = None,
    /,
    against: Path | None = None,
    variant: str | None = None,
    source: str | None = None,
) -> None:
    """Watch the agent drive beside its learning curve.

    Args:
        target: A run's folder, or the HOST:PORT of a `p3o serve`. By default, your own running
            trainer, or else the newest run.
        variant: FILE.py:NAME, if the run is in an environment of your own.
        against: The folder of another run, which the agent races on the same tracks.
        source: The FILE.py:NAME that the run was given, if its source is a ForeignPolicy.
    """
    from p3o_recorder.launch import run_watch

    with StopSignal() as stop:
        run_watch(target, against, variant, source, stop)


def demo(
    variant: str = DEMO_VARIANT,
    out: Path | None = None,
    headless: bool = False,
    device: Device = "auto",
    json: bool = False,
) -> None:
    """Record one lap with the scripted driver, train on it, and score the agent.

    Args:
        variant: A built-in name, a TOML file or FILE.py:NAME.
        out: The folder for the store, the run, a GIF and a curve. Nothing in it is overwritten.
        headless: Do not open a window. This is automatic if there is no display.
        device: The device to train on.
        json: Print the result as JSON.
    """
    from p3o_recorder.demo import run_demo

    with StopSignal() as stop:
        report = run_demo(variant, out, device, stop, seen=not headless and has_display())
    console.report(report, report.summary(), json=json)


def replay(
    store: Path = DEFAULT_STORE,
    /,
    episode: str | None = None,
    variant: str | None = None,
    run: str | None = None,
    source: str | None = None,
) -> None:
    """Play, label and trim recorded episodes. F1 in the window lists the keys.

    Args:
        store: A store's folder, or a zip of it, which can be watched but not labelled.
        episode: The id of the episode to open, or a prefix of it. If omitted, the newest opens.
        variant: Redraw the episodes in this variant or FILE.py:NAME, if their tracks are known.
        run: Draw the actions of this run's agent over the driver's.
        source: The FILE.py:NAME that --run was given, if its source is a ForeignPolicy.
    """
    from p3o_recorder.launch import run_replay

    with StopSignal() as stop:
        run_replay(store, episode, variant, run, source, stop)
