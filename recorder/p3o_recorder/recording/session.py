"""Lap after lap into a store: who drives, when it records, and what is kept. It draws nothing."""

from enum import Enum, auto
from typing import NamedTuple

from p3o_datasets import FRAME_LIMIT, DriverKind, Ending, Setup, Writer
from p3o_recorder.recording.autopilots import Autopilot
from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.envs.laps import Progress
from p3o_teleop.spec import FPS, Actions, as_actions

TICKS_A_COUNT = 30
HAND_BACK_FRAMES = 10
"""The person keeps the wheel for this long after letting go, which bridges a run of taps."""
ENOUGH_FRAMES = 20 * FPS
"""So much driving is enough to train on."""
COAST = as_actions([0, 0, 0])


class Phase(Enum):
    READY = auto()
    COUNTDOWN = auto()
    RECORDING = auto()
    PAUSED = auto()


class EpisodeSummary(NamedTuple):
    """What the window says of a finished episode."""

    id: str
    seed: int
    frames: int
    score: float
    ending: Ending
    missed_tiles: int
    corrected_frames: int
    """Those that the person drove in an autopilot's place."""


class Session:
    """Call `tick` 50 times a second. Tracks follow one another from `first_seed`."""

    phase: Phase
    seed: int
    frames: int
    """Recorded so far in the lap in progress."""
    driver: DriverKind
    """Who chose the latest action."""

    def __init__(
        self, env: VariantCarRacing, writer: Writer, first_seed: int, driver_name: str = ""
    ) -> None:
        self.env, self.writer, self._driver_name = env, writer, driver_name
        self._fresh_seed = first_seed
        self.autopilot: Autopilot | None = None
        self.kept: list[EpisodeSummary] = []
        self.discarded: list[EpisodeSummary] = []
        self.last: EpisodeSummary | None = None
        """The latest episode to end, wherever it is now."""
        self._load(None)

    def set_autopilot(self, autopilot: Autopilot | None) -> None:
        """Choose who drives when the person doesn't. With None the car coasts."""
        self.autopilot = autopilot
        self._hold = 0
        self.driver = autopilot.kind if autopilot else "human"
        if autopilot:
            autopilot.begin(self.seed)
            autopilot.see(self.observation)

    def start(self, *, countdown: bool = True) -> None:
        """Begin the lap, or carry on with a paused one."""
        if self.phase in (Phase.READY, Phase.PAUSED):
            self._ticks_left = TICKS_A_COUNT * (2 if self.frames else 3)
            self.phase = Phase.COUNTDOWN if countdown else Phase.RECORDING

    def pause(self) -> None:
        self.phase = Phase.PAUSED if self.frames else Phase.READY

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

    def end(self, ending: Ending, next_seed: int | None = None) -> None:
        """End the lap in progress, if any, and line up on `next_seed` or on a fresh track."""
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
        """Put the lap in progress in the bin or, between laps, the last one that was kept."""
        if self.frames:
            self.end("discarded")
        elif self.kept:
            self._move(self.kept, self.discarded)

    def undo_discard(self) -> None:
        if self.discarded:
            self._move(self.discarded, self.kept)

    def retry(self) -> None:
        """Bin the lap in progress and start its track again; between laps, the last lap's track."""
        self.end("discarded", self.last.seed if self.last and not self.frames else self.seed)

    @property
    def count(self) -> int:
        """The number that the countdown has reached."""
        return -(-self._ticks_left // TICKS_A_COUNT)

    @property
    def missed_tiles(self) -> list[int]:
        """Those behind the car that it never touched."""
        behind = self.env.visited[: max(self.progress.travelled - 1, 0)]
        return (~behind).nonzero()[0].tolist()

    def _load(self, seed: int | None) -> None:
        if seed is None:
            seed, self._fresh_seed = self._fresh_seed, self._fresh_seed + 1
        self.seed = seed
        self.observation, _ = self.env.reset(seed=seed)
        self.progress = Progress(self.env.course)
        self.phase = Phase.READY
        self.action = COAST
        self.frames = self._taught_frames = self._corrected_frames = 0
        self.score = 0.0
        self.set_autopilot(self.autopilot)

    def _choose_action(self, person: Actions | None) -> None:
        self._hold = max(self._hold - 1, 0) if person is None else HAND_BACK_FRAMES + 1
        if self.autopilot and not self._hold:
            self.action, self.driver = self.autopilot.act(self.env), self.autopilot.kind
        else:
            self.driver = "human"
            self._corrected_frames += self.autopilot is not None
        self._taught_frames += self.driver != "agent"

    def _step(self) -> Ending | None:
        env = self.env
        if not self.frames:
            setup = Setup(
                variant=env.variant,
                seed=self.seed,
                look_seed=env.look_seed,
                driver=self.autopilot.kind if self.autopilot else "human",
                driver_name=self._driver_name,
            )
            self.writer.begin(setup, self.observation, env.pose)
        self.observation, reward, terminated, _, info = env.step(self.action)
        if self.autopilot:
            self.autopilot.see(self.observation)
        pose = env.pose
        self.writer.append(self.action, reward, self.observation, pose, self.driver)
        self.frames += 1
        self.score += reward
        self.progress.update(pose)
        if terminated:
            return "lap" if info["lap_finished"] else "left-field"
        if self.progress.finished:
            return "lap"
        return "time-limit" if self.frames == FRAME_LIMIT else None

    def _move(self, source: list[EpisodeSummary], target: list[EpisodeSummary]) -> None:
        self.last = source.pop()
        target.append(self.last)
        self.writer.set_deleted(self.last.id, target is self.discarded)
