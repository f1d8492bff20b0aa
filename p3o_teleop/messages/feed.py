"""What a window asks a trainer to do, and what it is shown in return."""

from enum import StrEnum
from math import isqrt
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from p3o_teleop.observation import Pixels
from p3o_teleop.pose import Pose

Name = Annotated[str, Meta(max_length=200)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Message(Struct, frozen=True, forbid_unknown_fields=True, tag=True):
    """Each subclass travels under its own name."""


class Plan(Message, frozen=True):
    """How to train. A job has a run for each plan that it was given."""

    method: Name | None = None
    """None keeps the job's method, which at first is the trainer's default."""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    seconds: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    frames: Annotated[int, Meta(gt=0, le=10**15)] | None = None
    only: Annotated[tuple[Name, ...], Meta(max_length=100)] = ()


class State(StrEnum):
    """The values are for people to read."""

    STARTING = "starting"
    WAITING = "waiting for a lap"
    TRAINING = "training"
    PAUSED = "paused"
    FINISHED = "finished"
    BUSY = "busy with another job"
    SLOW = "slow"
    GONE = "gone"
    FAILED = "failed"
    REFUSED = "refused"
    """A wrong key or version."""


class Status(Message, frozen=True):
    state: State = State.STARTING
    detail: str = ""
    """One line: why, and the mend where there is one."""
    stage: str = ""
    method: str = ""
    methods: tuple[str, ...] = ()
    run: str = ""
    """The run's folder on the trainer's machine, once it exists."""
    episodes: int = 0
    """How many of the job's episodes the trainer holds, without the deleted ones."""
    lap_score: float | None = None
    """What the latest of them scored, on Gymnasium's engine."""


class Sight(Message, frozen=True):
    """What a policy made of the frame at its last decision."""

    probabilities: dict[str, float] = {}
    rgb: bytes = b""

    def __post_init__(self) -> None:
        if len(self.rgb) != 3 * isqrt(len(self.rgb) // 3) ** 2:
            raise ValueError(f"{len(self.rgb)} bytes are not a square image")

    @property
    def prompted(self) -> Pixels | None:
        """The prompted frame, unless the method's prompt makes no image."""
        side = isqrt(len(self.rgb) // 3)
        return np.frombuffer(self.rgb, np.uint8).reshape(side, side, 3) if side else None


class Preview(Message, frozen=True):
    """One frame of the agent and the unprompted source on one track, on the fast engine."""

    track_seed: Count
    look_seed: Count
    frame: Count
    agent: Pose
    source: Pose
    ghost: Pose | None
    """Where the latest lap was at this frame, when this is its track."""
    sight: Sight
    """Most of a preview's bytes. Between decisions it travels empty, and the link fills it in."""
