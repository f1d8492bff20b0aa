"""The application: its five screens, and the keys and menus that they share."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from p3o_datasets import Store, require_room_for_store
from p3o_recorder.background import StoreThread, save_in_background
from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import GIF
from p3o_recorder.link import InferenceClient, Link, latest_method, open_link, open_watch
from p3o_recorder.methods import method_info, needs_more_driving
from p3o_recorder.notices import Notices
from p3o_recorder.options import DEFAULT_VARIANT, DriveOptions
from p3o_recorder.recording.autopilots import AgentAutopilot
from p3o_recorder.recording.pacing import StopSignal
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.recording.session import Departure
from p3o_recorder.screens.drive import DriveScreen
from p3o_recorder.screens.home import HomeScreen
from p3o_recorder.screens.replay.agent_actions import AgentActions
from p3o_recorder.screens.replay.editor import Editor
from p3o_recorder.screens.replay.screen import ReplayScreen
from p3o_recorder.screens.watch import WatchScreen
from p3o_recorder.ui import layout
from p3o_recorder.ui.app import AppLoop, KeyBinding, Menu, Screen
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.scene import Shot
from p3o_recorder.ui.window import Window
from p3o_teleop.envs.target import Target, load_target
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import State
from p3o_teleop.protocol.options import DEFAULT_METHOD, METHOD_NAMES
from p3o_teleop.sim.scene import Scene
from p3o_teleop.spec import FPS, Pose
from p3o_teleop.utils.processes import run_p3o
from p3o_teleop.variants import Variant, load_variant

LEAD_TILES = 12
"""A correction starts this many tiles, about a second, before where the agent left the road."""
EXPORTS = {
    "zip": (".zip", "The whole store as one file, to hand in or to merge into another store"),
    "npz": ("-npz", "NumPy arrays"),
    "minari": ("-v0", "A Minari dataset. This needs the minari extra"),
    "diffusion-policy": (".zarr", "A Zarr replay buffer for Diffusion Policy"),
}
"""For each format, the end of the export's name and a description."""


class Application(AppLoop):
    """The recorder and the trainer are started when a screen first needs them.

    Whatever the application opens is closed by `resources`, which should outlive the window.
    """

    def __init__(
        self,
        window: Window,
        stop: StopSignal,
        resources: ExitStack,
        options: DriveOptions,
        link: Link | None = None,
        store: Store | None = None,
    ) -> None:
        tuning = {
            name: value for name in ("dead_zone", "curve") if (value := getattr(options, name))
        }
        self.notices = Notices()
        super().__init__(
            window, Controls(self.notices, tuning, gentle=options.throttle == "gentle"), stop
        )
        self._resources, self._options, self.link = resources, options, link
        self.store = resources.enter_context(
            closing(StoreThread(options.store, self.notices, store))
        )
        window.wait_for(self.store.wait, f"Reading {options.store}…")
        method = None if options.trainer == "none" else options.method or DEFAULT_METHOD
        self.home = HomeScreen(self.store, options.name, method, partial(self._try, self._drive))
        self.targets: list[Target] = []
        """The targets that the user has named. Only these may run code."""
        self.recorder: Recorder | None = None
        self.watch: WatchScreen | None = None
        self.tab = "Home"
        self._screens: dict[str, Screen] = {"Home": self.home}
        self._agent: AgentAutopilot | None = None
        self._tried_tracks: set[int] = set()
        self._ticks = 0
        self.show(self.home)

    @property
    def done(self) -> bool:
        return self.recorder is not None and self.recorder.finished

    def recall_choices(self) -> None:
        """Offer the last driver's name and method on Home, unless the options give them."""
        options, home = self._options, self.home
        driven = [each for each in self.store.episodes if each.driver == "human"]
        home.name = options.name or (driven[-1].driver_name if driven else "")
        if options.trainer == "embedded" and not (options.method or options.source):
            home.method = latest_method(options.workspace) or home.method

    def start_recording(self, target: Target, method: str | None) -> Recorder:
        """Start the recorder and the trainer, or switch them to another variant or method."""
        options = replace(self._options, name=self.home.name, method=method)
        self.targets.append(target)
        if self.recorder:
            self.recorder.switch(target, method)
        else:
            require_room_for_store(options.store)
            if self.link is None and options.trainer != "none":
                self.link = self._resources.enter_context(
                    open_link(options.trainer, options.workspace, options.device)
                )
            recorder = self.window.wait_for(
                partial(Recorder, options, target, self.link), "Starting…"
            )
            self.recorder = self._resources.enter_context(recorder)
        self._load_kernels(target.variant)
        if self.link and (self.watch is None or self.watch.link is not self.link):
            self.watch = self._screens["Watch"] = WatchScreen(self.link, self.notices, self.targets)
        for tab in ("Drive", "Correct"):  # Their GIF buffers hold the last variant's frames.
            self._screens.pop(tab, None)
        self.home.variant = target.variant
        return self.recorder

    def follow(self, link: Link) -> WatchScreen:
        """Show a run that this window does not train on the Watch screen."""
        self._load_kernels(load_variant(DEFAULT_VARIANT))
        self.watch = self._screens["Watch"] = WatchScreen(link, self.notices, self.targets)
        return self.watch

    def open(self, tab: str) -> Screen:
        if tab not in self._screens:
            self._screens[tab] = self._make_screen(tab)
        if self.recorder:
            self.recorder.session.driver_name = self.home.name
            self.home.variant = self.recorder.session.variant
            if self.link and self.link.status.method:
                self.home.method = self.link.status.method
        self.tab = tab
        self.show(self._screens[tab])
        return self.screen

    def tick(self) -> None:
        self._ticks += 1
        if self._ticks % (FPS // 2) == 0:
            self.store.poll()
        if self.recorder:
            self.recorder.sync()
        if self.watch:
            self.watch.history.update(self.watch.link)
        super().tick()

    def draw_header(self, canvas: Canvas) -> None:
        link = self.watch.link if self.watch else None
        variant = link.variant if link and self.tab == "Watch" else self.home.variant
        titles = {"Home": "", "Replay": self.store.path.absolute().name}
        layout.draw_header(canvas, titles.get(self.tab, variant.name if variant else ""))
        layout.draw_tabs(canvas, self._tabs(), self.tab, partial(self._try, self.open))
        if link:
            layout.draw_trainer_state(canvas, link.status)

    def shared_bindings(self) -> list[KeyBinding]:
        tabs, at_home = self._tabs(), self.tab == "Home"
        after, before = (tabs[(tabs.index(self.tab) + step) % len(tabs)] for step in (1, -1))
        table = self._training_bindings() if self.tab != "Replay" else []
        table += self._rival_bindings(self.watch) if self.watch and self.tab == "Watch" else []
        table += [
            KeyBinding(
                "Tab",
                f"Go to {after}",
                partial(self._try, self.open, after),
                "" if at_home else after.lower(),
            ),
            KeyBinding("Shift+Tab", "", partial(self._try, self.open, before)),
        ]
        if self.store.episodes:
            hint = "export" if self.tab in ("Home", "Replay") else ""
            table.append(
                KeyBinding(f"Shift+{GIF}", "Export the episodes", self._choose_export, hint)
            )
        if at_home:
            return [*table, KeyBinding("Esc", "Quit", self._confirm_quit, "quit")]
        return [*table, KeyBinding("Esc", "Go to Home", partial(self.open, "Home"))]

    def _tabs(self) -> list[str]:
        trained = ["Watch", "Correct"] * (self._options.trainer != "none")
        if self.watch and not self.recorder:
            trained = ["Watch"]  # A run that this window only follows cannot be corrected.
        return ["Home", "Drive", *trained, "Replay"]

    def _make_screen(self, tab: str) -> Screen:
        if tab == "Replay":
            editor = self._resources.enter_context(closing(Editor(self.store)))
            return ReplayScreen(editor, self._open_agent_actions)
        recorder = self.recorder or self.start_recording(
            load_target(self.home.variant, self.targets), self.home.method
        )
        if tab == "Watch":
            return self._screens[tab]
        if tab == "Correct" and self.link and self._agent is None:
            self._agent = AgentAutopilot(
                self._resources.enter_context(closing(InferenceClient(self.link)))
            )
        history = self.watch.history if self.watch else None
        agent = self._agent if tab == "Correct" else None
        return DriveScreen(recorder, self.controls, self.store, history, agent)

    def _open_agent_actions(self) -> AgentActions:
        """Use the run that this window trains or follows, or else the newest run."""
        link = self.watch.link if self.watch else self._resources.enter_context(open_watch(None))
        return self._resources.enter_context(closing(AgentActions(InferenceClient(link))))

    def _try(self, action: Callable[..., object], *arguments: object) -> None:
        """Run an action, and show a failure such as a read-only store in the banner."""
        try:
            action(*arguments)
        except (OSError, P3OError) as error:
            self.notices.warn(str(error))

    def _drive(self) -> None:
        self.start_recording(load_target(self.home.variant, self.targets), self.home.method)
        self.open("Drive")

    def _load_kernels(self, variant: Variant) -> None:
        """Draw one frame, so that no tick has to wait for numba."""
        pose = Pose._make([0.0] * len(Pose._fields))
        self.window.wait_for(
            lambda: Shot(0, 0, 0, pose, pose).draw(Scene(variant)),
            "Compiling the simulator. This happens only once.",
        )

    def _training_bindings(self) -> list[KeyBinding]:
        if self.tab == "Home":
            return [
                KeyBinding("M", "Choose the training method", self._choose_method, "method")
            ] * bool(self.home.method)
        if not (self.link and self.watch and self.recorder):
            return []
        link, status, table = self.link, self.link.status, []
        watching = self.tab == "Watch"
        if method_info(status.method).learns_from_driving:
            hinted = watching or not self.recorder.session.frames
            if place := self.watch.history.departure_to_correct(
                self.watch.preview if watching else None
            ):
                text = "Correct the agent just before where it left the road"
                table.append(
                    KeyBinding(
                        "H", text, partial(self._correct_at, place), "correct its mistake" * hinted
                    )
                )
            elif seeds := next((m.worst_tracks for m in link.curve[:-50:-1] if m.worst_tracks), ()):
                text = "Correct the agent on a track where it does worst"
                table.append(
                    KeyBinding("H", text, partial(self._correct_on, seeds), "hard track" * hinted)
                )
        is_stopped = status.state in (State.PAUSED, State.FAILED, State.GONE)
        if is_stopped and not needs_more_driving(status):
            table.append(
                KeyBinding("T", "Resume training", link.resume, "resume training" * watching)
            )
        elif status.state is State.TRAINING:
            table.append(KeyBinding("T", "Pause training", link.pause, "pause training" * watching))
        if status.method:
            table.append(KeyBinding("X", "Restart training", partial(self._confirm_restart, link)))
            table.append(
                KeyBinding(
                    "M", "Choose the training method", self._choose_method, "method" * watching
                )
            )
        return table

    def _rival_bindings(self, watch: WatchScreen) -> list[KeyBinding]:
        status = watch.link.status
        if watch.round is None:
            choose = partial(self._choose_rival, watch)
            return [KeyBinding("V", "Choose whom to race", choose, "race")] * bool(status.rivals)
        if watch.link is not self.link or watch.round >= len(status.rounds):
            return []
        text = "Restore this round's agent. No round is lost"
        return [KeyBinding("B", text, partial(self._restore, watch.link, watch.round), "restore")]

    def _restore(self, link: Link, number: int) -> None:
        link.restore(number)
        self.notices.tell(f"Restoring the agent of round {number}, as a new round.")

    def _choose_rival(self, watch: WatchScreen) -> None:
        choices: list[tuple[str, str, str | None]] = [
            ("automatic", "The previous round, whichever that is", None),
            ("nobody", "The agent drives alone", ""),
        ]
        for name in watch.link.status.rivals:
            kind, _, which = name.partition(" ")
            if kind == "run":
                choices.append((kind, which, name))
            elif kind == "round" or method_info(watch.link.status.method).uses_source:
                text = "The agent after that round" if kind == "round" else "The pretrained policy"
                choices.append((name, text, name))
        # A menu holds three columns. Older rounds can be raced from the table of rounds.
        shown = choices[:35] + choices[35:][-10:]
        rows = [KeyBinding(key, text, partial(watch.race, name)) for key, text, name in shown]
        self.open_menu(Menu("Race", "Both drive the same track at the same time.", rows))

    def _correct_at(self, place: Departure) -> None:
        screen = self.open("Correct")
        assert isinstance(screen, DriveScreen)
        screen.start_correction(place.seed, place.tile - LEAD_TILES)

    def _correct_on(self, worst_first: tuple[int, ...]) -> None:
        seed = next(
            (each for each in worst_first if each not in self._tried_tracks), worst_first[0]
        )
        self._tried_tracks.add(seed)
        self._correct_at(Departure(seed, 0, (0, 0)))
        self.notices.tell(f"Track {seed} is among those where the agent does worst.")

    def _choose_method(self) -> None:
        def choose(name: str) -> None:
            self.home.method = name
            if self.link and self.tab != "Home":
                self.link.switch_method(name)
                self.notices.tell(f"Switching to {name}.")

        status = self.link.status if self.link else None
        names = (status and status.methods) or METHOD_NAMES
        current = status.method if status and self.tab != "Home" else self.home.method
        rows = [
            KeyBinding(name, method_info(name).description, partial(choose, name)) for name in names
        ]
        advice = "Each method keeps its own run, so you can switch back without losing anything."
        self.open_menu(
            Menu("Training method", advice, rows, names.index(current) if current in names else 0)
        )

    def _choose_export(self) -> None:
        def export(name: str, path: Path) -> None:
            run_p3o(
                "data",
                "export",
                str(self.store.path.absolute()),
                f"--format={name}",
                f"--out={path}",
            )

        rows = [
            KeyBinding(
                name,
                text,
                partial(save_in_background, self.notices, "exports", suffix, partial(export, name)),
            )
            for name, (suffix, text) in EXPORTS.items()
        ]
        self.open_menu(
            Menu("Export", "Choose a format. The export is saved in p3o-data/exports.", rows)
        )

    def _confirm_restart(self, link: Link) -> None:
        advice = (
            "The agent will learn again from the start. Your episodes and the old run are kept."
        )
        rows = [KeyBinding("Enter", "Restart training", link.restart)]
        self.open_menu(Menu("Restart training?", advice, rows))

    def _confirm_quit(self) -> None:
        advice = "Your episodes are saved, including one that you have not finished."
        self.open_menu(Menu("Quit?", advice, [KeyBinding("Enter", "Quit", self.quit)]))
