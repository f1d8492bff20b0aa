"""Draws the Drive and Correct screens, and chooses the advice that they show."""

from typing import NamedTuple

from pygame import FRect

from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.keyboard import UNDO
from p3o_recorder.link import Link
from p3o_recorder.notices import Notice
from p3o_recorder.recording.autopilots import AgentAutopilot
from p3o_recorder.recording.session import ENOUGH_FRAMES, EpisodeSummary, Phase, Session
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.curve import draw_curve
from p3o_recorder.ui.layout import BODY, trouble_line
from p3o_recorder.ui.scene import Shot, draw_decision, draw_placeholder, draw_shot, shots_of
from p3o_recorder.ui.theme import GAP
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
_RECORDING_RED = (196, 43, 55)


class Card(NamedTuple):
    """What stands over the scene while nothing is recorded."""

    title: str
    text: str
    hints: dict[str, str]


def draw_driving(canvas: Canvas, session: Session, shot: Shot | None, link: Link | None) -> None:
    if shot:
        draw_shot(canvas, SCENE, session.variant, shot)
    else:
        canvas.image(session.env.observe(), SCENE)
    _draw_state(canvas, session)
    _draw_map(canvas, session)
    name, colour = _DRIVERS[session.driver]
    speed = f"speed {shot.pose.speed:.0f}" if shot and session.driver == "human" else ""
    widgets.input_bars(canvas, widgets.panel(canvas, _INPUT, name, speed), session.action, colour)
    if link:
        _draw_agent(canvas, session, link)
    else:
        _draw_laps(canvas, session)
    if session.phase is Phase.COUNTDOWN:
        centre = SCENE.centerx, SCENE.y + 150
        canvas.circle(centre, 64, theme.BACKGROUND)
        canvas.text(str(session.count), centre, 64, bold=True, anchor="center")


def draw_card(canvas: Canvas, card: Card, controls: Controls) -> None:
    box = FRect(SCENE.x + 70, SCENE.y + 50, SCENE.w - 140, 200)
    canvas.box(box, theme.BACKGROUND, 14)
    inside = box.inflate(-56, -48)
    canvas.text(card.title, (inside.x, inside.y + 16), theme.TITLE, bold=True, width=inside.w)
    canvas.paragraph(card.text, FRect(inside.x, inside.y + 46, inside.w, 72), 16)
    hints = [(key, controls.label(key), hint) for key, hint in card.hints.items()]
    widgets.key_hints(canvas, hints, (inside.x, inside.bottom - 11))


def _draw_state(canvas: Canvas, session: Session) -> None:
    canvas.box(_STATE, theme.PANEL)
    inside = _STATE.inflate(-2 * widgets.PADDING, -2 * widgets.PADDING)
    sign = FRect(inside.x, inside.y, inside.w, 34)
    canvas.box(sign, _RECORDING_RED if session.phase is Phase.RECORDING else theme.RAISED, 6)
    canvas.text(_SIGNS[session.phase], sign.center, bold=True, anchor="center")
    canvas.text(widgets.clock(session.frames), (inside.x, inside.y + 62), theme.TITLE, bold=True)
    share, y = session.share, inside.y + 94
    canvas.text(f"{share:.0%}", (inside.right, y), theme.SMALL, theme.MUTED, anchor="midright")
    widgets.bar(canvas, FRect(inside.x, y - 4, inside.w - 42, 8), share, theme.GOOD)
    rows = {"Score, Gymnasium": round(session.score), "Laps kept": len(session.kept)}
    for row, (name, figure) in enumerate(rows.items()):
        y = inside.y + 130 + 28 * row
        canvas.text(name, (inside.x, y), theme.SMALL, theme.MUTED)
        canvas.text(str(figure), (inside.right, y), bold=True, anchor="midright")


def _draw_map(canvas: Canvas, session: Session) -> None:
    progress, pose, missed = session.progress, session.env.pose, session.missed_tiles
    if not (progress and pose):
        return
    track = progress.track
    note = f"× {len(missed)} missed" if missed else str(session.seed)
    minimap = widgets.Minimap(canvas, widgets.panel(canvas, _MAP, "Track", note), track)
    minimap.road()
    minimap.path(track.centres[: max(progress.travelled, 0)], theme.GOOD, 4)
    # Crosses closer than this would merge into a smear.
    minimap.crosses(track.centres[missed[:: 1 + len(missed) // 20]], theme.BAD)
    minimap.car(pose, theme.TEXT)


def _draw_agent(canvas: Canvas, session: Session, link: Link) -> None:
    at_the_wheel = session.autopilot if isinstance(session.autopilot, AgentAutopilot) else None
    top = FRect(_SIDE.topleft, (_SIDE.w, 352 if at_the_wheel else 270))
    preview = link.preview
    if at_the_wheel:
        draw_decision(canvas, top, session.env.observe(), at_the_wheel.pilot.decision)
    else:
        note = f"{preview.agent.score:.0f}, fast engine" if preview else ""
        inside = widgets.panel(canvas, top, "The agent, live", note)
        if preview and link.variant:
            draw_shot(canvas, inside, link.variant, shots_of(preview)[1])
        else:
            draw_placeholder(canvas, inside, "Waiting for the trainer…")
    rest = FRect(_SIDE.x, top.bottom + GAP, _SIDE.w, _SIDE.bottom - top.bottom - GAP)
    draw_curve(canvas, rest, link.curve, link.status.lap_score)


def _draw_laps(canvas: Canvas, session: Session) -> None:
    inside = widgets.panel(canvas, _SIDE, "Laps kept", "time and score")
    if not session.kept:
        canvas.paragraph("None yet. There is no trainer: laps only go into the store.", inside)
    for row, (number, lap) in enumerate(list(enumerate(session.kept, 1))[-18:]):
        y = inside.y + 14 + 28 * row
        canvas.text(f"Lap {number}", (inside.x, y), colour=theme.MUTED)
        canvas.text(widgets.clock(lap.frames), (inside.right - 80, y), anchor="midright")
        canvas.text(f"{lap.score:.0f}", (inside.right, y), bold=True, anchor="midright")


_ENDINGS = {
    "lap": "Lap finished",
    "left-field": "You left the field",
    "time-limit": "An hour is up",
}


def disk_trouble(session: Session) -> Notice | None:
    error = session.writer.error
    return (
        Notice(f"Not saved yet, {error}. Mend that before you quit.", "warning") if error else None
    )


def advice(session: Session, link: Link | None, controls: Controls) -> Notice:
    """One line on what matters most just now."""
    recording, keep = session.phase is Phase.RECORDING, controls.label("Enter")
    if recording and session.driver == "human" and session.progress and session.progress.wrong_way:
        return Notice("Wrong way: turn round.", "warning")
    if link and (trouble := trouble_line(link.status)):
        return trouble._replace(text=f"Recording goes on. {trouble.text}")
    if isinstance(session.autopilot, AgentAutopilot) and (
        failure := session.autopilot.pilot.failure
    ):
        return Notice(f"The agent cannot drive: {failure}", "warning")
    if session.autopilot:
        who = "agent" if session.autopilot.kind == "agent" else "scripted driver"
        if recording and session.driver == "human":
            return Notice(f"You have the wheel. Let go to hand it back to the {who}.")
        return Notice(f"The {who} drives. Any driving control takes the wheel at once.")
    if recording and session.progress and session.progress.off_road:
        return Notice("Off the road: the map shows the way back. Missed tiles don't spoil the lap.")
    if session.frames >= ENOUGH_FRAMES:
        return Notice(
            f"That is enough to train on. Finish the lap, or keep it now with {keep}.", "success"
        )
    if link and session.kept and not session.frames:
        return Notice("More laps join the training as it runs. It never loses its best result.")
    if controls.using_pad:
        return Notice("Follow the road. Steer gently, and brake before a sharp bend.")
    return Notice(
        "Follow the road: hold ↑ for gas, tap ← and → to steer, ↓ brakes. WASD works too."
    )


def card(session: Session, link: Link | None, controls: Controls) -> Card | None:
    if session.phase is Phase.PAUSED:
        hints = {"Space": "resume", "Enter": "keep", "Backspace": "discard"}
        text = "Nothing is recorded until you carry on, and you get a countdown first."
        return Card("Paused", text, hints)
    if session.phase is not Phase.READY or session.driver == "scripted":
        return None
    if isinstance(session.autopilot, AgentAutopilot):
        return _correcting_card(session, session.autopilot)
    if session.last is None:
        text = "Each frame goes into the store. A missed tile doesn't spoil the lap."
        if link and link.status.episodes:
            text = (
                "The agent is learning from the laps that the store had. Each new one joins them."
            )
        elif link:
            text = (
                "Show the agent the way, and it will learn as you watch. "
                "You needn't be fast or tidy: 20 seconds are enough."
            )
        return Card("Drive one lap", text, {"Up": "start the countdown"})
    if session.last in session.discarded:
        text = f"{_summary(session.last)} It is in the store's bin, and nothing learns from it."
        return Card("Lap discarded", text, {UNDO: "undo", "Up": "drive again"})
    title, text = _ENDINGS.get(session.last.ending, "Lap kept"), _summary(session.last)
    watch = {"Tab": "watch it learn"} if link else {}
    text += " It is in the store, and the agent learns from it." if link else " It is in the store."
    return Card(title, text, watch | {"Up": "drive another lap"})


def _correcting_card(session: Session, agent: AgentAutopilot) -> Card:
    if not agent.pilot.ready:
        return Card("Fetching the agent…", agent.pilot.failure or "This takes a few seconds.", {})
    hints, last = {"Enter": "let the agent drive"}, session.last
    if last and last.corrected_frames and last in session.kept:
        text = f"You drove {last.corrected_frames} of its frames, and the agent learns from those."
        return Card("Corrections kept", f"{_summary(last)} {text}", hints)
    text = (
        "The agent drives. When it goes wrong, steer: you have the wheel until you let go. "
        "It learns from the frames that you drove, so a lap with none is not kept."
    )
    return Card("Correct the agent", text, hints)


def _summary(lap: EpisodeSummary) -> str:
    missed = f", {count(lap.missed_tiles, 'tile')} missed" if lap.missed_tiles else ""
    return f"Time {widgets.clock(lap.frames)}, score {lap.score:.0f}{missed}."
