"""Puts the parts together for each command, and takes them apart in the right order."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec import Struct

from p3o_datasets import open_store
from p3o_datasets.commands.selection import find_episode, require_episodes
from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.profiles import Profile
from p3o_recorder.link import open_link, open_watch
from p3o_recorder.notices import Notices
from p3o_recorder.options import DEFAULT_VARIANT, DriveOptions
from p3o_recorder.recording.pacing import Pacer, StopSignal
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.screens.drive import DriveScreen
from p3o_recorder.screens.home import HomeScreen
from p3o_recorder.screens.replay.editor import Editor
from p3o_recorder.screens.replay.screen import ReplayScreen
from p3o_recorder.screens.watch import WatchScreen
from p3o_recorder.ui.app import App
from p3o_recorder.ui.scene import Shot
from p3o_recorder.ui.window import Window
from p3o_teleop.envs.target import load_target
from p3o_teleop.sim.scene import Scene
from p3o_teleop.variants import Variant, load_variant

COMPILING = "Compiling the simulator. This happens only once."


class DriveReport(Struct, frozen=True):
    store: Path
    episodes: int = 0
    """How many were kept."""
    episode_ids: tuple[str, ...] = ()
    ticks: int = 0
    """Those on which a frame was recorded."""
    late_ticks: int = 0
    tick_ms_p99: float = 0.0
    skipped_pictures: int = 0
    previews: int = 0
    run: str | None = None


def _compile() -> None:
    target = load_target(DEFAULT_VARIANT)
    env = target.make_env()
    env.reset(seed=0)
    if pose := env.pose:
        Shot(0, 0, 0, pose, pose).draw(Scene(target.variant))


def open_app(window: Window, stop: StopSignal, options: DriveOptions) -> App:
    """Load every kernel that a tick will need, with the window alive meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(_compile)
        wait([compiling], timeout=1.5)
        while wait([compiling], timeout=0.1).not_done:
            window.announce(COMPILING)
        compiling.result()
    profile = Profile(options.dead_zone, options.curve)
    return App(window, Controls(Notices(), profile, gentle=options.throttle == "gentle"), stop)


def run_drive(
    options: DriveOptions, variant: Variant | None, window: Window | None, stop: StopSignal
) -> DriveReport:
    with ExitStack() as stack:
        link = None
        if options.trainer != "none":
            link = stack.enter_context(open_link(options.trainer, options.workspace))
        app = open_app(stack.enter_context(window), stop, options) if window else None
        if app and not variant:
            home = HomeScreen(DEFAULT_VARIANT)
            app.run(home)
            variant = home.choice
        if stop.requested:
            return DriveReport(options.store)
        recorder = stack.enter_context(
            Recorder(options, load_target(variant or DEFAULT_VARIANT), link)
        )
        pacer = app.pacer if app else Pacer(paced=options.realtime)
        if app:
            app.run(DriveScreen(recorder, app.controls))
        else:
            recorder.run_headless(pacer, stop)
            recorder.await_trainer(stop)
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
    )


def run_watch(target: str | None, stop: StopSignal) -> None:
    fix = "use a desktop, or score the run with `p3o eval`"
    with open_watch(target) as link, Window("p3o watch", fix) as window:
        app = open_app(window, stop, DriveOptions())
        app.run(WatchScreen(link, app.controls.notices))


def run_replay(path: Path, episode: str | None, variant: str | None, stop: StopSignal) -> None:
    store, redraw_in = open_store(path), load_variant(variant) if variant else None
    require_episodes(store)
    first = find_episode(store, episode) if episode else None
    with Window("p3o replay", f"`p3o data` lists, labels and exports {path} without one") as window:
        app = App(window, Controls(Notices(), Profile()), stop)
        with closing(Editor(store, app.controls.notices, redraw_in)) as editor:
            if first:
                editor.episodes.in_bin = first.labels.deleted
                editor.relist(follow=first.id)
            app.run(ReplayScreen(editor))
