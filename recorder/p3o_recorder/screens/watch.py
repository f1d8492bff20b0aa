"""The Watch screen, on which the trainer's agent drives beside its learning curve."""

from collections import deque
from functools import partial

from pygame import FRect

from p3o_recorder.link import Link, LocalPreviews
from p3o_recorder.methods import method_info, needs_more_driving
from p3o_recorder.notices import Notice, Notices
from p3o_recorder.recording.session import Departure, DepartureFinder
from p3o_recorder.screens.rounds import draw_rounds, last_change, table_height
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.app import KeyBinding, Screen
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.curve import draw_curve, draw_fit, summarise
from p3o_recorder.ui.layout import BODY, trouble_line
from p3o_recorder.ui.scene import (
    GifRecorder,
    Shot,
    draw_decision,
    draw_shot,
    scene_of,
    shots_of,
    track_of,
)
from p3o_recorder.ui.theme import GAP
from p3o_teleop.envs.laps import Progress
from p3o_teleop.envs.target import Target, load_target
from p3o_teleop.protocol.messages import SOURCE_RIVAL, Preview, State, Status, round_rival
from p3o_teleop.spec import FPS, SIZE, TRAINING_SEEDS
from p3o_teleop.variants import Variant

REWIND_SECONDS, SKIP_SECONDS = 60, 2
SPEEDS = (0.25, 0.5, 1.0)
_TRACKS_REMEMBERED = 5
_LAP_SHARE = 0.99
"""A preview ends on touching the last tile, which is just before the line."""

_RIVAL = FRect(BODY.x, BODY.y, 362, 320)
_AGENT = _RIVAL.move(_RIVAL.w + GAP, 0)
_DECISION = FRect(_AGENT.right + GAP, BODY.y, BODY.right - _AGENT.right - GAP, _RIVAL.h)
_MAP = FRect(BODY.right - 300, _RIVAL.bottom + GAP, 300, BODY.h - _RIVAL.h - GAP)
_CURVE = FRect(BODY.x, _MAP.y, _MAP.x - GAP - BODY.x, _MAP.h)
_STAGES = {
    "source": "Testing the agent before it has learned anything.",
    "step 1": "Step 1: the agent learns from the recorded episodes.",
    "step 2": "Step 2: the agent practises on its own, by PPO. Its best version is kept.",
    "PPO": "The agent practises on its own, by PPO. Its best version is kept.",
    "cloning": "The agent learns to copy the actions in the recorded episodes.",
}
_ROAD_FIT = (
    "Step 1: the agent learns to see road along the path that was driven. "
    "If that falls short, it tries matching colours."
)


class PreviewHistory:
    """The latest previews of a run, and what the agent did in them."""

    def __init__(self) -> None:
        self._run = ""
        self.previews: deque[Preview] = deque(maxlen=REWIND_SECONDS * FPS)
        self.count = 0
        """The number of previews so far, including those that have been dropped."""
        self.departures: dict[int, list[Departure]] = {}
        """Where the agent left the road on each recent track. The latest track is last."""
        self.lap_frames: int | None = None
        """The length of the agent's latest finished lap."""

    def update(self, link: Link) -> None:
        if (run := link.status.run) and run != self._run:
            self._run, self.departures, self.lap_frames = run, {}, None
            self.previews.clear()
        preview, last = link.preview, self.previews[-1] if self.previews else None
        if preview is None or preview is last:
            return
        self.previews.append(preview)
        self.count += 1
        if preview.picture:  # Its track is not known.
            return
        seed = preview.track_seed
        if last is None or last.picture or seed != last.track_seed or preview.frame < last.frame:
            self._progress, self._finder = Progress(track_of(seed)), DepartureFinder(seed)
            others = [each for each in self.departures.items() if each[0] != seed]
            self.departures = dict([*others, (seed, self._finder.found)][-_TRACKS_REMEMBERED:])
        was_finished = self._progress.share >= _LAP_SHARE
        self._progress.update(preview.agent)
        self._finder.update(self._progress, preview.agent)
        if self._progress.share >= _LAP_SHARE and not was_finished:
            self.lap_frames = preview.frame

    def departure_to_correct(self, shown: Preview | None) -> Departure | None:
        """Return the first departure on the track that is shown, or else on the latest track."""
        seeds = [*self.departures, *([shown.track_seed] if shown else [])]
        # Nothing may learn from a test track, which an imported episode can bring into a preview.
        found = (self.departures.get(seed) for seed in seeds[::-1] if seed >= TRAINING_SEEDS.start)
        return next((each[0] for each in found if each), None)


class WatchScreen(Screen):
    def __init__(self, link: Link, notices: Notices, targets: list[Target]) -> None:
        """The agent can be watched in a user's own environment only if it is one of `targets`."""
        self._targets, self._failure = targets, ""
        self._local: dict[Variant, LocalPreviews] = {}
        self.link, self.history, self._gifs = link, PreviewHistory(), GifRecorder(notices)
        self.headline: Notice | None = None
        """If set, this replaces the description of the training."""
        self.rival: str | None = None
        """The rival that the user chose. Otherwise it is the previous round, or the source."""
        self.round: int | None = None
        """The selected round, while the table of rounds is shown."""
        self.enter()

    @property
    def preview(self) -> Preview | None:
        """The preview that is shown."""
        previews = self.history.previews
        if not previews:
            return None
        return previews[-1 - min(int(self._lag), len(previews) - 1)]

    def enter(self) -> None:
        """Go back to the live picture."""
        self._lag, self._speed, self._paused = 0.0, 1.0, False
        self._seen = self.history.count

    def bindings(self) -> list[KeyBinding]:
        rounds = self.link.status.rounds
        if self.round:
            table = [
                KeyBinding(
                    "Up", "Select the previous round", partial(self._select, self.round - 1)
                ),
                KeyBinding("Down", "Select the next round", partial(self._select, self.round + 1)),
                KeyBinding("R", "Go back to the agent", self._close_rounds, "back"),
                KeyBinding("Esc", "", self._close_rounds),
            ]
            race = partial(self.race, round_rival(self.round))
            watch = KeyBinding(
                "Enter", "Race the agent against this round", race, "race this round"
            )
            return table + [watch] * (self.round < len(rounds))
        show = KeyBinding("R", "Show the rounds", partial(self._select, len(rounds)), "rounds")
        if self.preview is None:
            return [show] * bool(rounds)
        pause = "Play" if self._paused else "Pause"
        table = [
            KeyBinding("Space", f"{pause} the picture", self._toggle, pause.lower()),
            KeyBinding("Left", f"Rewind {SKIP_SECONDS} seconds", partial(self._skip, 1), "rewind"),
            KeyBinding("Right", f"Forward {SKIP_SECONDS} seconds", partial(self._skip, -1)),
            KeyBinding("-", "Slower", partial(self._change_speed, -1), "slower"),
            KeyBinding("+", "Faster", partial(self._change_speed, 1)),
        ]
        if not self._live:
            table.append(KeyBinding("Enter", "Go back to the live picture", self.enter, "live"))
        return table + [show] * bool(rounds) + self._gifs.bindings(self.link.variant, "GIF")

    def race(self, rival: str | None) -> None:
        self.rival, self.round = rival, None
        self.enter()

    def tick(self) -> None:
        variant, self._failure = self.link.variant, ""
        if variant and variant.environment:
            if variant not in self._local:
                self._local[variant] = LocalPreviews(self.link, load_target(variant, self._targets))
            self._local[variant].renew()
            self._failure = self._local[variant].failure
        status = self.link.status
        self.link.race(self._usual_rival(status) if self.rival is None else self.rival)
        self.round = min(self.round or 0, len(status.rounds)) or None
        arrived, self._seen = self.history.count - self._seen, self.history.count
        if not self._live:
            self._move(arrived - (0 if self._paused else self._speed))
        if preview := self.preview:
            self._gifs.buffer.add(*self._shots(preview))

    def banner(self, notice: Notice | None) -> Notice:
        if self._failure and not (notice or trouble_line(self.link.status)):
            return Notice(f"The agent cannot be shown: {self._failure}", "warning")
        return notice or self.headline or _describe(self.link.status)

    def draw(self, canvas: Canvas) -> None:
        link, preview, variant = self.link, self.preview, self.link.variant
        curve, rounds = BODY, link.status.rounds
        if self.round and rounds:
            table = BODY.move_to(h=table_height(rounds))
            draw_rounds(canvas, table, rounds, self.round, self._select)
            curve = FRect(BODY.x, table.bottom + GAP, BODY.w, BODY.h - table.h - GAP)
        elif preview and variant:
            *rival, agent = self._shots(preview)
            if rival:
                curve, agent_box, decision, track = _CURVE, _AGENT, _DECISION, _MAP
                title = preview.rival_name[:1].upper() + preview.rival_name[1:]
                _draw_car(canvas, _RIVAL, title, variant, rival[0])
            else:
                agent_box, decision = (
                    _RIVAL,
                    _DECISION.move_to(x=_AGENT.x, w=_MAP.x - GAP - _AGENT.x),
                )
                curve, track = _CURVE.union(_MAP), _MAP.move_to(y=BODY.y, h=_RIVAL.h)
                decision = decision.union(track) if preview.picture else decision
            inside = _draw_car(canvas, agent_box, "The agent now", variant, agent)
            if not self._live:
                state = "paused" if self._paused else f"{self._speed:g}× speed"
                words = f"{state}, {self._lag / FPS:.0f} s ago"
                widgets.caption(canvas, words, (inside.centerx, inside.y + 18), theme.TEXT)
            frame = agent._replace(ghost=None).draw(scene_of(variant, (SIZE, SIZE)))
            draw_decision(canvas, decision, frame, preview.decision)
            if not preview.picture:
                self._draw_map(canvas, track, preview, with_rival=bool(rival))
        summary, picture = summarise(link.curve), link.fit_picture
        if picture is not None or summary.fit is not None:
            fit = curve.move_to(w=_RIVAL.w) if len(summary.points) else curve
            draw_fit(canvas, fit, picture, summary.fit)
            curve = curve.move_to(x=fit.right + GAP, w=curve.w - fit.w - GAP)
        if len(summary.points):
            draw_curve(canvas, curve, link.curve, link.status.lap_score, rounds)
        elif not (preview or self.round or self._failure) and picture is None:
            words = "The agent will drive here once the trainer has started a run."
            canvas.text(words, BODY.center, 16, theme.MUTED, anchor="center")

    @property
    def _live(self) -> bool:
        return not (self._lag or self._paused) and self._speed == 1

    def _usual_rival(self, status: Status) -> str:
        if len(status.rounds) > 1:
            return round_rival(len(status.rounds) - 1)
        return SOURCE_RIVAL if method_info(status.method).uses_source else ""

    def _select(self, number: int) -> None:
        self.round = min(max(number, 1), len(self.link.status.rounds))

    def _close_rounds(self) -> None:
        self.round = None

    def _toggle(self) -> None:
        self._paused = not self._paused

    def _skip(self, steps_back: int) -> None:
        self._move(steps_back * SKIP_SECONDS * FPS)

    def _move(self, frames_back: float) -> None:
        self._lag = max(min(self._lag + frames_back, len(self.history.previews) - 1), 0)

    def _change_speed(self, step: int) -> None:
        self._speed = SPEEDS[min(max(SPEEDS.index(self._speed) + step, 0), len(SPEEDS) - 1)]

    def _shots(self, preview: Preview) -> tuple[Shot, ...]:
        shots = shots_of(preview)
        return shots if preview.rival_name else shots[-1:]

    def _draw_map(self, canvas: Canvas, box: FRect, preview: Preview, *, with_rival: bool) -> None:
        inside = widgets.panel(canvas, box, "Track")
        area = FRect(inside.topleft, (inside.w, inside.h - 40))
        minimap = widgets.Minimap(canvas, area, track_of(preview.track_seed))
        minimap.road()
        departures = self.history.departures.get(preview.track_seed, [])
        minimap.rings([each.position for each in departures], theme.BAD)
        rival = "other run" if preview.rival_name.startswith("run ") else preview.rival_name
        cars = [(rival, preview.rival, theme.TEXT)] * with_rival
        cars += [("recording", preview.ghost, theme.PERSON)] if preview.ghost else []
        cars.append(("agent", preview.agent, theme.ACCENT))
        places = ((inside.x + 8 + x, inside.bottom - y) for y in (26, 6) for x in (0, 130))
        for (name, pose, colour), (x, y) in zip(cars, places, strict=False):
            for centre in ((x, y), minimap.position(pose)):
                canvas.circle(centre, 8, colour)
                sign = name.removeprefix("round ") if name.startswith("round ") else name[0].upper()
                canvas.text(sign, centre, 10, theme.BACKGROUND, bold=True, anchor="center")
            canvas.text(name, (x + 14, y), theme.SMALL, theme.MUTED)
        if departures:
            x, y = next(places)
            canvas.circle((x, y), 7, theme.BAD, outline=2.5)
            canvas.text("left the road", (x + 14, y), theme.SMALL, theme.MUTED)


def _draw_car(canvas: Canvas, box: FRect, title: str, variant: Variant, shot: Shot) -> FRect:
    inside = widgets.panel(canvas, box, title, f"score {shot.pose.score:.0f}")
    draw_shot(canvas, inside, variant, shot)
    return inside


def _describe(status: Status) -> Notice:
    match status.state:
        case State.STARTING:
            return Notice("The trainer is starting…")
        case State.WAITING:
            return Notice("The agent has learned nothing yet. Drive an episode to start training.")
        case State.TRAINING if status.stage == "step 1" and "repaint" in status.method:
            return Notice(_ROAD_FIT)
        case State.TRAINING:
            return Notice(
                _STAGES.get(status.stage) or method_info(status.method).description or "Training."
            )
        case State.PAUSED:
            return Notice("Training is paused. The agent drives with what it has learned so far.")
    if needs_more_driving(status):
        advice = "The agent needs more of your driving: correct it, or drive another episode."
        return Notice(f"{advice} {last_change(status.rounds)}".strip())
    outcome = last_change(status.rounds) or f"The run is {status.run}"
    ended = (
        "Offline training has finished, with no score"
        if status.offline
        else "Training has finished"
    )
    return trouble_line(status) or Notice(f"{ended}. {outcome}", "success")
