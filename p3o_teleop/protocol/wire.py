"""The requests that a trainer answers. Each is safe to repeat, so a client just asks again."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, msgpack

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.auth import KEY_BYTES
from p3o_teleop.protocol.messages import Count, Message, Metric, Name, Plan, Preview, Status
from p3o_teleop.variants import Variant

VERSION = 1

REQUEST_BYTES_LIMIT = 2 * 2**20
REPLY_BYTES_LIMIT = 64 * 2**20
PIECE_BYTES = 2**18
METRICS_PER_REPLY = 2_000

PUSHED = 0
"""The number of a message that answers no request."""


class Pair(Message, frozen=True):
    """Put this key on the allow-list. Only the holder of an invitation may ask."""

    key: Annotated[bytes, Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]
    machine: Name


class Watch(Message, frozen=True):
    """Asks for an Update, and for the next second or so of previews."""

    job: Name | None
    """None follows whichever job the trainer is on."""
    run: Annotated[str, Meta(max_length=4096)] = ""
    """The run that `since` counts in. It is only ever compared."""
    since: Count = 0


class Fetch(Message, frozen=True):
    """Asks for the best Weights."""

    job: Name | None


class Open(Message, frozen=True):
    """Start a job or come back to it, and train it by this plan."""

    job: Name
    variant: Variant
    plan: Plan


class Check(Message, frozen=True):
    """Asks for Holdings. The answer is Closed if the job has to be opened first."""

    job: Name


class Upload(Message, frozen=True):
    """A piece of a packed episode, or of an episode's labels."""

    job: Name
    digest: Name
    """Of all its bytes, so that only pieces which belong together are joined."""
    size: Count
    offset: Count
    data: Annotated[bytes, Meta(max_length=PIECE_BYTES)]
    labels_of: Name | None = None
    """The episode, if these are labels. They count only if their revision is newer."""


class Pause(Message, frozen=True):
    job: Name
    paused: bool


class Restart(Message, frozen=True):
    job: Name
    run: Annotated[str, Meta(max_length=4096)]
    """The run to leave. A repeat finds that it has been left already."""


JobRequest = Watch | Fetch | Open | Check | Upload | Pause | Restart
Request = Pair | JobRequest


class Update(Message, frozen=True):
    status: Status
    variant: Variant | None = None
    """Sent when the run is not the one that was asked about. The metrics then count from 0."""
    metrics: tuple[Metric, ...] = ()
    best: str = ""
    """Changes when the best weights do."""


class Weights(Message, frozen=True):
    policy: bytes
    """A whole safetensors file."""


class Holdings(Message, frozen=True):
    revisions: dict[str, int]
    """The labels' revision for each episode that is safely on the trainer's disk."""


class Received(Message, frozen=True):
    offset: Count
    """Where to go on from. It reaches the size only once the whole is on disk."""


class Done(Message, frozen=True):
    pass


class Closed(Message, frozen=True):
    """The trainer has not opened this job since it started."""


class Refusal(Message, frozen=True):
    reason: str
    lasting: bool = True
    """False if the same request may succeed later."""


Reply = Update | Weights | Holdings | Received | Done | Closed | Refusal | Preview


class Envelope(Struct, frozen=True):
    """The same in every version, so that any two ends can tell each other theirs."""

    version: int
    number: Count
    """A reply has its request's."""
    body: Raw


class MalformedError(P3OError):
    """These bytes are not a message of this version."""


def seal(number: int, message: Message) -> bytes:
    return msgpack.encode(Envelope(VERSION, number, Raw(msgpack.encode(message))))


def unseal(data: bytes) -> Envelope:
    envelope: Envelope = decode(data, Envelope)
    return envelope


def contents(envelope: Envelope, kinds: Any) -> Any:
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
