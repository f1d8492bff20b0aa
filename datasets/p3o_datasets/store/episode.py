"""A finished episode, whose arrays are read and checked on first use, and its form as bytes."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from p3o_datasets.store.labels import Labels, fold
from p3o_datasets.store.schema import (
    CHUNK_FRAMES,
    DRIVER_KINDS,
    FILE_BYTES_LIMIT,
    FORMAT_VERSION,
    FRAME_LIMIT,
    DamagedError,
    DriverKind,
    Ending,
    Info,
    Setup,
    decode_chunk,
    encode_chunk,
    require_storable,
)
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FPS, Actions, Pixels

Arrays = Mapping[str, NDArray[Any]]
SHORT_ID = 8
"""The number of an id's digits that are shown."""


class Episode:
    """`observations[t]` is what the driver saw when taking `actions[t]`.

    Reading a damaged array raises `DamagedError`. Arrays are read-only, and stay in memory for as
    long as this object does.
    """

    def __init__(self, info: Info, labels: Labels, read: Callable[[str], bytes]) -> None:
        """`read` returns a file of the episode's folder, or raises DamagedError."""
        self.info, self.labels, self.read = info, labels, read
        self.id, self.variant, self.frames = info.id, info.variant, info.frames
        self.seed, self.look_seed, self.stride = info.seed, info.look_seed, info.stride
        self.score, self.ending = info.score, info.ending
        self._last_read: tuple[int, Pixels] | None = None

    def __repr__(self) -> str:
        return f"<Episode {self.short_id}: {self.frames} frames in {self.variant.name}>"

    def __reduce__(self) -> tuple[type["Episode"], tuple[object, ...]]:
        """Pickle the chunks as they are stored, so that a worker process needs no store."""
        chunks = {key: self.read(key) for key in self.info.chunk_keys()}
        return Episode, (self.info, self.labels, chunks.__getitem__)

    def copy(self) -> "Episode":
        """Return the same episode without its cached arrays."""
        return Episode(self.info, self.labels, self.read)

    @property
    def short_id(self) -> str:
        return self.id[:SHORT_ID]

    @property
    def driver(self) -> DriverKind:
        return self.labels.driver or self.info.driver

    @property
    def driver_name(self) -> str:
        renamed = self.labels.driver_name
        return self.info.driver_name if renamed is None else renamed

    @property
    def seconds(self) -> float:
        return self.frames * self.stride / FPS

    @property
    def observation_count(self) -> int:
        """This is T+1, or T for an import that came without its last observation."""
        return self.info.layouts()["observations"].shape[0]

    @cached_property
    def observations(self) -> Pixels:
        """Shape (observation_count, 96, 96, 3)."""
        return self.array("observations")

    @cached_property
    def actions(self) -> Actions:
        """Shape (T, 3)."""
        return self.array("actions")

    @cached_property
    def rewards(self) -> NDArray[np.float64] | None:
        """Shape (T,)."""
        return self._optional("rewards")

    @cached_property
    def times(self) -> NDArray[np.float64] | None:
        """Shape (T,): the Unix time of each action."""
        return self._optional("times")

    @cached_property
    def poses(self) -> NDArray[np.float32] | None:
        """Shape (T+1, 11): rows of `Pose`."""
        return self._optional("poses")

    @cached_property
    def drivers(self) -> NDArray[np.str_]:
        """Shape (T,): "human", "scripted", "agent" or "unknown"."""
        drivers: NDArray[np.str_] = np.array(DRIVER_KINDS)[self.driver_codes()]
        return drivers

    def driver_codes(self) -> NDArray[np.uint8]:
        """Return the stored `drivers` array, with any later change of the driver's kind applied."""
        stored = self.array("drivers")
        old, new = DRIVER_KINDS.index(self.info.driver), DRIVER_KINDS.index(self.driver)
        return np.where(stored == old, np.uint8(new), stored)

    def describe_driver(self) -> str:
        """Return the driver's name or kind. A takeover from the agent is shown as a correction."""
        if self.driver == "agent":
            with suppress(DamagedError):
                if others := sorted(set(self.drivers.tolist()) - {"agent"}):
                    return f"{self.driver_name or others[0]} (corrections)"
        return self.driver_name or self.driver

    def observation(self, frame: int) -> Pixels:
        """Return one observation, reading only its chunk."""
        chunk, row = divmod(range(self.observation_count)[frame], CHUNK_FRAMES)
        last = self._last_read
        if last is None or last[0] != chunk:
            last = self._last_read = chunk, self.chunk("observations", chunk)
        observation: Pixels = last[1][row]
        return observation

    def picked(self, only: Iterable[str]) -> NDArray[np.bool_]:
        """Return a mask of the frames with one of these tags or driver names, or of all frames.

        "driver:NAME" matches the driver NAME, and not the tag NAME.
        """
        wanted = [only] if isinstance(only, str) else list(only)
        names = {fold(self.driver_name), fold(f"driver:{self.driver_name}")}
        if not wanted or (self.driver_name and names.intersection(map(fold, wanted))):
            return np.ones(self.frames, bool)
        return self.labels.tagged(wanted, self.frames)

    def usable(self, only: Iterable[str] = ()) -> NDArray[np.bool_]:
        """Return a mask of the frames that may be imitated.

        They are picked by `only`, and are not bad, trimmed, deleted or driven by the agent.
        """
        by_agent = self.driver_codes() == DRIVER_KINDS.index("agent")
        usable: NDArray[np.bool_] = self.picked(only) & self.labels.kept(self.frames) & ~by_agent
        return usable

    def check(self) -> None:
        """Read every chunk, one at a time, and raise `DamagedError` at the first bad one."""
        for name, layout in self.info.layouts().items():
            for chunk in layout.chunks:
                self.chunk(name, chunk)

    def chunk(self, name: str, chunk: int) -> NDArray[Any]:
        layout = self.info.layouts()[name]
        key = layout.key(chunk)
        try:
            rows = decode_chunk(layout, self.read(key))
            _require_valid_values(name, rows)
        except DamagedError as error:
            raise self.damage(key, error) from None
        rows.flags.writeable = False
        return rows[: layout.shape[0] - chunk * layout.chunk_rows]

    def array(self, name: str) -> NDArray[Any]:
        """Read an array as it is stored, without caching it."""
        layout = self.info.layouts()[name]
        array = np.empty(layout.shape, layout.dtype)
        for chunk in layout.chunks:
            rows = self.chunk(name, chunk)
            array[chunk * layout.chunk_rows :][: len(rows)] = rows
        array.flags.writeable = False
        return array

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Read every array, without caching any."""
        return {name: self.array(name) for name in self.info.layouts()}

    def damage(self, key: str, cause: object) -> DamagedError:
        return DamagedError(f"episode {self.short_id} is damaged: {key} {cause}")

    def _optional(self, name: str) -> NDArray[Any] | None:
        return None if name in self.info.absent else self.array(name)


def _require_valid_values(name: str, rows: NDArray[Any]) -> None:
    if rows.dtype.kind == "f" and not np.isfinite(rows).all():
        raise DamagedError("holds NaN or infinity")
    if name == "drivers" and rows.max() >= len(DRIVER_KINDS):
        raise DamagedError("names an unknown kind of driver")


def describe(setup: Setup, ending: Ending, arrays: Arrays, observation_count: int) -> Info:
    frames = len(arrays["actions"])
    absent: list[Any] = [name for name in ("rewards", "times", "poses") if name not in arrays]
    absent += ["last_observation"] * (observation_count == frames)
    return Info(
        **{name: getattr(setup, name) for name in Setup.__struct_fields__},
        frames=frames,
        ending=ending,
        score=float(arrays["rewards"].sum()) if "rewards" in arrays else None,
        absent=tuple(absent),
    )


def encode_arrays(info: Info, arrays: Arrays) -> dict[str, bytes]:
    """Return the encoded chunks of the given arrays, by key."""
    chunks = {}
    for name, array in arrays.items():
        layout = info.layouts()[name]
        if array.shape != layout.shape:
            raise ValueError(f"{name} has shape {array.shape}, not {layout.shape}")
        for chunk in layout.chunks:
            rows = array[chunk * layout.chunk_rows :][: layout.chunk_rows]
            chunks[layout.key(chunk)] = encode_chunk(layout, rows)
    return chunks


def make_episode(setup: Setup, ending: Ending, **arrays: NDArray[Any]) -> Episode:
    """Make an episode in memory from `observations`, `actions` and any of the other arrays."""
    driver = np.full(len(arrays["actions"]), DRIVER_KINDS.index(setup.driver), np.uint8)
    arrays.setdefault("drivers", driver)
    if setup.variant.environment:  # Its track does not follow from its seed.
        arrays.pop("poses", None)
    info = describe(setup, ending, arrays, len(arrays["observations"]))
    require_storable(info)
    return Episode(info, Labels(), encode_arrays(info, arrays).__getitem__)


EPISODE_BYTES_LIMIT = 3 * 2**30
"""The size limit for a sent episode, which allows 30 minutes of incompressible frames."""


class _Version(Struct):
    version: int


class _Message(Struct, forbid_unknown_fields=True):
    version: int
    info: Info
    labels: Labels
    chunks: Annotated[list[memoryview], Meta(max_length=FRAME_LIMIT // CHUNK_FRAMES + 8)]
    """The chunks are in the order of `Info.chunk_keys`, so the sender names no file."""


def episode_to_bytes(episode: Episode) -> bytes:
    """Encode an episode for sending, or raise DamagedError if it is damaged."""
    episode.check()
    chunks = [memoryview(episode.read(key)) for key in episode.info.chunk_keys()]
    return msgspec.msgpack.encode(_Message(FORMAT_VERSION, episode.info, episode.labels, chunks))


def episode_from_bytes(data: bytes | bytearray | memoryview) -> Episode:
    """Check every chunk, in constant memory, and return an episode that is a view of `data`."""
    try:
        message = _unpack(data)
        chunks: Mapping[str, memoryview] = dict(
            zip(message.info.chunk_keys(), message.chunks, strict=True)
        )
        episode = Episode(message.info, message.labels, lambda key: bytes(chunks[key]))
        episode.check()
    except (ValueError, msgspec.DecodeError, RecursionError, DamagedError) as error:
        raise BadInputError(f"not a whole episode: {ascii(str(error))[1:-1][:200]}") from None
    return episode


def _unpack(data: bytes | bytearray | memoryview) -> _Message:
    if len(data) > EPISODE_BYTES_LIMIT:
        raise ValueError(f"it is larger than {EPISODE_BYTES_LIMIT:,} bytes")
    version = msgspec.msgpack.decode(data, type=_Version).version
    if version != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, and this p3o reads {FORMAT_VERSION}")
    message = msgspec.msgpack.decode(data, type=_Message)
    message.labels.require_within(message.info.frames)
    expected = sum(1 for _ in message.info.chunk_keys())
    if len(message.chunks) != expected:
        raise ValueError(f"it has {len(message.chunks)} of its {expected} chunks")
    if max(map(len, message.chunks)) > FILE_BYTES_LIMIT:
        raise ValueError(f"a chunk is larger than {FILE_BYTES_LIMIT:,} bytes")
    return message
