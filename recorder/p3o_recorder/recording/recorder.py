"""Connects a recording session to its store and its trainer."""

import random
import time
from contextlib import ExitStack, closing

from p3o_datasets import Writer, create_store
from p3o_recorder.link import InferenceClient, Link
from p3o_recorder.options import DriveOptions
from p3o_recorder.recording.autopilots import ScriptedAutopilot, SupervisedAutopilot
from p3o_recorder.recording.pacing import PERIOD, Pacer, StopSignal
from p3o_recorder.recording.predrawn import predrawn
from p3o_recorder.recording.session import Phase, Session
from p3o_teleop.envs.target import Target
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.spec import DRIVING_SEEDS, Actions
from p3o_teleop.utils import console

AWAY = (State.GONE, State.BUSY)
GIVEN_UP = (*AWAY, State.FAILED, State.REFUSED)


def first_track(seed: int | None) -> int:
    """A small seed counts from the start of the driving range, so it never names a test track."""
    if seed is None:
        return random.choice(DRIVING_SEEDS[:9_000_000])
    return seed if seed >= DRIVING_SEEDS.start else DRIVING_SEEDS[seed]


class Recorder(ExitStack):
    """Leaving its `with` block keeps the current episode, and waits until it is on disk."""

    def __init__(self, options: DriveOptions, target: Target, link: Link | None) -> None:
        super().__init__()
        self.options, self.link = options, link
        self._laps = options.laps or (1 if options.headless or options.corrections else None)
        self._corrections_begun = 0
        self._awaits_training = bool(options.seconds or options.offline or options.corrections)
        self._store = create_store(options.store)
        self._writer = Writer(self._store)
        seed = first_track(options.seed)
        if options.headless and not options.realtime:
            seeds = range(seed, seed + (self._laps or 0))
            target = self.enter_context(predrawn(target, seeds, analog=options.analog))
        self.session = Session(target, self._writer, seed, options.name)
        self.scripted: ScriptedAutopilot | SupervisedAutopilot | None = None
        """The scripted driver or supervisor, if it takes the person's place."""
        if options.driver == "scripted":
            if not self.session.progress:
                raise BadInputError(
                    f"{target.variant.name} is not built on CarRacing, so the scripted driver has "
                    "no track to follow; drive it yourself, with no --driver or --headless"
                )
            self.scripted = ScriptedAutopilot(analog=options.analog)
            self.session.set_autopilot(self.scripted)
            self.session.start(countdown=False)
        self._train_on_store(options.method)
        self._announced = 0
        self._supervised: SupervisedAutopilot | None = None
        if link and options.corrections:
            client = self.enter_context(closing(InferenceClient(link)))
            self._supervised = SupervisedAutopilot(client, analog=options.analog)
        self.enter_context(self._writer)
        self.callback(self.session.end, "interrupted")

    def switch(self, target: Target, method: str | None) -> None:
        """Go on in another variant or with another method. A new variant ends the episode."""
        if target.variant != self.session.variant:
            self.session.set_target(target)
            self._train_on_store(method)
        elif self.link and method and method != self.link.status.method:
            self.link.switch_method(method)

    def tick(self, person: Actions | None) -> None:
        session = self.session
        if not self._awaits_agent:
            session.tick(person)
        supervised = self._supervised
        if supervised and session.autopilot is supervised and supervised.supervisor.has_had_enough:
            session.end("kept")
        self.sync()
        if session.phase is not Phase.READY:
            return
        if session.driver == "scripted" and not self._first_laps_done:
            session.start(countdown=False)
        elif supervised and self._first_laps_done and not self.laps_done:
            self._correct_when_trained(supervised)

    def _correct_when_trained(self, supervised: SupervisedAutopilot) -> None:
        if self._given_up or (self.trained and self._state is State.WAITING):
            self._corrections_begun = self.options.corrections  # `report_trainer` gives the cause.
        elif supervised.client.failure:
            raise P3OError(f"the agent cannot drive: {supervised.client.failure}")
        elif self.trained and supervised.client.is_current:
            self.scripted = supervised
            self._corrections_begun += 1
            self.session.set_autopilot(supervised)
            self.session.start(countdown=False)

    @property
    def _awaits_agent(self) -> bool:
        """Whether a supervised lap must wait for the agent, so that load does not change it."""
        supervised = self._supervised
        if supervised is None or self.session.autopilot is not supervised:
            return False
        return supervised.client.ready and not supervised.client.answered

    def run_headless(self, pacer: Pacer, stop: StopSignal) -> None:
        """Drive with no window. A write error ends the recording, as nobody is there to fix it."""
        with console.progress_bar() as bar:
            task = bar.add_task("Driving", total=(self._laps or 0) + self.options.corrections)
            while not (self.laps_done or stop.requested or self._writer.error):
                pacer.wait(self.session.period)
                self.tick(None)
                session = self.session
                ended = len(session.kept) + len(session.discarded)
                bar.update(task, completed=ended + session.share)
                if session.phase is Phase.READY or self._awaits_agent:
                    time.sleep(PERIOD if session.phase is Phase.READY else 0.0002)
        if pacer.paced and self.session.slowness:
            console.say(self.session.slowness)

    def await_trainer(self, stop: StopSignal) -> None:
        """Wait until the trainer has the episodes and, with --seconds, has trained on them."""
        with console.progress_bar(show=bool(self.options.seconds)) as bar:
            task = bar.add_task("Training", total=self.options.seconds)
            while self.link and self.laps_done and not (self.finished or stop.requested):
                time.sleep(PERIOD)
                self.sync()
                bar.update(task, completed=self.link.curve[-1].seconds if self.link.curve else 0)
        self.report_trainer()

    def report_trainer(self) -> None:
        """Raise if training failed, or if it was asked for and did not happen."""
        status = self.link.status if self.link else None
        if status and status.offline and not self.options.offline:
            environment = self.session.variant.environment
            console.say(f"The trainer was not started with {environment}, so it trains offline.")
        if status and status.state is State.WAITING and self._awaits_training and self.finished:
            raise P3OError(
                "nothing was trained, as no frame is usable; check --only and the labels"
            )
        if status and status.state in AWAY and not self._awaits_training:
            console.say(
                f"Trainer {status.state}: {status.detail}. The episodes will be sent next time."
            )
        else:
            self.require_trainer()

    def require_trainer(self) -> None:
        if self.link and (status := self.link.status).state in GIVEN_UP:
            kind = BadInputError if status.state is State.REFUSED else P3OError
            raise kind(f"trainer {status.state}: {status.detail} (the episodes are in the store)")

    @property
    def laps_done(self) -> bool:
        """Whether the laps that were asked for are done."""
        is_correcting = self._corrections_begun < self.options.corrections or (
            self._supervised and self.session.phase is not Phase.READY
        )
        return self._first_laps_done and not is_correcting

    @property
    def _first_laps_done(self) -> bool:
        return self._laps is not None and len(self.session.kept) >= self._laps

    @property
    def _state(self) -> State | None:
        return self.link.status.state if self.link else None

    @property
    def _given_up(self) -> bool:
        """Whether more episodes cannot help. After a score that was too low, they can."""
        too_low = self.link and self.link.status.detail.startswith("training failed")
        return self._state in GIVEN_UP and not too_low

    @property
    def delivered(self) -> bool:
        """Whether the trainer has received every episode, or no longer can."""
        if self.link is None or self._given_up or self._writer.error:
            return True
        saved = not self._writer.saving and self._announced == len(self._writer.saved)
        return saved and self.link.synced

    @property
    def trained(self) -> bool:
        """Whether the trainer has finished or failed."""
        states = (State.FINISHED, State.WAITING, *GIVEN_UP)
        return self.delivered and (self.link is None or self.link.status.state in states)

    @property
    def finished(self) -> bool:
        return self.laps_done and (self.trained if self._awaits_training else self.delivered)

    def _train_on_store(self, method: str | None) -> None:
        if self.link:
            options = self.options
            plan = Plan(method, seconds=options.seconds, only=options.only, offline=options.offline)
            self.link.train_on(self._store.path, self.session.variant, plan)

    def sync(self) -> None:
        """Tell the link about newly saved episodes."""
        if self.link and self._announced != len(self._writer.saved):
            self._announced = len(self._writer.saved)
            self.link.sync_now()
