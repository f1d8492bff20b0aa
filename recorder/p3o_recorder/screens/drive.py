"""The screen of `p3o drive`: what each key does to the session, in each of its three views."""

from enum import Enum
from functools import partial

from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import DIRECTIONS, Intent
from p3o_recorder.link import Link, Pilot
from p3o_recorder.recording.autopilots import AgentAutopilot
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.recording.session import Phase
from p3o_recorder.screens import drive_view, watch
from p3o_recorder.screens.watch import TrainerControls
from p3o_recorder.ui import layout
from p3o_recorder.ui.app import KeyBinding, Screen
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_recorder.ui.scene import GifRecorder, Shot, shots_of
from p3o_teleop.spec import FPS, ZOOM_IN_FRAMES

SETTLE_TICKS = FPS
"""After a lap, keys that were meant for its last corner must not start the next."""


class View(Enum):
    DRIVE = "Drive"
    WATCH = "Watch"
    CORRECT = "Correct"


class DriveScreen(Screen):
    def __init__(self, recorder: Recorder, controls: Controls) -> None:
        self._recorder, self._session, self._link = recorder, recorder.session, recorder.link
        self._controls, self._notices = controls, controls.notices
        self._gifs = GifRecorder(self._notices)
        self._trainer = TrainerControls(self._link, self._notices) if self._link else None
        self._scripted = self._session.autopilot
        """The scripted driver, if it takes the person's place in the Drive view."""
        self._agent: AgentAutopilot | None = None
        self._settle = 0
        self._tried: set[int] = set()
        self.view = View.DRIVE

    @property
    def recording(self) -> bool:
        return self._session.phase is Phase.RECORDING

    def bindings(self) -> dict[Intent, KeyBinding]:
        watching = self.view is View.WATCH
        bindings = self._watch_bindings() if watching else self._episode_bindings()
        if self._link:
            following = list(View)[(list(View).index(self.view) + 1) % len(View)]
            hint = {View.DRIVE: "drive", View.WATCH: "watch the agent"}.get(following)
            bindings[Intent.NEXT_VIEW] = KeyBinding(
                f"Go to the {following.value} view",
                partial(self.show, following),
                hint or "correct the agent",
            )
        if hard := self._hard_tracks():
            bindings[Intent.HARD_TRACK] = KeyBinding(
                "Start on a track where the agent does worst",
                partial(self._start_hard_track, hard),
                "" if self._session.frames else "hard track",
            )
        if self._trainer:
            bindings |= self._trainer.bindings(hinted=watching)
        return bindings | self._gifs.bindings(self._session.env.variant, "save a GIF" * watching)

    def show(self, view: View) -> None:
        self.interrupt()
        self.view = view
        if view is View.CORRECT and self._link and not self._agent:
            self._agent = AgentAutopilot(self._recorder.closing(Pilot(self._link)))
        self._session.set_autopilot(self._agent if view is View.CORRECT else self._scripted)

    def click(self, point: Point) -> None:
        for index, view in enumerate(View):
            if self._link and layout.tab(index).collidepoint(point):
                self.show(view)

    def interrupt(self) -> None:
        self._session.pause()

    def tick(self) -> None:
        session = self._session
        self._recorder.tick(self._controls.action(session.env.pose.speed))
        self._settle = SETTLE_TICKS if session.frames else max(self._settle - 1, 0)
        if self.view is not View.WATCH:
            self._gifs.buffer.add(self._shot())
        elif self._link and (preview := self._link.preview):
            self._gifs.buffer.add(*shots_of(preview))
        self.done = self._recorder.over

    def draw(self, canvas: Canvas) -> None:
        session, link = self._session, self._link
        layout.draw_header(canvas, session.env.variant.name)
        if link:
            layout.draw_tabs(canvas, [view.value for view in View], self.view.value)
            layout.draw_trainer_state(canvas, link.status)
        if link and self.view is View.WATCH:
            watch.draw_comparison(canvas, link)
            advice = self.commentary(link)
        else:
            drive_view.draw_driving(canvas, session, self._shot(), link)
            if card := drive_view.card(session, link, self._controls):
                drive_view.draw_card(canvas, card)
            advice = drive_view.advice(session, link, self._controls)
        line = drive_view.disk_trouble(session) or layout.notice_line(self._notices) or advice
        layout.draw_banner(canvas, line)

    def commentary(self, link: Link) -> layout.Banner:
        return watch.commentary(link)

    def _shot(self) -> Shot:
        env = self._session.env
        # The first frame is too far out to show the car, or what the variant looks like.
        frame = ZOOM_IN_FRAMES if self._session.phase is Phase.READY else env.frame
        return Shot(self._session.seed, env.look_seed, frame, env.pose)

    def _watch_bindings(self) -> dict[Intent, KeyBinding]:
        return dict.fromkeys(DIRECTIONS, KeyBinding("", partial(self.show, View.CORRECT)))

    def _episode_bindings(self) -> dict[Intent, KeyBinding]:
        session = self._session
        begun, bindings = bool(session.frames), {}
        if session.phase in (Phase.RECORDING, Phase.COUNTDOWN):
            bindings[Intent.PAUSE] = KeyBinding("Pause", session.pause, "pause")
            bindings[Intent.BACK] = KeyBinding("", session.pause)
            if session.driver != "scripted":
                bindings[Intent.LOST_CONTROL] = KeyBinding("", session.pause)
        else:
            if begun or not self._settle:
                bindings = dict.fromkeys(DIRECTIONS, KeyBinding("", self._start))
            bindings[Intent.PAUSE] = KeyBinding("Carry on" * begun, self._start, "carry on" * begun)
            bindings[Intent.CONFIRM] = KeyBinding("Start the lap", self._start, "start")
        if begun:
            keep = partial(session.end, "kept")
            bindings[Intent.CONFIRM] = KeyBinding("End the lap here and keep it", keep, "keep")
        if begun or session.kept:
            which = "this lap" if begun else "the last lap"
            bindings[Intent.DISCARD] = KeyBinding(f"Discard {which}", session.discard, "discard")
        if session.discarded:
            bindings[Intent.UNDO] = KeyBinding("Undo the last discard", self._undo, "undo discard")
        if begun or session.last:
            purpose = "Discard this lap and retry its track" if begun else "Retry the last track"
            bindings[Intent.RETRY] = KeyBinding(purpose, self._retry, "retry")
        purpose = "Keep this lap and go to the next track" if begun else "Go to the next track"
        bindings[Intent.NEXT_TRACK] = KeyBinding(purpose, self._next_track, "next track")
        return bindings

    def _start(self) -> None:
        autopilot = self._session.autopilot
        if not isinstance(autopilot, AgentAutopilot) or autopilot.pilot.ready:
            self._session.start()

    def _undo(self) -> None:
        self._session.undo_discard()
        self._notices.tell("The discarded lap is back in the store.")

    def _retry(self) -> None:
        self._session.retry()
        self._start()

    def _next_track(self) -> None:
        was_driving = self.recording
        self._session.end("kept")
        if was_driving:
            self._start()

    def _hard_tracks(self) -> tuple[int, ...]:
        curve = self._link.curve if self._link else ()
        return next((each.worst_tracks for each in curve[:-50:-1] if each.worst_tracks), ())

    def _start_hard_track(self, worst_first: tuple[int, ...]) -> None:
        seed = next((each for each in worst_first if each not in self._tried), worst_first[0])
        self._tried.add(seed)
        self._session.end("kept", seed)
        if self.view is View.WATCH:
            self.show(View.DRIVE)
        self._start()
        self._notices.tell(f"Track {seed} is among those where the agent does worst.")
