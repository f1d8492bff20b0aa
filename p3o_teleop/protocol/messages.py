"""Every message that windows, the trainer service and their child processes exchange.

Each network request is safe to repeat, so a client that gets no reply sends it again.
"""

import hashlib
from enum import StrEnum
from math import isqrt
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct, msgpack

from p3o_teleop.errors import P3OError
from p3o_teleop.spec import Pixels, Pose
from p3o_teleop.variants import Variant

if TYPE_CHECKING:
    from p3o_datasets import Labels
    from p3o_datasets.store.schema import Info

VERSION = 2
KEY_BYTES = 32

REQUEST_BYTES_LIMIT = 2 * 2**20
REPLY_BYTES_LIMIT = 64 * 2**20
PIECE_BYTES = 2**18
EPISODE_LIMIT = 20_000
"""The most episodes in one job."""
METRICS_PER_REPLY = 2_000

PUSHED = 0
"""The envelope number of a message that is not a reply, such as a preview."""


class Metric(Struct, frozen=True, kw_only=True, omit_defaults=True):
    index: int
    """The position in the log. There are no gaps, so a watcher can ask for what it missed."""
    stage: str
    """The stage's display name, such as "source", "step 1" or "pre-train"."""
    seconds: float
    target_frames: int
    decisions_per_second: float = 0.0
    loss: float | None = None
    score: float | None = None
    """Mean unshaped score on the fast simulator's selection tracks, if it was measured here."""
    ci95: float | None = None
    """Half the width of the score's 95% interval."""
    best: float | None = None
    """The score of the policy that the run keeps."""
    worst_tracks: tuple[int, ...] = ()
    """Seeds of the training tracks where the agent lately did worst, worst first."""
    stats: dict[str, float] = {}
    """The learner's diagnostics by name, such as PPO's entropy and clip fraction."""


class RoundResult(Struct, frozen=True):
    score: float
    ci95: float | None
    laps_finished: float | None
    """The share of laps finished with no time limit."""


class Round(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The driving that a run had to learn from, between two changes of its demonstrations."""

    episodes: int = 0
    """The number of episodes that were driven without the agent."""
    seconds: float = 0.0
    """All the usable driving, takeovers included."""
    takeovers: int = 0
    takeover_seconds: float = 0.0
    restores: int | None = None
    """The earlier round whose policy this round brought back, instead of training."""
    from_metric: int = 0
    result: RoundResult | None = None
    """How its policy drove on the fast simulator, if the trainer service has measured that."""
    measured_at: int | None = None
    """The number of metrics that the run had then."""

    def takeovers_since(self, before: "Round | None") -> int:
        return max(self.takeovers - (before.takeovers if before else 0), 0)

    def change_from(self, before: "Round | None") -> str:
        """Say what began this round, such as "+12 s of corrections"."""
        if self.restores:
            return f"round {self.restores} restored"
        sign, before = "+" * (before is not None), before or Round()
        episodes = self.episodes - before.episodes
        corrections = self.takeover_seconds - before.takeover_seconds
        changes = [f"{sign}{episodes} episode{'s' * (episodes > 1)}"] * (episodes > 0)
        changes += [f"{sign}{corrections:.1f} s of corrections"] * (corrections > 0)
        return ", ".join(changes) or f"{self.seconds - before.seconds:+.1f} s of driving"


Name = Annotated[str, Meta(max_length=200)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Message(Struct, frozen=True, forbid_unknown_fields=True, tag=True):
    """The base class of all messages. Each is tagged with the name of its class."""


class Plan(Message, frozen=True):
    """The training options. A job keeps a separate run for each plan."""

    method: Name | None = None
    """None keeps the job's method, which at first is the trainer's default."""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    seconds: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    frames: Annotated[int, Meta(gt=0, le=10**15)] | None = None
    only: Annotated[tuple[Name, ...], Meta(max_length=100)] = ()
    offline: bool = False
    source: Name = ""
    """From a window, the name of the source that it expects, if any. A trainer only compares it
    with its own. In a job, the digest of the source, which is empty for the shipped one."""


class State(StrEnum):
    """The state of a job. Windows display these values."""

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
    """The trainer rejected a key, a protocol version or a method."""


class Status(Message, frozen=True):
    state: State = State.STARTING
    detail: str = ""
    """One line with the cause of this state, and the fix if there is one."""
    stage: str = ""
    method: str = ""
    methods: tuple[str, ...] = ()
    run: str = ""
    """The run's folder, once it exists. A paired client gets only the folder's name."""
    episodes: int = 0
    """How many of the job's episodes the trainer holds, without the deleted ones."""
    lap_score: float | None = None
    """The score of the latest episode, on Gymnasium's engine."""
    offline: bool = False
    """Whether the run learns from the episodes alone, and so has no scores."""
    rounds: tuple[Round, ...] = ()
    rivals: tuple[str, ...] = ()
    """The names of the policies that previews can race the agent against."""


SOURCE_RIVAL = "before training"


def round_rival(number: int) -> str:
    return f"round {number}"


class Decision(Message, frozen=True):
    """The action probabilities and the prompted frame of a policy's latest decision."""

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
    """One frame of the agent and its rival on one track, on the fast simulator."""

    track_seed: Count
    look_seed: Count
    frame: Count
    agent: Pose
    rival: Pose
    """With no rival, this is the agent's pose."""
    ghost: Pose | None
    """The pose in the latest episode at this frame, if this is that episode's track."""
    decision: Decision
    decided: bool = True
    """If false, `decision` is sent empty to save bandwidth, and the link repeats the last one."""
    rival_name: str = SOURCE_RIVAL
    """It is empty if there is no rival."""
    picture: bytes = b""
    """A PNG of a user's own environment, which the window runs itself. `agent` then holds only the
    score. A trainer never sends one."""


# Requests from a window to a trainer.


class Pair(Message, frozen=True):
    """Put this key on the allow-list. Only the holder of an invitation may ask."""

    key: Annotated[bytes, Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]
    machine: Name


class Watch(Message, frozen=True):
    """Request an Update, and about one second of previews."""

    job: Name | None
    """None follows whichever job the trainer is on."""
    run_id: Name = ""
    """The run that `since` counts in."""
    since: Count = 0
    rival: Name = SOURCE_RIVAL
    """One of the status's `rivals`. With any other name, the agent drives alone."""
    fit_version: Name = ""
    """The version of the fit picture that the client has."""


class Fetch(Message, frozen=True):
    """Request the Weights of the job's best policy."""

    job: Name | None


class Open(Message, frozen=True):
    """Create or reopen a job, and train it with this plan."""

    job: Name
    variant: Variant
    plan: Plan


class Check(Message, frozen=True):
    """Request the job's Manifest. The reply is Closed if the job must be opened first."""

    job: Name
    digest: Name = ""
    """The digest of the client's own manifest. Training waits briefly for the copy to match it."""


class Remove(Message, frozen=True):
    """Remove these episodes from the trainer's copy."""

    job: Name
    episodes: Annotated[tuple[Name, ...], Meta(max_length=EPISODE_LIMIT)]


class Upload(Message, frozen=True):
    """A piece of a packed episode, or of an episode's labels."""

    job: Name
    digest: Name
    """The digest of the whole upload, so that pieces of different uploads are never joined."""
    size: Count
    offset: Count
    data: Annotated[bytes, Meta(max_length=PIECE_BYTES)]
    labels_of: Name | None = None
    """The episode's id, if these are labels. They replace the labels that the trainer has."""


class Pause(Message, frozen=True):
    job: Name
    paused: bool


class Restart(Message, frozen=True):
    job: Name
    run_id: Name
    """The run to replace. If it is no longer the current run, the request has no effect."""


class Restore(Message, frozen=True):
    """Bring back the policy of an earlier round."""

    job: Name
    run_id: Name
    round: Count
    rounds: Count
    """The number of rounds that the run has. If it has another, the request has no effect."""


JobRequest = Watch | Fetch | Open | Check | Remove | Upload | Pause | Restart | Restore
Request = Pair | JobRequest


# The trainer's replies.


class Update(Message, frozen=True):
    status: Status
    run_id: str = ""
    """Identifies the run without giving its path."""
    variant: Variant | None = None
    """Sent when the run is not the one that was asked about. The metrics then count from 0."""
    metrics: tuple[Metric, ...] = ()
    best: str = ""
    """A version that changes whenever the best weights do."""
    fit_version: str = ""
    fit_picture: bytes = b""
    """A PNG of step 1's progress. It is sent only if the client has another version."""


class Weights(Message, frozen=True):
    policy: bytes
    """A whole safetensors file."""


class EpisodeVersion(Struct, frozen=True, array_like=True):
    """Two copies of an episode have equal versions if their frames and labels are the same."""

    frames: str = ""
    labels: str = ""

    @classmethod
    def of(cls, info: "Info", labels: "Labels") -> "EpisodeVersion":
        # Frames never change, except that a merge can replace an interrupted episode.
        return cls(f"{info.frames} {info.ending}", labels.digest())


class Manifest(Message, frozen=True):
    """The episodes that are safely on the trainer's disk, by id."""

    episodes: dict[str, EpisodeVersion] = {}

    def digest(self) -> str:
        return hashlib.sha256(msgpack.encode(self.episodes, order="sorted")).hexdigest()


class Received(Message, frozen=True):
    offset: Count
    """The offset of the next piece. It equals the size only when the upload is safely on disk."""


class Done(Message, frozen=True):
    pass


class Closed(Message, frozen=True):
    """The trainer has not opened this job since it started."""


class Refusal(Message, frozen=True):
    reason: str
    lasting: bool = True
    """False if the same request may succeed later."""


Reply = Update | Weights | Manifest | Received | Done | Closed | Refusal | Preview


# Messages between a process and its children, which travel over pipes.


class Listening(Message, frozen=True):
    """An embedded trainer tells its parent which port it listens on."""

    port: int


class Failure(Message, frozen=True):
    reason: str


class Frame(Message, frozen=True):
    number: int
    rgb: bytes
    first: bool
    """Whether the policy must be reset before this frame."""
    applied: tuple[tuple[float, float, float], ...] = ()
    """Every action that the car took since the last Frame or, if `first`, since the reset."""


class Action(Message, frozen=True):
    number: int
    action: tuple[float, float, float]
    decision: Decision


class Loaded(Message, frozen=True):
    """The inference worker has loaded a policy, and answers frames from now on."""


class TrainRequest(Message, frozen=True):
    """Tells the worker what to train. It replaces all earlier requests."""

    run: str
    store: str
    variant: Variant
    plan: Plan
    data_version: str
    """It changes when the run, an episode or a label does."""
    train: bool
    """If false, the worker opens the run but does not train it."""
    restore: Restore | None = None


class WorkerReady(Message, frozen=True):
    """The worker has imported and compiled all that it needs."""


class TrainReply(Message, frozen=True):
    """The worker has finished one short step of a TrainRequest."""

    data_version: str
    stage: str = ""
    done: bool = False
    failure: str = ""


class PreviewRequest(Message, frozen=True):
    """Tells the preview process what to drive. With no run, it idles."""

    run: str = ""
    policy: str = ""
    """The policy file to drive. It is loaded again whenever it is replaced."""
    store: str = ""
    lap: str = ""
    """The id of the episode in that store whose track to use, and to show as a ghost."""
    rival: str = ""
    """The policy file to race against, if any."""
    rival_name: str = ""


class Envelope(Struct, frozen=True):
    """The wrapper of a network message. It never changes, so a version mismatch can be reported."""

    version: int
    number: Count
    """A reply carries the number of its request."""
    body: Raw


class MalformedError(P3OError):
    """These bytes are not a message of this version."""


def encode_envelope(number: int, message: Message) -> bytes:
    return msgpack.encode(Envelope(VERSION, number, Raw(msgpack.encode(message))))


def decode_envelope(data: bytes) -> Envelope:
    envelope: Envelope = decode(data, Envelope)
    return envelope


def decode_body(envelope: Envelope, kinds: Any) -> Any:
    if envelope.version != VERSION:
        raise MalformedError(
            f"the other end speaks protocol version {envelope.version} and this one "
            f"version {VERSION}; install the same p3o-teleop on both"
        )
    return decode(envelope.body, kinds)


def decode(data: bytes | memoryview | Raw, kind: Any) -> Any:
    try:
        return msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedError(f"malformed message: {str(error)[:200]}") from None
