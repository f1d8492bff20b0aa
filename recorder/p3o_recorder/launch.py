"""Runs the application, or a headless recording, for each command."""

from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from p3o_datasets import open_store
from p3o_datasets.commands.arguments import find_episode, require_episodes
from p3o_recorder.application import Application
from p3o_recorder.link import open_link, open_watch
from p3o_recorder.options import DEFAULT_VARIANT, DriveOptions
from p3o_recorder.recording.pacing import Pacer, StopSignal
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.screens.replay.screen import ReplayScreen
from p3o_recorder.ui.window import Window
from p3o_teleop.envs.target import Target, load_target
from p3o_teleop.errors import BadInputError


class DriveReport(Struct, frozen=True):
    store: Path
    episodes: int = 0
    """The number of episodes that were kept."""
    episode_ids: tuple[str, ...] = ()
    ticks: int = 0
    """The number of ticks on which a frame was recorded."""
    late_ticks: int = 0
    tick_ms_p99: float = 0.0
    skipped_pictures: int = 0
    previews: int = 0
    run: str | None = None
    takeover_frames: int = 0
    """The number of kept frames in which the person or the supervisor had taken over."""


def run_drive(
    options: DriveOptions, target: Target | None, window: Window | None, stop: StopSignal
) -> DriveReport:
    with ExitStack() as resources:
        link = None
        if options.trainer != "none":
            link = resources.enter_context(
                open_link(
                    options.trainer,
                    options.workspace,
                    options.device,
                    options.variant,
                    options.source,
                )
            )
        if window is None:
            recorder = resources.enter_context(
                Recorder(options, target or load_target(DEFAULT_VARIANT), link)
            )
            pacer = Pacer(paced=options.realtime)
            recorder.run_headless(pacer, stop)
            recorder.await_trainer(stop)
        else:
            with window:
                app = Application(window, stop, resources, options, link)
                if target or options.corrections:
                    app.start_recording(target or load_target(DEFAULT_VARIANT), options.method)
                    app.open("Drive")
                else:
                    app.recall_choices()
                app.run()
            if app.recorder is None:
                return DriveReport(options.store)
            recorder, pacer = app.recorder, app.pacer
            if options.seconds or options.laps or options.corrections:
                recorder.report_trainer()
    return _report(recorder, pacer)


def _report(recorder: Recorder, pacer: Pacer) -> DriveReport:
    link, kept = recorder.link, recorder.session.kept
    return DriveReport(
        store=recorder.options.store,
        episodes=len(kept),
        episode_ids=tuple(lap.id for lap in kept),
        ticks=pacer.ticks,
        late_ticks=pacer.late_ticks,
        tick_ms_p99=pacer.tick_ms_p99,
        skipped_pictures=pacer.skipped_pictures,
        previews=link.previews if link else 0,
        run=link.status.run if link and link.status.run else None,
        takeover_frames=sum(lap.corrected_frames for lap in kept),
    )


def run_watch(
    target: str | None,
    against: Path | None,
    variant: str | None,
    source: str | None,
    stop: StopSignal,
) -> None:
    given = [load_target(variant)] if variant else []
    if given and not given[0].variant.environment:
        raise BadInputError("a run is watched in its own variant; --variant is for a FILE.py:NAME")
    fix = "use a desktop, or score the run with `p3o eval`"
    with ExitStack() as resources:
        link = resources.enter_context(open_watch(target, against, source))
        with Window("p3o watch", fix) as window:
            app = Application(window, stop, resources, DriveOptions())
            app.targets += given
            watch = app.follow(link)
            watch.rival = f"run {against.resolve().name}" if against else None
            app.open("Watch")
            app.run()


def run_replay(
    path: Path,
    episode: str | None,
    variant: str | None,
    run: str | None,
    source: str | None,
    stop: StopSignal,
) -> None:
    if source and not run:
        raise BadInputError("--source has no effect without --run; drop --source")
    store, redraw_in = open_store(path), load_target(variant) if variant else None
    require_episodes(store)
    first = find_episode(store, episode) if episode else None
    fix = f"`p3o data` lists, labels and exports {path} without one"
    with ExitStack() as resources:
        link = resources.enter_context(open_watch(run, source=source)) if run else None
        window = resources.enter_context(Window("p3o replay", fix))
        app = Application(window, stop, resources, DriveOptions(store=path), store=store)
        screen = app.open("Replay")
        assert isinstance(screen, ReplayScreen)
        screen.editor.run(screen.editor.start_at, first, redraw_in)
        if link:
            app.follow(link)
            screen.toggle_agent()
        app.run()
