"""The keys of the Drive, Watch and Correct views."""

from contextlib import closing
from enum import Enum
from functools import partial

from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import DIRECTIONS, LOST_CONTROL, UNDO
from p3o_recorder.link import InferenceClient, Link
from p3o_recorder.notices import Notice
from p3o_recorder.recording.autopilots import AgentAutopilot
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.recording.session import Phase
from p3o_recorder.screens import drive_view, watch
from p3o_recorder.screens.watch import TrainerControls
from p3o_recorder.ui import layout
from p3o_recorder.ui.app import KeyBinding, Screen
from p3o_recorder.ui.canvas import Canvas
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
        self.view, self.title = View.DRIVE, self._session.variant.name

    @property
    def recording(self) -> bool:
        return self._session.phase is Phase.RECORDING

    def bindings(self) -> list[KeyBinding]:
        watching = self.view is View.WATCH
        correct = [KeyBinding(key, "", partial(self.show, View.CORRECT)) for key in DIRECTIONS]
        table = correct if watching else self._episode_bindings()
        if self._link:
            view = list(View)[(list(View).index(self.view) + 1) % len(View)]
            table.append(
                KeyBinding(
                    "Tab", f"Go to {view.value}", partial(self.show, view), view.value.lower()
                )
            )
        if hard := self._hard_tracks():
            start = partial(self._start_hard_track, hard)
            hint = "" if self._session.frames else "hard track"
            table.append(
                KeyBinding("H", "Start on a track where the agent does worst", start, hint)
            )
        if self._trainer:
            table += self._trainer.bindings(hinted=watching)
        return table + self._gifs.bindings(self._session.variant, "save a GIF" * watching)

    def show(self, view: View) -> None:
        self.interrupt()
        self.view = view
        if view is View.CORRECT and self._link and not self._agent:
            self._agent = AgentAutopilot(
                self._recorder.enter_context(closing(InferenceClient(self._link)))
            )
        self._session.set_autopilot(self._agent if view is View.CORRECT else self._scripted)

    def interrupt(self) -> None:
        self._session.pause()

    def tick(self) -> None:
        session = self._session
        pose = session.env.pose
        self._recorder.tick(self._controls.action(pose.speed if pose else 0))
        self._settle = SETTLE_TICKS if session.frames else max(self._settle - 1, 0)
        if self.view is not View.WATCH:
            if shot := self._shot():
                self._gifs.buffer.add(shot)
        elif self._link and (preview := self._link.preview):
            self._gifs.buffer.add(*shots_of(preview))
        self.done = self._recorder.finished

    def banner(self, notice: Notice | None) -> Notice:
        session, link = self._session, self._link
        if urgent := drive_view.disk_trouble(session) or notice:
            return urgent
        if link and self.view is View.WATCH:
            return self.commentary(link)
        return drive_view.advice(session, link, self._controls)

    def draw(self, canvas: Canvas) -> None:
        session, link = self._session, self._link
        if link:
            layout.draw_tabs(canvas, [view.value for view in View], self.view.value)
            canvas.buttons += [(layout.tab(i), partial(self.show, v)) for i, v in enumerate(View)]
            layout.draw_trainer_state(canvas, link.status)
        if link and self.view is View.WATCH:
            watch.draw_comparison(canvas, link)
        else:
            drive_view.draw_driving(canvas, session, self._shot(), link)
            if card := drive_view.card(session, link, self._controls):
                drive_view.draw_card(canvas, card, self._controls)

    def commentary(self, link: Link) -> Notice:
        return watch.commentary(link)

    def _shot(self) -> Shot | None:
        env = self._session.env
        # The first frame is too far out to show the car, or what the variant looks like.
        frame = ZOOM_IN_FRAMES if self._session.phase is Phase.READY else env.frame
        return Shot(env.seed, env.look_seed, frame, env.pose) if env.pose and env.track else None

    def _episode_bindings(self) -> list[KeyBinding]:
        session = self._session
        begun, table = bool(session.frames), []
        if session.phase in (Phase.RECORDING, Phase.COUNTDOWN):
            table.append(KeyBinding("Space", "Pause", session.pause, "pause"))
            table.append(KeyBinding("Esc", "", session.pause))
            if session.driver != "scripted":
                table.append(KeyBinding(LOST_CONTROL, "", session.pause))
        else:
            if begun or not self._settle:
                table += [KeyBinding(key, "", self._start) for key in DIRECTIONS]
            table.append(KeyBinding("Space", "Resume" * begun, self._start, "resume" * begun))
            table.append(KeyBinding("Enter", "Start the episode", self._start, "start"))
        if begun:
            keep = partial(session.end, "kept")
            table.append(KeyBinding("Enter", "End the episode here and keep it", keep, "keep"))
        if begun or session.kept:
            text = f"Discard {'this' if begun else 'the last'} episode"
            table.append(KeyBinding("Backspace", text, session.discard, "discard"))
        if session.discarded:
            table.append(KeyBinding(UNDO, "Undo the last discard", self._undo, "undo"))
        if begun or session.last:
            text = "Discard this episode and retry its track" if begun else "Retry the last track"
            table.append(KeyBinding("R", text, self._retry, "retry"))
        text = "Keep this episode and go to the next track" if begun else "Go to the next track"
        return [*table, KeyBinding("N", text, self._next_track, "next track")]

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
