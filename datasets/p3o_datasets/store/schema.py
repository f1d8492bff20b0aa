"""What an episode is made of. `docs/store-format.md` specifies the same for other readers."""

import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Annotated, Literal, NamedTuple, get_args

from msgspec import Meta, Struct, field

from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import FRAME_SHAPE, Pose
from p3o_teleop.variants import Variant

FORMAT_VERSION = 2
CHUNK_FRAMES = 25
FRAME_LIMIT = 180_000
"""The longest episode: an hour at 50 Hz."""
NAME_LIMIT = 200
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
    """How an array is cut into chunks, along its first axis."""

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
        """The chunk's file, within the episode's folder."""
        return f"{self.name}/c.{chunk}" + ".0" * (len(self.shape) - 1)


def observations_layout(count: int) -> Layout:
    return Layout("observations", "uint8", (count, *FRAME_SHAPE), CHUNK_FRAMES)


def this_platform() -> str:
    return f"{platform.system()} {platform.machine()}"


@cache
def library_versions() -> dict[str, str]:
    """The versions of what decides an episode's physics and pixels."""
    versions = {"python": platform.python_version()}
    # The Box2D module comes from either of two distributions, depending on the platform.
    for name in ("p3o-teleop", *ENGINE_LIBRARIES, "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


class Setup(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is known when an episode begins."""

    id: EpisodeId = field(default_factory=lambda: uuid.uuid4().hex)
    variant: Variant
    seed: Seed | None = None
    """The track's seed. An import may have none."""
    look_seed: Seed = 0
    driver: DriverKind = "unknown"
    driver_name: Name = ""
    stride: Annotated[int, Meta(ge=1, le=1000)] = 1
    """Simulated frames from one stored observation to the next."""
    started: Annotated[float, Meta(ge=0, le=3e10)] = field(default_factory=time.time)
    """Unix time. For an import, the time of importing."""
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
    """What is known of a finished episode without reading its arrays."""

    frames: Annotated[int, Meta(ge=1, le=FRAME_LIMIT)]
    """T, the number of actions."""
    ending: Ending
    score: Annotated[float, Meta(ge=-1e12, le=1e12)] | None = None
    """The sum of the rewards."""
    absent: tuple[Literal["last_observation", "rewards", "times", "poses"], ...] = ()
    """What an import did not come with."""

    def layouts(self) -> dict[str, Layout]:
        """The arrays that the episode has. All but the observations are a single chunk."""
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
