"""The types that describe an episode, and their encoding as checksummed Zarr v3 files.

The store encodes the files itself, because the zarr library does not sync what it writes and reads
a missing chunk as zeros. The result is plain Zarr, as `docs/store-format.md` specifies.
"""

import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args

import google_crc32c
import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct, field
from numcodecs import zstd
from numpy.typing import NDArray

from p3o_teleop import __version__
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import FRAME_SHAPE, Pose
from p3o_teleop.variants import Variant

FORMAT_VERSION = 2
CHUNK_FRAMES = 25
FRAME_LIMIT = 180_000
"""The length limit for an episode, which is one hour at 50 Hz."""
NAME_LIMIT = 200
FILE_BYTES_LIMIT = 16 * 2**20
"""The size limit for one file, which is twice the largest file of the longest episode."""
ENGINE_LIBRARIES = "gymnasium", "Box2D", "box2d-py", "pygame-ce"
ID_PATTERN = r"\A[0-9a-f]{32}\Z"

DriverKind = Literal["human", "scripted", "agent", "unknown"]
DRIVER_KINDS: tuple[DriverKind, ...] = get_args(DriverKind)
"""The `drivers` array holds positions in this tuple."""
Ending = Literal["lap", "kept", "left-field", "time-limit", "discarded", "interrupted", "imported"]
ENDINGS: tuple[Ending, ...] = get_args(Ending)

EpisodeId = Annotated[str, Meta(pattern=ID_PATTERN)]
Name = Annotated[str, Meta(max_length=NAME_LIMIT)]
Seed = Annotated[int, Meta(ge=0)]
SEED_LIMIT = 2**64 - 1
"""The largest seed. msgspec cannot state a bound this high, so `Setup` checks it."""


class DamagedError(P3OError):
    """Stored bytes are missing, or are not the ones that were written."""


class Layout(NamedTuple):
    """Describes how an array is split into chunks along its first axis."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    chunk_rows: int

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return self.chunk_rows, *self.shape[1:]

    @property
    def chunks(self) -> range:
        return range(-(-self.shape[0] // self.chunk_rows))

    def key(self, chunk: int) -> str:
        """Return the path of a chunk within the episode's folder."""
        return f"{self.name}/c.{chunk}" + ".0" * (len(self.shape) - 1)


def observations_layout(count: int) -> Layout:
    return Layout("observations", "uint8", (count, *FRAME_SHAPE), CHUNK_FRAMES)


def this_platform() -> str:
    return f"{platform.system()} {platform.machine()}"


@cache
def library_versions() -> dict[str, str]:
    """Return the versions of the libraries that determine an episode's physics and pixels."""
    versions = {"python": platform.python_version(), "p3o-teleop": __version__}
    # The Box2D module comes from either of two distributions, depending on the platform.
    for name in (*ENGINE_LIBRARIES, "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


class Setup(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The metadata that is known when an episode begins."""

    id: EpisodeId = field(default_factory=lambda: uuid.uuid4().hex)
    variant: Variant
    seed: Seed | None = None
    """The track's seed. An import may have none."""
    look_seed: Seed = 0
    driver: DriverKind = "unknown"
    driver_name: Name = ""
    stride: Annotated[int, Meta(ge=1, le=1000)] = 1
    """The number of simulated frames from one stored observation to the next."""
    started: Annotated[float, Meta(ge=0, le=3e10)] = field(default_factory=time.time)
    """The Unix time at which the episode was recorded or imported."""
    platform: Name = field(default_factory=this_platform)
    versions: Annotated[dict[Name, Name], Meta(max_length=32)] = field(
        default_factory=library_versions
    )
    origin: Name = ""
    """For an import, the name of the file or folder that it came from."""
    conversion: Name = ""
    """What the frames were before they were converted to 96x96 RGB, such as "64x64 grey"."""

    def __post_init__(self) -> None:
        if max(self.seed or 0, self.look_seed) > SEED_LIMIT:
            raise BadInputError(f"a seed is at most {SEED_LIMIT:,}; give a smaller one")


class Info(Setup, frozen=True, kw_only=True):
    """The metadata of a finished episode."""

    frames: Annotated[int, Meta(ge=1, le=FRAME_LIMIT)]
    """T, the number of actions."""
    ending: Ending
    score: Annotated[float, Meta(ge=-1e12, le=1e12)] | None = None
    """The sum of the rewards."""
    absent: tuple[Literal["last_observation", "rewards", "times", "poses"], ...] = ()
    """The data that the episode lacks. An import, or a user's own environment, may lack some."""

    def layouts(self) -> dict[str, Layout]:
        """Return the layout of each array. All but the observations are a single chunk."""
        frames = self.frames
        layouts = (
            observations_layout(frames + ("last_observation" not in self.absent)),
            Layout("actions", "float32", (frames, 3), frames),
            Layout("rewards", "float64", (frames,), frames),
            Layout("times", "float64", (frames,), frames),
            Layout("drivers", "uint8", (frames,), frames),
            Layout("poses", "float32", (frames + 1, len(Pose._fields)), frames + 1),
        )
        return {layout.name: layout for layout in layouts if layout.name not in self.absent}

    def chunk_keys(self) -> Iterator[str]:
        for layout in self.layouts().values():
            yield from map(layout.key, layout.chunks)


Document = TypeVar("Document")

METADATA = "zarr.json"
ZSTD_LEVEL = 3
CHECKSUM_BYTES = 4


def checksum(data: bytes) -> int:
    return int(google_crc32c.value(data))


def with_checksum(data: bytes) -> bytes:
    return data + checksum(data).to_bytes(CHECKSUM_BYTES, "little")


def encode_chunk(layout: Layout, rows: NDArray[Any]) -> bytes:
    # Zarr stores a short last chunk at full size.
    chunk = np.zeros(layout.chunk_shape, layout.dtype)
    chunk[: len(rows)] = rows
    return with_checksum(zstd.compress(chunk, ZSTD_LEVEL))


def decode_chunk(layout: Layout, data: bytes) -> NDArray[Any]:
    """Return a chunk at its full size. Data of any other size is refused before unpacking."""
    packed = data[:-CHECKSUM_BYTES]
    if with_checksum(packed) != data:
        raise DamagedError("fails its checksum")
    chunk = np.empty(layout.chunk_shape, layout.dtype)
    if _declared_size(packed) != chunk.nbytes:
        raise DamagedError(f"does not hold an array of shape {chunk.shape}")
    try:
        zstd.decompress(packed, chunk)
    except (RuntimeError, ValueError) as error:
        raise DamagedError(f"cannot be unpacked: {error}") from None
    return chunk


def _declared_size(frame: bytes) -> int | None:
    """Return a zstd frame's content size (RFC 8878, 3.1.1.1), which numcodecs does not expose."""
    if len(frame) < 6 or frame[:4] != b"\x28\xb5\x2f\xfd":
        return None
    size_flag, single_segment, dictionary_flag = frame[4] >> 6, frame[4] >> 5 & 1, frame[4] & 3
    start = 6 - single_segment + (0, 1, 2, 4)[dictionary_flag]
    width = (single_segment, 2, 4, 8)[size_flag]
    return int.from_bytes(frame[start : start + width], "little") + 256 * (width == 2)


def array_metadata(layout: Layout) -> bytes:
    return msgspec.json.encode(
        {
            "zarr_format": 3,
            "node_type": "array",
            "shape": layout.shape,
            "data_type": layout.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": layout.chunk_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}},
                {"name": "crc32c"},
            ],
        }
    )


class _Group(Struct):
    zarr_format: Literal[3]
    node_type: Literal["group"]
    attributes: Raw


class _Sealed(Struct, forbid_unknown_fields=True):
    crc32c: int
    content: Raw


def parse(data: bytes | Raw, kind: type[Document]) -> Document:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DamagedError(f"cannot be parsed: {ascii(str(error))[1:-1][:200]}") from None


def group_metadata(attributes: bytes) -> bytes:
    return msgspec.json.encode(_Group(3, "group", Raw(attributes)))


def group_attributes(data: bytes) -> bytes:
    return bytes(parse(data, _Group).attributes)


def seal(document: Struct) -> bytes:
    """Encode a document as one line of JSON that includes its own checksum."""
    content = msgspec.json.encode(document)
    return msgspec.json.encode(_Sealed(checksum(content), Raw(content)))


def unseal(data: bytes, kind: type[Document]) -> Document:
    sealed = parse(data, _Sealed)
    if checksum(bytes(sealed.content)) != sealed.crc32c:
        raise DamagedError("fails its checksum")
    return parse(sealed.content, kind)


def require_storable(document: Struct) -> None:
    """Raise ValueError for a value that could be written but not read back.

    msgspec checks limits only as it decodes.
    """
    try:
        msgspec.json.decode(msgspec.json.encode(document), type=type(document))
    except UnicodeError:
        raise ValueError("the text is not valid Unicode") from None
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
