"""The playhead and the selected frames."""

from p3o_datasets.store.labels import Span
from p3o_teleop.spec import FPS

SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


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
        """Pause, or play: from the start if the end was reached."""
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
        """The frame that lies this far along, from 0 to 1."""
        return self._within(int(share * self.frames))

    def select(self, one: int, other: int) -> None:
        """Select two frames and all between them."""
        first, last = sorted((self._within(one), self._within(other)))
        self.selection = first, last + 1

    def mark_start(self) -> None:
        _, stop = self.selection or (0, self.frames)
        self.selection = self.frame, stop if stop > self.frame else self.frames

    def mark_stop(self) -> None:
        start, _ = self.selection or (0, self.frames)
        self.selection = start if start <= self.frame else 0, self.frame + 1

    def _within(self, frame: int) -> int:
        return min(max(frame, 0), self.frames - 1)
