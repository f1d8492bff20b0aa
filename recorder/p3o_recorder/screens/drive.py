"""The keys of the Drive and Correct screens."""

import time
from functools import partial

from p3o_recorder.background import StoreThread
from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import DIRECTIONS, LOST_CONTROL, UNDO
from p3o_recorder.notices import Notice
from p3o_recorder.recording.autopilots import AgentAutopilot
from p3o_recorder.recording.recorder import Recorder
from p3o_recorder.recording.session import Phase
from p3o_recorder.screens.drive_view import DriveView
from p3o_recorder.screens.watch import PreviewHistory
from p3o_recorder.ui.app import KeyBinding, Screen
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.scene import GifRecorder, Shot
from p3o_teleop.spec import FPS, ZOOM_IN_FRAMES

SETTLE_TICKS = FPS
"""After a lap, keys that were meant for its last corner must not start the next."""
FAST_FORWARD_SECONDS = 0.01
"""The part of each tick that is spent on extra frames while the agent drives up to a correction."""


class DriveScreen(Screen):
    """With an `agent`, this is the Correct screen: it drives unless the person takes over."""

    def __init__(
        self,
        recorder: Recorder,
        controls: Controls,
        store: StoreThread,
        history: PreviewHistory | None,
        agent: AgentAutopilot | None = None,
    ) -> None:
        self._recorder, self._session, self._agent = recorder, recorder.session, agent
        self._controls, self._notices = controls, controls.notices
        self._view = DriveView(recorder.session, recorder.link, controls, store, history)
        self._gifs = GifRecorder(self._notices)
        self._settle = 0
        self._correction_tile: int | None = None

    @property
    def recording(self) -> bool:
        return self._session.phase is Phase.RECORDING and self._session.lead_in is None

    @property
    def period(self) -> float:
        return self._session.period

    def enter(self) -> None:
        self._session.set_autopilot(self._agent or self._recorder.scripted)

    def interrupt(self) -> None:
        self._correction_tile = None
        self._session.pause()

    def start_correction(self, seed: int, tile: int) -> None:
        """Load a track, have the agent drive quickly up to the tile, and then count down."""
        self._session.end("kept", seed)
        self._correction_tile = tile

    def tick(self) -> None:
        session, agent = self._session, self._agent
        if agent and agent.client.ready and self._correction_tile is not None:
            self.enter()
            session.lead_in = self._correction_tile if self._correction_tile > 0 else None
            session.start(countdown=session.lead_in is None)
            self._correction_tile = None
        pose = session.env.pose
        self._recorder.tick(self._controls.action(pose.speed if pose else 0))
        if agent:
            self._fast_forward(agent)
        self._settle = SETTLE_TICKS if session.frames else max(self._settle - 1, 0)
        if shot := self._shot():
            self._gifs.buffer.add(shot)

    def banner(self, notice: Notice | None) -> Notice:
        if error := self._session.writer.error:
            return Notice(f"Not saved yet: {error}. Fix that before you quit.", "warning")
        return notice or self._view.advice()

    def draw(self, canvas: Canvas) -> None:
        self._view.draw(canvas, self._shot())

    def _fast_forward(self, agent: AgentAutopilot) -> None:
        session, deadline = self._session, time.perf_counter() + FAST_FORWARD_SECONDS
        while (
            session.lead_in and session.phase is Phase.RECORDING and time.perf_counter() < deadline
        ):
            if agent.client.answered:
                self._recorder.tick(None)
            else:
                time.sleep(0.0005)

    def _shot(self) -> Shot | None:
        env = self._session.env
        # The first frame is too far out to show the car, or what the variant looks like.
        frame = ZOOM_IN_FRAMES if self._session.phase is Phase.READY else env.frame
        if self._session.variant.environment or not env.pose:
            return None
        return Shot(env.seed, env.look_seed, frame, env.pose)

    def bindings(self) -> list[KeyBinding]:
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
        if begun and session.progress:
            text = "Take over again" if session.recovery else "Back to the road"
            table.append(KeyBinding("B", text, session.toggle_recovery, text.lower()))
        if begun or session.kept:
            text = f"Discard {'this' if begun else 'the last'} episode"
            table.append(KeyBinding("Backspace", text, session.discard, "discard"))
        if session.discarded:
            table.append(KeyBinding(UNDO, "Undo the last discard", self._undo, "undo"))
        if begun or session.last:
            text = "Discard this episode and retry its track" if begun else "Retry the last track"
            table.append(KeyBinding("R", text, self._retry, "retry"))
        text = "Keep this episode and go to the next track" if begun else "Go to the next track"
        table.append(KeyBinding("N", text, self._next_track, "next track"))
        return table + self._gifs.bindings(session.variant)

    def _start(self) -> None:
        if self._agent is None or self._agent.client.ready:
            self._session.start()

    def _undo(self) -> None:
        self._session.undo_discard()
        self._notices.tell("The discarded episode is back in the store.")

    def _retry(self) -> None:
        self._session.retry()
        self._start()

    def _next_track(self) -> None:
        was_driving = self.recording
        self._session.end("kept")
        if was_driving:
            self._start()
