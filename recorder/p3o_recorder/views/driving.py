"""The Drive and Correct views: the scene, with the lap on its left and the agent on its right."""

from typing import NamedTuple

from pygame import FRect

from p3o_recorder import theme, widgets
from p3o_recorder.autopilots import AgentAutopilot
from p3o_recorder.canvas import Canvas
from p3o_recorder.link import Link
from p3o_recorder.reel import Shot, shots_of
from p3o_recorder.session import Phase, Session
from p3o_recorder.theme import GAP
from p3o_recorder.views.chrome import BODY
from p3o_recorder.views.curve import draw_curve
from p3o_recorder.views.sight import draw_placeholder, draw_shot, draw_sight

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
    hints: list[tuple[str, str]]


def draw_driving(canvas: Canvas, session: Session, shot: Shot, link: Link | None) -> None:
    draw_shot(canvas, SCENE, session.env.variant, shot)
    _draw_state(canvas, session)
    _draw_map(canvas, session)
    name, colour = _DRIVERS[session.driver]
    speed = f"speed {shot.pose.speed:.0f}" * (session.driver == "human")
    widgets.input_bars(canvas, widgets.panel(canvas, _INPUT, name, speed), session.action, colour)
    if link:
        _draw_agent(canvas, session, link)
    else:
        _draw_laps(canvas, session)
    if session.phase is Phase.COUNTDOWN:
        centre = SCENE.centerx, SCENE.y + 150
        canvas.circle(centre, 64, theme.BACKGROUND)
        canvas.text(str(session.count), centre, 64, bold=True, anchor="center")


def draw_card(canvas: Canvas, card: Card) -> None:
    box = FRect(SCENE.x + 70, SCENE.y + 50, SCENE.w - 140, 200)
    canvas.box(box, theme.BACKGROUND, 14)
    inside = box.inflate(-56, -48)
    canvas.text(card.title, (inside.x, inside.y + 16), theme.TITLE, bold=True, width=inside.w)
    canvas.paragraph(card.text, FRect(inside.x, inside.y + 46, inside.w, 72), 16)
    widgets.key_hints(canvas, card.hints, (inside.x, inside.bottom - 11))


def _draw_state(canvas: Canvas, session: Session) -> None:
    canvas.box(_STATE, theme.PANEL)
    inside = _STATE.inflate(-2 * widgets.PADDING, -2 * widgets.PADDING)
    sign = FRect(inside.x, inside.y, inside.w, 34)
    canvas.box(sign, _RECORDING_RED if session.phase is Phase.RECORDING else theme.RAISED, 6)
    canvas.text(_SIGNS[session.phase], sign.center, bold=True, anchor="center")
    canvas.text(widgets.clock(session.frames), (inside.x, inside.y + 62), theme.TITLE, bold=True)
    share, y = session.progress.share, inside.y + 94
    canvas.text(f"{share:.0%}", (inside.right, y), theme.SMALL, theme.MUTED, anchor="midright")
    widgets.bar(canvas, FRect(inside.x, y - 4, inside.w - 42, 8), share, theme.GOOD)
    rows = {"Score, Gymnasium": round(session.score), "Laps kept": len(session.kept)}
    for row, (name, figure) in enumerate(rows.items()):
        y = inside.y + 130 + 28 * row
        canvas.text(name, (inside.x, y), theme.SMALL, theme.MUTED)
        canvas.text(str(figure), (inside.right, y), bold=True, anchor="midright")


def _draw_map(canvas: Canvas, session: Session) -> None:
    track, missed = session.env.course, session.missed_tiles
    note = f"× {len(missed)} missed" if missed else str(session.seed)
    minimap = widgets.Minimap(canvas, widgets.panel(canvas, _MAP, "Track", note), track)
    minimap.road()
    minimap.path(track.centres[: max(session.progress.travelled, 0)], theme.GOOD, 4)
    # Crosses closer than this would merge into a smear.
    minimap.crosses(track.centres[missed[:: 1 + len(missed) // 20]], theme.BAD)
    minimap.car(session.env.pose, theme.TEXT)


def _draw_agent(canvas: Canvas, session: Session, link: Link) -> None:
    at_the_wheel = session.autopilot if isinstance(session.autopilot, AgentAutopilot) else None
    top = FRect(_SIDE.topleft, (_SIDE.w, 352 if at_the_wheel else 270))
    preview = link.preview
    if at_the_wheel:
        draw_sight(canvas, top, session.observation, at_the_wheel.pilot.sight)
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
