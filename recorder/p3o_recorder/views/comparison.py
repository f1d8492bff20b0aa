"""The Watch view: the source policy and the agent side by side, on one track."""

from pygame import FRect

from p3o_recorder import theme, widgets
from p3o_recorder.canvas import Canvas
from p3o_recorder.link import Link
from p3o_recorder.reel import shots_of, track_of
from p3o_recorder.theme import GAP
from p3o_recorder.views.chrome import BODY, Line, good_news, trouble_line
from p3o_recorder.views.curve import draw_curve
from p3o_recorder.views.sight import draw_placeholder, draw_shot, draw_sight, scene_of
from p3o_teleop.protocol.messages import Preview, Sight, State
from p3o_teleop.spec import SIZE

_SOURCE = FRect(BODY.x, BODY.y, 438, 380)
_AGENT = _SOURCE.move(_SOURCE.w + GAP, 0)
_SIGHT = FRect(_AGENT.right + GAP, BODY.y, BODY.right - _AGENT.right - GAP, _SOURCE.h)
_CURVE = FRect(BODY.x, _SOURCE.bottom + GAP, _AGENT.right - BODY.x, BODY.h - _SOURCE.h - GAP)
_MAP = FRect(_SIGHT.x, _CURVE.y, _SIGHT.w, _CURVE.h)
_STAGES = {
    "step 1": "Step 1: the agent learns from the laps that were driven.",
    "step 2": "Step 2: the agent practises on its own, by PPO. The best so far is always kept.",
}


def commentary(link: Link) -> Line:
    status = link.status
    match status.state:
        case State.STARTING:
            return Line(status.detail or "The trainer is starting…")
        case State.WAITING:
            return Line("The trainer waits for a lap. Until then the agent has learned nothing.")
        case State.TRAINING:
            return Line(_STAGES.get(status.stage, "The agent is learning."))
        case State.PAUSED:
            return Line("Training is paused. The agent drives with what it has learned so far.")
    return trouble_line(status) or good_news(f"Training has finished. The run is {status.run}")


def draw_comparison(canvas: Canvas, link: Link) -> None:
    preview, variant = link.preview, link.variant
    draw_curve(canvas, _CURVE, link.curve, link.status.lap_score)
    shots = shots_of(preview) if preview else (None, None)
    titles = "Source policy, no prompt", "Agent, as trained so far"
    for box, title, shot in zip((_SOURCE, _AGENT), titles, shots, strict=True):
        note = f"score {shot.pose.score:.0f}, fast engine" if shot else ""
        inside = widgets.panel(canvas, box, title, note)
        if shot and variant:
            draw_shot(canvas, inside, variant, shot)
        else:
            draw_placeholder(canvas, inside, "Waiting for the trainer…")
    raw = shots[1].draw(scene_of(variant, (SIZE, SIZE))) if shots[1] and variant else None
    draw_sight(canvas, _SIGHT, raw, preview.sight if preview else Sight())
    _draw_map(canvas, preview)


def _draw_map(canvas: Canvas, preview: Preview | None) -> None:
    inside = widgets.panel(canvas, _MAP, "Track")
    if preview is None:
        return
    area = FRect(_MAP.x + 130, _MAP.y + 8, _MAP.w - 140, _MAP.h - 16)
    minimap = widgets.Minimap(canvas, area, track_of(preview.track_seed))
    minimap.road()
    cars = [("source", preview.source, theme.TEXT), ("agent", preview.agent, theme.ACCENT)]
    if preview.ghost:
        cars.append(("lap, as a ghost", preview.ghost, theme.PERSON))
    for row, (name, pose, colour) in enumerate(cars):
        letter, y = name[0].upper(), inside.y + 14 + 26 * row
        for centre in ((inside.x + 8, y), minimap.position(pose)):
            canvas.circle(centre, 8, colour)
            canvas.text(letter, centre, 10, theme.BACKGROUND, bold=True, anchor="center")
        canvas.text(name, (inside.x + 22, y), theme.SMALL, theme.MUTED)
