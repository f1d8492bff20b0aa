"""Draws the Drive and Correct screens, and chooses the advice that they show."""

from typing import NamedTuple

from pygame import FRect

from p3o_datasets import Episode
from p3o_recorder.background import StoreThread
from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import UNDO
from p3o_recorder.link import Link
from p3o_recorder.methods import method_info
from p3o_recorder.notices import Notice
from p3o_recorder.recording.autopilots import AgentAutopilot
from p3o_recorder.recording.session import ENOUGH_FRAMES, EpisodeSummary, Phase, Session
from p3o_recorder.screens.rounds import last_change
from p3o_recorder.screens.watch import PreviewHistory
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.curve import draw_curve, draw_fit, summarise
from p3o_recorder.ui.layout import BODY, trouble_line
from p3o_recorder.ui.scene import Shot, draw_decision, draw_shot, shots_of
from p3o_recorder.ui.theme import GAP
from p3o_teleop.protocol.messages import State
from p3o_teleop.spec import FPS
from p3o_teleop.utils.console import count

_STATE = FRect(BODY.x, BODY.y, 208, 200)
_MAP = FRect(BODY.x, _STATE.bottom + GAP, _STATE.w, 216)
_INPUT = FRect(BODY.x, _MAP.bottom + GAP, _STATE.w, BODY.bottom - _MAP.bottom - GAP)
SCENE = FRect(_STATE.right + GAP, BODY.y, BODY.h * 5 / 4, BODY.h)
_SIDE = FRect(SCENE.right + GAP, BODY.y, BODY.right - SCENE.right - GAP, BODY.h)
_SIGNS = {
    Phase.READY: "○  Not recording",
    Phase.COUNTDOWN: "○  Get ready",
    Phase.RECORDING: "●  Recording",
    Phase.PAUSED: "❚❚  Paused",
}
_DRIVERS = {
    "human": ("You drive", theme.PERSON),
    "scripted": ("Scripted driver", theme.PERSON),
    "agent": ("The agent drives", theme.ACCENT),
}
_ENDINGS = {
    "lap": "Lap finished",
    "left-field": "You drove off the map",
    "time-limit": "The time limit was reached",
}
_CONTROLS = (
    ("", "Keys", "Gamepad"),
    ("Steer", "← →, A D", "left stick"),
    ("Gas", "↑, W", "right trigger"),
    ("Brake", "↓, S", "left trigger"),
)


class Card(NamedTuple):
    """The message that covers the scene while nothing is recorded."""

    title: str
    text: str
    hints: dict[str, str]


class DriveView:
    def __init__(
        self,
        session: Session,
        link: Link | None,
        controls: Controls,
        store: StoreThread,
        history: PreviewHistory | None,
    ) -> None:
        self._session, self._link, self._controls = session, link, controls
        self._store, self._history = store, history

    def draw(self, canvas: Canvas, shot: Shot | None) -> None:
        session = self._session
        if shot:
            draw_shot(canvas, SCENE, session.variant, shot)
        else:
            canvas.image(session.env.picture(), SCENE)
        self._draw_state(canvas)
        self._draw_map(canvas)
        name, colour = _DRIVERS[session.driver]
        pose = session.env.pose
        speed = f"speed {pose.speed:.0f}" if pose and session.driver == "human" else ""
        widgets.input_bars(
            canvas, widgets.panel(canvas, _INPUT, name, speed), session.action, colour
        )
        self._draw_side(canvas)
        if session.phase is Phase.COUNTDOWN:
            centre = SCENE.centerx, SCENE.y + 150
            canvas.circle(centre, 64, theme.BACKGROUND)
            canvas.text(str(session.count), centre, 64, bold=True, anchor="center")
        elif session.phase is Phase.RECORDING:
            self._draw_driver(canvas)
        elif card := self._card():
            self._draw_card(canvas, card)

    def advice(self) -> Notice:
        """Return one line on what matters most now."""
        session, link, label = self._session, self._link, self._controls.label
        driving = session.phase is Phase.RECORDING and session.driver == "human"
        if session.recovery:
            return Notice("The scripted driver is bringing the car back. A countdown follows.")
        if driving and (progress := session.progress) and (progress.wrong_way or progress.off_road):
            trouble = "Wrong way" if progress.wrong_way else "Off the road"
            return Notice(f"{trouble}. If you are lost, {label('B')} brings you back.", "warning")
        if link and (problem := trouble_line(link.status)):
            return problem._replace(text=f"Recording goes on. {problem.text}")
        if self._agent and self._agent.client.failure:
            return Notice(f"The agent cannot drive: {self._agent.client.failure}", "warning")
        if session.slowness:
            return Notice(session.slowness, "warning")
        if session.lead_in:
            return Notice("The agent is driving to where it left the road. A countdown follows.")
        if link and self._agent and session.phase is Phase.READY:
            if link.status.state is State.TRAINING:
                return Notice("The agent is still learning. It drives with its best policy so far.")
            if change := last_change(link.status.rounds):
                return Notice(change, "success")
        if session.autopilot:
            who = "agent" if self._agent else "scripted driver"
            if driving:
                return Notice(f"You have taken over. Let go to hand back to the {who}.")
            return Notice(f"The {who} drives. Use any driving control to take over.")
        if session.frames >= ENOUGH_FRAMES and self._learns:
            return Notice(
                f"That is enough to train on. Finish the lap, or keep it with {label('Enter')}.",
                "success",
            )
        if self._controls.using_pad:
            return Notice("Follow the road. Steer gently, and brake before a sharp bend.")
        return Notice("Follow the road. Hold ↑ for gas, tap ← and → to steer, and brake with ↓.")

    @property
    def _agent(self) -> AgentAutopilot | None:
        autopilot = self._session.autopilot
        return autopilot if isinstance(autopilot, AgentAutopilot) else None

    @property
    def _episodes(self) -> list[Episode]:
        return self._store.by_variant.get(self._session.variant, [])

    @property
    def _learns(self) -> bool:
        return bool(self._link and method_info(self._link.status.method).learns_from_driving)

    def _effect(self) -> str:
        """Say what the chosen method does with the person's driving."""
        if self._learns:
            return "The agent learns from the frames that you drive."
        method = self._link.status.method if self._link else ""
        return f"The method {method} does not imitate your driving." if method else ""

    def _card(self) -> Card | None:
        session, last, agent = self._session, self._session.last, self._agent
        if session.phase is Phase.PAUSED:
            hints = {"Space": "resume", "Enter": "keep", "Backspace": "discard"}
            return Card("Paused", "Nothing is recorded until you resume, after a countdown.", hints)
        if session.driver == "scripted":
            return None
        if agent:
            if not agent.client.ready:
                return Card(
                    "Loading the agent…", agent.client.failure or "This takes a few seconds.", {}
                )
            hints = {"Enter": "let the agent drive"}
            if last and last.corrected_frames and last in session.kept:
                text = f"You took over for {last.corrected_frames / FPS:.1f} s. {self._effect()}"
                return Card("Corrections saved", f"{self._summary(last)} {text}", hints)
            text = "The agent drives. Steer to take over, and let go to hand back."
            return Card(
                "Correct the agent",
                f"{text} {self._effect()} An episode with no takeover is not kept.",
                hints,
            )
        if last is None:
            text = (
                f"You don't need to be fast, or to stay on the road all the time. {self._effect()}"
            )
            return Card("Drive one lap", text, {"Up": "start the countdown"})
        if last in session.discarded:
            text = f"{self._summary(last)} It is in the store's bin, and is not trained on."
            return Card("Episode discarded", text, {UNDO: "undo", "Up": "drive again"})
        hints = ({"Tab": "watch the agent"} if self._link else {}) | {"Up": "drive again"}
        title = _ENDINGS.get(last.ending, "Episode saved")
        return Card(title, f"{self._summary(last)} {self._effect()}", hints)

    def _summary(self, last: EpisodeSummary) -> str:
        missed = f", {count(last.missed_tiles, 'tile')} missed" if last.missed_tiles else ""
        text = f"Time {widgets.clock(last.frames)}, score {last.score:.0f}{missed}."
        if last.ending != "lap":
            return text
        own = [
            each.frames * each.stride
            for each in self._episodes
            if (each.ending, each.driver, each.driver_name)
            == ("lap", "human", self._session.driver_name)
            and each.id != last.id
        ]
        if own:
            text += (
                f" Your best {'was' if last.frames < min(own) else 'is'} {widgets.clock(min(own))}."
            )
        if self._history and self._history.lap_frames:
            text += f" The agent's latest lap took {widgets.clock(self._history.lap_frames)}."
        return text

    def _draw_card(self, canvas: Canvas, card: Card) -> None:
        box = FRect(SCENE.x + 60, SCENE.y + 50, SCENE.w - 120, 216)
        canvas.box(box, theme.BACKGROUND, 14)
        inside = box.inflate(-56, -48)
        canvas.text(card.title, (inside.x, inside.y + 16), theme.TITLE, bold=True, width=inside.w)
        canvas.paragraph(card.text, FRect(inside.x, inside.y + 44, inside.w, 94), 16)
        hints = [(key, self._controls.label(key), hint) for key, hint in card.hints.items()]
        widgets.key_hints(canvas, hints, (inside.x, inside.bottom - 11))

    def _draw_driver(self, canvas: Canvas) -> None:
        """Show in the scene who has control. This is never part of a stored frame."""
        session = self._session
        if session.recovery:
            words, colour, width = "Back to the road", theme.WARNING, 10
        elif session.autopilot and session.driver == "human":
            words, colour, width = "You are driving", theme.PERSON, 14
        elif self._agent:
            words, colour, width = "Fast forward" if session.lead_in else "Agent", theme.ACCENT, 3
        else:
            return
        canvas.box(SCENE, colour, 0, outline=width)
        widgets.caption(canvas, words, (SCENE.centerx, SCENE.y + 44), colour, theme.LARGE)

    def _draw_state(self, canvas: Canvas) -> None:
        session = self._session
        canvas.box(_STATE, theme.PANEL)
        inside = _STATE.inflate(-2 * widgets.PADDING, -2 * widgets.PADDING)
        colour = theme.BAD if session.phase is Phase.RECORDING else theme.MUTED
        canvas.text(_SIGNS[session.phase], (inside.x, inside.y + 14), 16, colour, bold=True)
        canvas.text(
            widgets.clock(session.frames), (inside.x, inside.y + 56), theme.TITLE, bold=True
        )
        if session.progress:
            share, y = session.share, inside.y + 94
            canvas.text(
                f"{share:.0%}", (inside.right, y), theme.SMALL, theme.MUTED, anchor="midright"
            )
            widgets.bar(canvas, FRect(inside.x, y - 4, inside.w - 42, 8), share, theme.GOOD)
        rows = {"Score": round(session.score), "Episodes saved": len(self._episodes)}
        for row, (name, figure) in enumerate(rows.items()):
            y = inside.y + 130 + 28 * row
            canvas.text(name, (inside.x, y), theme.SMALL, theme.MUTED)
            canvas.text(str(figure), (inside.right, y), bold=True, anchor="midright")

    def _draw_map(self, canvas: Canvas) -> None:
        session = self._session
        progress, pose, missed = session.progress, session.env.pose, session.missed_tiles
        if not (progress and pose):
            return
        track, note = progress.track, f"× {len(missed)} missed" if missed else str(session.seed)
        minimap = widgets.Minimap(canvas, widgets.panel(canvas, _MAP, "Track", note), track)
        minimap.road()
        minimap.path(track.centres[: max(progress.travelled, 0)], theme.GOOD, 4)
        # Crosses closer than this would merge into a smear.
        minimap.crosses(track.centres[missed[:: 1 + len(missed) // 20]], theme.BAD)
        minimap.rings([each.position for each in session.departures.found], theme.BAD)
        minimap.car(pose, theme.TEXT)

    def _draw_side(self, canvas: Canvas) -> None:
        """Draw the agent and its curve or, while there are none, the controls and the episodes."""
        link, agent = self._link, self._agent
        if agent and agent.client.ready and self._session.frames:
            top = _SIDE.move_to(h=320)
            draw_decision(canvas, top, self._session.env.observe(), agent.client.decision)
        elif (
            link and (preview := link.preview) and (variant := link.variant) and not preview.picture
        ):
            top = _SIDE.move_to(h=270)
            inside = widgets.panel(canvas, top, "The agent now", f"score {preview.agent.score:.0f}")
            draw_shot(canvas, inside, variant, shots_of(preview)[1])
        else:
            top = _SIDE.move_to(h=_STATE.h)
            inside = widgets.panel(canvas, top, "Controls")
            for row, cells in enumerate(_CONTROLS):
                for x, cell in zip((0, 66, 166), cells, strict=True):
                    colour = theme.TEXT if row and x else theme.MUTED
                    canvas.text(cell, (inside.x + x, inside.y + 22 + 34 * row), colour=colour)
        rest = FRect(_SIDE.x, top.bottom + GAP, _SIDE.w, _SIDE.bottom - top.bottom - GAP)
        summary = summarise(link.curve if link else ())
        fitting = link and (link.status.offline or link.status.stage == "step 1")
        if link and fitting and link.fit_picture is not None:
            draw_fit(canvas, rest, link.fit_picture, summary.fit)
        elif link and len(summary.points):
            draw_curve(canvas, rest, link.curve, link.status.lap_score, link.status.rounds)
        elif episodes := self._episodes:
            inside = widgets.panel(canvas, rest, "Episodes saved", "time and score")
            first = max(len(episodes) - int(inside.h / 28), 0)
            for row, episode in enumerate(episodes[first:]):
                y, length = inside.y + 14 + 28 * row, widgets.clock(episode.frames * episode.stride)
                canvas.text(str(first + row + 1), (inside.x, y), colour=theme.MUTED)
                canvas.text(length, (inside.right - 80, y), anchor="midright")
                if episode.score is not None:
                    canvas.text(
                        f"{episode.score:.0f}", (inside.right, y), bold=True, anchor="midright"
                    )
