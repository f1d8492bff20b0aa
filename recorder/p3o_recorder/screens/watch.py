"""The Watch screen, and the keys that control the trainer."""

import time
from itertools import pairwise

from pygame import FRect

from p3o_recorder.link import Link
from p3o_recorder.notices import Notice, Notices
from p3o_recorder.ui import layout, theme, widgets
from p3o_recorder.ui.app import KeyBinding, Screen
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.curve import draw_curve
from p3o_recorder.ui.layout import BODY, trouble_line
from p3o_recorder.ui.scene import (
    GifRecorder,
    draw_decision,
    draw_placeholder,
    draw_shot,
    scene_of,
    shots_of,
    track_of,
)
from p3o_recorder.ui.theme import GAP
from p3o_teleop.protocol.messages import DEFAULT_METHOD, Decision, Preview, State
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


def commentary(link: Link) -> Notice:
    status = link.status
    match status.state:
        case State.STARTING:
            return Notice(status.detail or "The trainer is starting…")
        case State.WAITING:
            return Notice("The trainer waits for a lap. Until then the agent has learned nothing.")
        case State.TRAINING:
            return Notice(_STAGES.get(status.stage, "The agent is learning."))
        case State.PAUSED:
            return Notice("Training is paused. The agent drives with what it has learned so far.")
    return trouble_line(status) or Notice(f"Training has finished: {status.run}", "success")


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
    draw_decision(canvas, _SIGHT, raw, preview.decision if preview else Decision())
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


CONFIRM_SECONDS = 8


class TrainerControls:
    def __init__(self, link: Link, notices: Notices) -> None:
        self._link, self._notices = link, notices
        self._restart_asked = -float("inf")

    def bindings(self, *, hinted: bool) -> list[KeyBinding]:
        link, status = self._link, self._link.status
        table = []
        if status.state in (State.PAUSED, State.FAILED, State.GONE):
            table.append(KeyBinding("T", "Resume training", link.resume, "resume training"))
        elif status.method:
            table.append(KeyBinding("T", "Pause training", link.pause, "pause training"))
        if status.method:
            method = dict(pairwise(status.methods)).get(status.method, DEFAULT_METHOD)
            table += [
                KeyBinding("X", "Restart training", self._restart, "restart"),
                KeyBinding("M", f"Switch to {method}", lambda: self._switch(method), "method"),
            ]
        return table if hinted else [each._replace(hint="") for each in table]

    def _restart(self) -> None:
        if time.monotonic() - self._restart_asked > CONFIRM_SECONDS:
            self._restart_asked = time.monotonic()
            self._notices.warn("Ask once more to restart training from nothing. The laps are kept.")
        else:
            self._restart_asked = -float("inf")
            self._link.restart()
            self._notices.tell("Training starts again in a new run. The old run stays on disk.")

    def _switch(self, method: str) -> None:
        self._link.switch_method(method)
        self._notices.tell(f"Switching to {method}. Each method keeps its own run.")


class WatchScreen(Screen):
    def __init__(self, link: Link, notices: Notices) -> None:
        self._link, self._notices = link, notices
        self._gifs = GifRecorder(notices)

    def bindings(self) -> list[KeyBinding]:
        return self._gifs.bindings(self._link.variant, "save a GIF")

    def tick(self) -> None:
        self.title = self._link.variant.name if self._link.variant else ""
        if preview := self._link.preview:
            self._gifs.buffer.add(*shots_of(preview))

    def banner(self, notice: Notice | None) -> Notice:
        return notice or commentary(self._link)

    def draw(self, canvas: Canvas) -> None:
        layout.draw_trainer_state(canvas, self._link.status)
        draw_comparison(canvas, self._link)
