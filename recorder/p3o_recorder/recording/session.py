"""Records one episode after another, and decides who drives and which episodes are kept."""

from enum import Enum, auto
from typing import NamedTuple

from p3o_datasets import FRAME_LIMIT, DriverKind, Ending, Setup, Writer
from p3o_recorder.recording.autopilots import Autopilot, ScriptedAutopilot, SupervisedAutopilot
from p3o_teleop.envs.laps import Progress
from p3o_teleop.envs.target import Target
from p3o_teleop.spec import FPS, Actions, Pose, as_actions

TICKS_PER_COUNT = 30
HAND_BACK_FRAMES = 10
"""The person stays in control for this long after letting go, which bridges a series of taps."""
ENOUGH_FRAMES = 20 * FPS
"""This much driving is enough to train on."""
DEPARTURE_FRAMES = 10
"""A car has left the road once it has been off it for this long. Less is only a cut corner."""
RECOVERED_FRAMES = FPS // 2
"""A recovery ends once the car has followed the road for this long."""
STEP_MARGIN = 1.3
"""A tick is this much longer than a slow environment's step, to leave time for drawing."""
COAST = as_actions([0, 0, 0])


class Phase(Enum):
    READY = auto()
    COUNTDOWN = auto()
    RECORDING = auto()
    PAUSED = auto()


class EpisodeSummary(NamedTuple):
    """What the window shows about a finished episode."""

    id: str
    seed: int
    frames: int
    score: float
    ending: Ending
    missed_tiles: int
    corrected_frames: int
    """The number of frames in which the person or the supervisor took over from an autopilot."""


class Departure(NamedTuple):
    """A place where a car left the road."""

    seed: int
    tile: int
    position: tuple[float, float]


class DepartureFinder:
    def __init__(self, seed: int) -> None:
        self.found: list[Departure] = []
        self._seed, self._frames_off = seed, 0

    def update(self, progress: Progress, pose: Pose) -> None:
        self._frames_off = self._frames_off + 1 if progress.off_road else 0
        if self._frames_off == 1:
            self._latest = Departure(self._seed, progress.travelled, (pose.x, pose.y))
        elif self._frames_off == DEPARTURE_FRAMES:
            self.found.append(self._latest)


class Session:
    """Call `tick` 50 times a second. Tracks follow one another from `first_seed`."""

    phase: Phase
    seed: int
    frames: int
    """The number of frames recorded in the current episode."""
    driver: DriverKind
    """Who chose the latest action."""
    recovery: ScriptedAutopilot | None
    """The scripted driver, while it brings the car back to the road."""
    lead_in: int | None
    """The tile at which to stop for a countdown, while the agent drives up to it."""

    def __init__(
        self, target: Target, writer: Writer, first_seed: int, driver_name: str = ""
    ) -> None:
        self.variant, self.env = target.variant, target.make_env(timed=False)
        self.writer, self.driver_name = writer, driver_name
        self._fresh_seed = first_seed
        self.autopilot: Autopilot | None = None
        self.kept: list[EpisodeSummary] = []
        self.discarded: list[EpisodeSummary] = []
        self.last: EpisodeSummary | None = None
        """The latest episode to end, whether it was kept or discarded."""
        self._load(None)

    def set_target(self, target: Target) -> None:
        """Keep the current episode, and record the next ones in another environment."""
        env = target.make_env(timed=False)
        self.end("kept")
        self.variant, self.env, self.last = target.variant, env, None
        self._load(self.seed)

    def set_autopilot(self, autopilot: Autopilot | None) -> None:
        """Choose who drives when the person doesn't. With None the car coasts."""
        self.autopilot = autopilot
        self._hold, self.lead_in = 0, None
        self.driver = autopilot.kind if autopilot else "human"
        if autopilot:
            autopilot.begin(self.seed)
            autopilot.see(self.env.observe(), self._applied)

    def start(self, *, countdown: bool = True) -> None:
        """Start the episode, or resume a paused one."""
        if self.phase in (Phase.READY, Phase.PAUSED):
            self._ticks_left = TICKS_PER_COUNT * (2 if self.frames else 3)
            self.phase = Phase.COUNTDOWN if countdown else Phase.RECORDING

    def pause(self) -> None:
        self.phase = Phase.PAUSED if self.frames else Phase.READY

    def toggle_recovery(self) -> None:
        """Have the scripted driver bring the car back to the road, or stop it doing so.

        The car is driven and never moved, so the episode still follows from its actions.
        """
        self.recovery = None if self.recovery else ScriptedAutopilot(analog=True)
        self._frames_on_road, self.lead_in = 0, None
        if self.recovery:
            self.recovery.begin(self.seed)
            self.phase = Phase.RECORDING

    def tick(self, person: Actions | None) -> None:
        """`person` is what their controls ask for, or None if they touch nothing."""
        self.action = COAST if person is None else person
        if self.phase is Phase.COUNTDOWN:
            self._ticks_left -= 1
            if not self._ticks_left:
                self.phase = Phase.RECORDING
        elif self.phase is Phase.RECORDING:
            self._choose_action(person)
            if ending := self._step():
                self.end(ending)
            elif self.progress:
                self._hand_over_if_due(self.progress)

    def end(self, ending: Ending, next_seed: int | None = None) -> None:
        """End the current episode, if any, and load the track `next_seed` or a new one."""
        if self.frames:
            if not self._taught_frames:
                ending = "discarded"  # The agent drove alone, so there is nothing to learn.
            episode_id = self.writer.finish(ending)
            assert episode_id
            self.last = EpisodeSummary(
                episode_id,
                self.seed,
                self.frames,
                self.score,
                ending,
                len(self.missed_tiles),
                self._corrected_frames,
            )
            (self.discarded if ending == "discarded" else self.kept).append(self.last)
        self._load(next_seed)

    def discard(self) -> None:
        """Discard the current episode or, between episodes, the last one that was kept."""
        if self.frames:
            self.end("discarded")
        elif self.kept:
            self._move(self.kept, self.discarded)

    def undo_discard(self) -> None:
        if self.discarded:
            self._move(self.discarded, self.kept)

    def retry(self) -> None:
        """Discard the current episode and reload its track, or else load the last one's track."""
        self.end("discarded", self.last.seed if self.last and not self.frames else self.seed)

    @property
    def count(self) -> int:
        """The number that the countdown has reached."""
        return -(-self._ticks_left // TICKS_PER_COUNT)

    @property
    def period(self) -> float:
        """The seconds between ticks that the environment can keep up without ever being late."""
        return max(1 / FPS, STEP_MARGIN * self.env.step_seconds)

    @property
    def slowness(self) -> str:
        """A sentence about the slower pace, if the environment cannot keep up real time."""
        rate = 1 / self.period
        text = f"The environment is slow, so driving runs at {rate:.0f} of {FPS} frames a second."
        return text if rate < FPS - 1 else ""

    @property
    def share(self) -> float:
        """How much of the lap is done, from 0 to 1. It is 0 if the track is unknown."""
        return self.progress.share if self.progress else 0.0

    @property
    def missed_tiles(self) -> list[int]:
        """The tiles behind the car that it never touched."""
        if self.progress is None or (visited := self.env.visited) is None:
            return []
        behind = visited[: max(self.progress.travelled - 1, 0)]
        return (~behind).nonzero()[0].tolist()

    def _load(self, seed: int | None) -> None:
        if seed is None:
            seed, self._fresh_seed = self._fresh_seed, self._fresh_seed + 1
        self.seed = seed
        self.env.reset(seed)
        self.progress = Progress(track) if (track := self.env.track) else None
        self.departures, self.recovery = DepartureFinder(seed), None
        self.phase = Phase.READY
        self.action = COAST
        self._applied: list[Actions] = []
        self.frames = self._taught_frames = self._corrected_frames = 0
        self.score = 0.0
        self.set_autopilot(self.autopilot)

    def _choose_action(self, person: Actions | None) -> None:
        self._hold = max(self._hold - 1, 0) if person is None else HAND_BACK_FRAMES + 1
        if self.recovery:
            self.action, self.driver = self.recovery.act(self.env), self.recovery.kind
        elif self.autopilot and not self._hold:
            self.action, self.driver = self.autopilot.act(self.env), self.autopilot.kind
            is_supervised = isinstance(self.autopilot, SupervisedAutopilot)
            self._corrected_frames += is_supervised and self.driver != "agent"
        else:
            self.driver, self.lead_in = "human", None
            self._corrected_frames += self.autopilot is not None
        self._taught_frames += self.driver != "agent"

    def _hand_over_if_due(self, progress: Progress) -> None:
        """End a recovery or a lead-in with a countdown, so that the person is ready."""
        if self.recovery:
            lost = progress.off_road or progress.wrong_way
            self._frames_on_road = 0 if lost else self._frames_on_road + 1
            due = self._frames_on_road >= RECOVERED_FRAMES
        else:
            due = self.lead_in is not None and (
                progress.travelled >= self.lead_in or bool(self.departures.found)
            )
        if due:
            self.recovery, self.lead_in = None, None
            self.driver = self.autopilot.kind if self.autopilot else "human"
            self.pause()
            self.start()

    def _step(self) -> Ending | None:
        env = self.env
        if not self.frames:
            setup = Setup(
                variant=self.variant,
                seed=self.seed,
                look_seed=env.look_seed,
                driver=self.autopilot.kind if self.autopilot else "human",
                driver_name=self.driver_name,
                conversion=env.conversion,
            )
            self.writer.begin(setup, self.env.observe(), env.pose)
        step = env.advance(self.action)
        self._applied.append(step.action)
        if self.autopilot:
            self.autopilot.see(self.env.observe(), [step.action])
        pose = env.pose
        self.writer.append(self.action, step.reward, self.env.observe(), pose, self.driver)
        self.frames += 1
        self.score += step.reward
        if self.progress and pose:
            self.progress.update(pose)
            if self.driver == "agent":
                self.departures.update(self.progress, pose)
        if step.terminated and not self.progress:
            return "kept"  # Without a track, a finished lap cannot be told from a failure.
        if step.left_field:
            return "left-field"
        if step.terminated or (self.progress and self.progress.finished):
            return "lap"
        return "time-limit" if step.truncated or self.frames == FRAME_LIMIT else None

    def _move(self, source: list[EpisodeSummary], target: list[EpisodeSummary]) -> None:
        self.last = source.pop()
        target.append(self.last)
        self.writer.set_deleted(self.last.id, target is self.discarded)
