"""Runs copies of a user's own Gymnasium environment in child processes.

In a process of its own, an environment can hang, crash or shut pygame down without harm, and
several copies can use several cores.
"""

import pickle
import queue
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.errors import P3OError
from p3o_teleop.spec import Actions, Pixels, Pose
from p3o_teleop.utils.processes import Child, Ended, Pickled

RESET_SECONDS = 120
"""The time limit for a reset. The first one includes the environment's imports."""
STEP_SECONDS = 10
_WAITS = 10
"""A time limit is split into this many waits, so that a pause by Ctrl-Z uses up only one."""


class Reset(NamedTuple):
    seed: int


class Hold(NamedTuple):
    """Repeat an action for this many steps, or until the episode ends."""

    action: Actions
    frames: int = 1


class Reading(NamedTuple):
    """The result of a command. The last three fields are None unless the base is CarRacing."""

    picture: Pixels
    """The observation in RGB, at its own size."""
    frame: Pixels
    """The observation as a 96×96 RGB frame."""
    conversion: str
    rewards: list[float]
    """The reward of each step that was taken."""
    terminated: bool
    truncated: bool
    pose: Pose | None = None
    visited: NDArray[np.bool_] | None = None
    track: NDArray[np.float64] | None = None
    """CarRacing's own rows of (bearing, heading, x, y). Only a reset gives them."""


class EnvPool:
    """Environment i lives in process i modulo `processes`, and is made at its first reset.

    `factory` is a pickled function that makes one. Any failure ends the whole pool.
    """

    def __init__(self, name: str, factory: bytes, processes: int, *, timed: bool = True) -> None:
        self._name, self._failure = name, P3OError(f"{name} was stopped")
        self._replies = [queue.SimpleQueue[Pickled | Ended]() for _ in range(processes)]
        self._children = [
            Child(["p3o_teleop.envs.external_worker"], Pickled, replies.put)
            for replies in self._replies
        ]
        self.close = weakref.finalize(self, _close, self._children)
        for child in self._children:
            child.send(Pickled.of((name, list(map(str, sys.path)), factory, timed)))

    def run(self, commands: Mapping[int, Reset | Hold]) -> list[Reading]:
        """Run a command in each of the numbered environments, and return their readings."""
        if not self.close.alive:
            raise self._failure
        for index, command in commands.items():
            self._children[index % len(self._children)].send(Pickled.of((index, command)))
        return [self._reading(*each) for each in commands.items()]

    def _reading(self, index: int, command: Reset | Hold) -> Reading:
        call, limit = "reset", RESET_SECONDS
        if isinstance(command, Hold):
            call, limit = "step", STEP_SECONDS * command.frames
        for _ in range(_WAITS):
            with suppress(queue.Empty):
                reply = self._replies[index % len(self._replies)].get(timeout=limit / _WAITS)
                break
        else:
            self._fail(P3OError(f"{self._name} hung: {call}() did not return within {limit:g} s"))
        if isinstance(reply, Ended):
            self._fail(P3OError(f"{self._name} crashed in {call}(): its process {reply}"))
        reading: Reading | P3OError = pickle.loads(reply.data)
        if isinstance(reading, P3OError):
            self._fail(reading)
        return reading

    def _fail(self, error: P3OError) -> NoReturn:
        self._failure = error
        self.close()
        raise error from None


def _close(children: list[Child]) -> None:
    for child in children:
        child.close()
