"""The screen of `p3o drive`: what each key does to the session, in each of its three views."""

from enum import Enum
from functools import partial

from p3o_recorder.autopilots import AgentAutopilot
from p3o_recorder.canvas import Canvas, Point
from p3o_recorder.controls.devices import Controls
from p3o_recorder.controls.intents import DIRECTIONS, Intent
from p3o_recorder.gif_maker import GifMaker
from p3o_recorder.link import Link, Pilot
from p3o_recorder.outing import Outing
from p3o_recorder.reel import Shot, shots_of
from p3o_recorder.screen import Offer, Screen
from p3o_recorder.session import Phase
from p3o_recorder.trainer_keys import TrainerKeys
from p3o_recorder.views import chrome, coach, comparison, driving
from p3o_teleop.spec import FPS, ZOOM_IN_FRAMES

SETTLE_TICKS = FPS
"""After a lap, keys that were meant for its last corner must not start the next."""


class View(Enum):
    DRIVE = "Drive"
    WATCH = "Watch"
    CORRECT = "Correct"


class Cockpit(Screen):
    def __init__(self, outing: Outing, controls: Controls) -> None:
        self._outing, self._session, self._link = outing, outing.session, outing.link
        self._controls, self._notices = controls, controls.notices
        self._gifs = GifMaker(self._notices)
        self._trainer_keys = TrainerKeys(self._link, self._notices) if self._link else None
        self._stand_in = self._session.autopilot
        """The scripted driver, if it takes the person's place in the Drive view."""
        self._agent: AgentAutopilot | None = None
        self._settle = 0
        self._tried: set[int] = set()
        self.view = View.DRIVE

    @property
    def recording(self) -> bool:
        return self._session.phase is Phase.RECORDING

    def offers(self) -> dict[Intent, Offer]:
        watching = self.view is View.WATCH
        offers = self._watching_offers() if watching else self._lap_offers()
        if self._link:
            following = list(View)[(list(View).index(self.view) + 1) % len(View)]
            hint = {View.DRIVE: "drive", View.WATCH: "watch the agent"}.get(following)
            offers[Intent.NEXT_VIEW] = Offer(
                f"Go to the {following.value} view",
                partial(self.show, following),
                hint or "correct the agent",
            )
        if hard := self._hard_tracks():
            offers[Intent.HARD_TRACK] = Offer(
                "Start on a track where the agent does worst",
                partial(self._start_hard_track, hard),
                "" if self._session.frames else "hard track",
            )
        if self._trainer_keys:
            offers |= self._trainer_keys.offers(hinted=watching)
        return offers | self._gifs.offers(self._session.env.variant, "save a GIF" * watching)

    def show(self, view: View) -> None:
        self.interrupt()
        self.view = view
        if view is View.CORRECT and self._link and not self._agent:
            self._agent = AgentAutopilot(self._outing.closing(Pilot(self._link)))
        self._session.hand_to(self._agent if view is View.CORRECT else self._stand_in)

    def click(self, point: Point) -> None:
        for index, view in enumerate(View):
            if self._link and chrome.tab(index).collidepoint(point):
                self.show(view)

    def interrupt(self) -> None:
        self._session.pause()

    def tick(self) -> None:
        session = self._session
        self._outing.tick(self._controls.action(session.env.pose.speed))
        self._settle = SETTLE_TICKS if session.frames else max(self._settle - 1, 0)
        if self.view is not View.WATCH:
            self._gifs.reel.add(self._shot())
        elif self._link and (preview := self._link.preview):
            self._gifs.reel.add(*shots_of(preview))
        self.done = self._outing.over

    def draw(self, canvas: Canvas) -> None:
        session, link = self._session, self._link
        chrome.draw_header(canvas, session.env.variant.name)
        if link:
            chrome.draw_tabs(canvas, [view.value for view in View], self.view.value)
            chrome.draw_trainer_state(canvas, link.status)
        if link and self.view is View.WATCH:
            comparison.draw_comparison(canvas, link)
            advice = self.commentary(link)
        else:
            driving.draw_driving(canvas, session, self._shot(), link)
            if card := coach.card(session, link, self._controls):
                driving.draw_card(canvas, card)
            advice = coach.advice(session, link, self._controls)
        line = coach.disk_trouble(session) or chrome.notice_line(self._notices) or advice
        chrome.draw_banner(canvas, line)

    def commentary(self, link: Link) -> chrome.Line:
        return comparison.commentary(link)

    def _shot(self) -> Shot:
        env = self._session.env
        # The first frame is too far out to show the car, or what the variant looks like.
        frame = ZOOM_IN_FRAMES if self._session.phase is Phase.READY else env.frame
        return Shot(self._session.seed, env.look_seed, frame, env.pose)

    def _watching_offers(self) -> dict[Intent, Offer]:
        return dict.fromkeys(DIRECTIONS, Offer("", partial(self.show, View.CORRECT)))

    def _lap_offers(self) -> dict[Intent, Offer]:
        session = self._session
        begun, offers = bool(session.frames), {}
        if session.phase in (Phase.RECORDING, Phase.COUNTDOWN):
            offers[Intent.PAUSE] = Offer("Pause", session.pause, "pause")
            offers[Intent.BACK] = Offer("", session.pause)
            if session.driver != "scripted":
                offers[Intent.LOST_CONTROL] = Offer("", session.pause)
        else:
            if begun or not self._settle:
                offers = dict.fromkeys(DIRECTIONS, Offer("", self._start))
            offers[Intent.PAUSE] = Offer("Carry on" * begun, self._start, "carry on" * begun)
            offers[Intent.CONFIRM] = Offer("Start the lap", self._start, "start")
        if begun:
            keep = partial(session.end, "kept")
            offers[Intent.CONFIRM] = Offer("End the lap here and keep it", keep, "keep")
        if begun or session.kept:
            which = "this lap" if begun else "the last lap"
            offers[Intent.DISCARD] = Offer(f"Discard {which}", session.discard, "discard")
        if session.binned:
            offers[Intent.UNDO] = Offer("Undo the last discard", self._undo, "undo discard")
        if begun or session.last:
            purpose = "Discard this lap and retry its track" if begun else "Retry the last track"
            offers[Intent.RETRY] = Offer(purpose, self._retry, "retry")
        purpose = "Keep this lap and go to the next track" if begun else "Go to the next track"
        offers[Intent.NEXT_TRACK] = Offer(purpose, self._next_track, "next track")
        return offers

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
