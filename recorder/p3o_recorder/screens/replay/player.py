"""The open episode, with its playhead and its selected frames."""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from p3o_datasets import Episode, Range
from p3o_datasets.store.labels import Span
from p3o_datasets.store.schema import CHUNK_FRAMES
from p3o_datasets.store.suggestions import pending, suggest_labels
from p3o_recorder.background import Loader
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import Track, make_track
from p3o_teleop.spec import FPS, Pixels, Pose

SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_chunks = Loader[Pixels](8)


class Timeline:
    def __init__(self, frames: int, stride: int = 1, speed: float = 1.0) -> None:
        self.frames, self.speed = frames, speed
        self.frames_a_second = FPS / stride
        self.playing = False
        self.selection: Span | None = None
        self._position = 0.0

    @property
    def frame(self) -> int:
        return int(self._position)

    def tick(self, seconds: float) -> None:
        if self.playing:
            self._position += seconds * self.speed * self.frames_a_second
            if self._position >= self.frames - 1:
                self._position, self.playing = self.frames - 1, False

    def toggle(self) -> None:
        """Pause or play. At the end, playing starts from the beginning."""
        self.playing = not self.playing
        if self.playing and self.frame == self.frames - 1:
            self.seek(0)

    def seek(self, frame: int) -> None:
        self._position = self._within(frame)

    def step(self, frames: int) -> None:
        self.playing = False
        self.seek(self.frame + frames)

    def skip(self, seconds: int) -> None:
        self.seek(self.frame + seconds * max(round(self.frames_a_second), 1))

    def change_speed(self, notches: int) -> None:
        self.speed = SPEEDS[min(max(SPEEDS.index(self.speed) + notches, 0), len(SPEEDS) - 1)]

    def frame_at(self, share: float) -> int:
        """Return the frame that lies this far along, from 0 to 1."""
        return self._within(int(share * self.frames))

    def select(self, one: int, other: int) -> None:
        """Select two frames and all between them."""
        first, last = sorted((self._within(one), self._within(other)))
        self.selection = first, last + 1

    def deselect(self) -> None:
        self.selection = None

    def mark_start(self) -> None:
        _, stop = self.selection or (0, self.frames)
        self.selection = self.frame, stop if stop > self.frame else self.frames

    def mark_stop(self) -> None:
        start, _ = self.selection or (0, self.frames)
        self.selection = start if start <= self.frame else 0, self.frame + 1

    def _within(self, frame: int) -> int:
        return min(max(frame, 0), self.frames - 1)


class _Analysis(NamedTuple):
    track: Track | None = None
    suggestions: tuple[Range, ...] = ()


class Player:
    """An open episode. Its track and suggestions are computed in the background."""

    def __init__(self, episode: Episode, speed: float, background: Executor) -> None:
        """Raises DamagedError unless all but the observations can be read."""
        self.episode = episode
        self.actions, self.rewards = episode.actions, episode.rewards
        self.drivers, self.poses = episode.drivers, episode.poses
        self.timeline = Timeline(episode.frames, episode.stride, speed)
        self._pixels: Pixels | None = None
        self.analysis = background.submit(self._analyse)

    def pixels(self) -> Pixels | None:
        """Return the stored frame or, while it loads, the last one. Raises DamagedError."""
        episode, (chunk, row) = self.episode, divmod(self.timeline.frame, CHUNK_FRAMES)
        frames = _chunks.get((episode.id, chunk), partial(episode.chunk, "observations", chunk))
        if frames is not None:
            self._pixels = frames[row]
        return self._pixels

    @property
    def pose(self) -> Pose | None:
        return None if self.poses is None else Pose(*self.poses[self.timeline.frame].tolist())

    @property
    def can_be_drawn(self) -> bool:
        """Whether the scene can be drawn anew, sharp and in any variant."""
        return self.poses is not None and self.episode.seed is not None

    @property
    def track(self) -> Track | None:
        return self._analysed().track

    @property
    def suggestions(self) -> list[Range]:
        found = list(self._analysed().suggestions)
        return pending(found, self.episode.labels, self.episode.frames)

    def _analysed(self) -> _Analysis:
        return self.analysis.result() if self.analysis.done() else _Analysis()

    def _analyse(self) -> _Analysis:
        episode, pose, track = self.episode, self.pose, None
        if pose and episode.seed is not None:
            track = make_track(episode.seed)
            Scene(episode.variant).draw(track, pose, 0, episode.look_seed)  # Loads the kernels.
        return _Analysis(track, tuple(suggest_labels(episode)))
