"""The agent at the wheel of the window's own car. Its weights live in a child process."""

import numpy as np

from p3o_recorder.link.link import Link
from p3o_teleop.protocol.messages import Answer, Failure, Frame, Loaded, Sight
from p3o_teleop.spec import Actions, Pixels
from p3o_teleop.utils.processes import Child, Ended

BACKLOG_LIMIT = 4
"""Frames are dropped while this many are unanswered: a stale decision is worth nothing."""

_COAST = Answer(0, (0.0, 0.0, 0.0), Sight())


class Pilot:
    """`show` it each frame, and take its `action` on the next tick. Neither waits."""

    def __init__(self, link: Link) -> None:
        self.ready = False
        self.failure = ""
        self._link = link
        self._answer = _COAST
        self._shown = self._sent = self._episode_start = 0
        self._first = True
        self._child = Child(["p3o_trainer.service.pilot"], Answer | Loaded | Failure, self._hear)
        link.feed_weights(self._child.send)

    def reset(self) -> None:
        """Forget the last episode, and any answers to it that are still on their way."""
        self._episode_start, self._first = self._shown, True

    def show(self, frame: Pixels) -> None:
        self._shown += 1
        if self.ready and (self._first or self._sent - self._answer.number < BACKLOG_LIMIT):
            self._child.send(Frame(self._shown, frame.tobytes(), self._first))
            self._sent, self._first = self._shown, False

    @property
    def answered(self) -> bool:
        """Whether `action` answers the last frame shown."""
        return self._answer.number == self._shown

    @property
    def sight(self) -> Sight:
        return self._current().sight

    def action(self) -> Actions:
        """The last one again, if its answer is late."""
        return np.array(self._current().action, np.float32)

    def close(self) -> None:
        self._link.feed_weights(None)
        self._child.close()

    def _current(self) -> Answer:
        answer = self._answer
        return answer if self.ready and answer.number > self._episode_start else _COAST

    def _hear(self, message: Answer | Loaded | Failure | Ended) -> None:
        match message:
            case Answer():
                self._answer = message
            case Loaded():
                self.ready, self.failure = True, ""
            case Failure(reason):
                self.failure = reason
            case Ended():
                self.ready, self.failure = False, f"the pilot {message}"
