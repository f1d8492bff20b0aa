"""The messages that windows, the trainer service and their child processes exchange."""

from enum import StrEnum
from math import isqrt
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.spec import Pixels, Pose

Device = Literal["auto", "cpu", "cuda", "mps"]

DEFAULT_METHOD = "p3o-repaint"
METHOD_NAMES = (
    DEFAULT_METHOD, "p3o", "bc", "ppo-ft", "ppo", "lusr", "wappo", "zero-shot", "random",
    "p3o-repaint-step1", "p3o-repaint-step2", "p3o-step1", "p3o-step2",
)  # fmt: skip


def require_method(name: str) -> None:
    if name not in METHOD_NAMES:
        raise BadInputError(f'"{name}" is not a method; {suggest(name, METHOD_NAMES)}')


class Metric(Struct, frozen=True, kw_only=True, omit_defaults=True):
    index: int
    """Counts from 0 without gaps, so a watcher can ask for what it has missed."""
    stage: str
    """For people to read: "source", "step 1", "step 2", "pre-train"."""
    seconds: float
    target_frames: int
    decisions_per_second: float = 0.0
    loss: float | None = None
    score: float | None = None
    """Mean unshaped score on the fast engine's selection tracks, where this point measured it."""
    ci95: float | None = None
    """Half the width of the score's 95% interval."""
    best: float | None = None
    """The score of the policy that the run keeps."""
    worst_tracks: tuple[int, ...] = ()
    """Seeds of the training tracks where the agent lately did worst, worst first."""
    stats: dict[str, float] = {}
    """The learner's diagnostics by name, such as PPO's entropy and clip fraction."""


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


class Listening(Message, frozen=True):
    """An embedded trainer's first words."""

    port: int


class Failure(Message, frozen=True):
    reason: str


class Frame(Message, frozen=True):
    number: int
    rgb: bytes
    first: bool
    """It opens an episode, or follows frames that the pilot did not see."""


class Answer(Message, frozen=True):
    number: int
    action: tuple[float, float, float]
    sight: Sight


class Loaded(Message, frozen=True):
    """The pilot holds weights, and answers from now on."""
