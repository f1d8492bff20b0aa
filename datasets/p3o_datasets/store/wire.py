"""An episode as one run of bytes, for sending. Its chunks travel as they are stored."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from p3o_datasets.store.episode import Episode
from p3o_datasets.store.folder import FILE_BYTES_LIMIT
from p3o_datasets.store.labels import Labels
from p3o_datasets.store.schema import CHUNK_FRAMES, FORMAT_VERSION, FRAME_LIMIT, DamagedError, Info
from p3o_teleop.errors import BadInputError

EPISODE_BYTES_LIMIT = 3 * 2**30
"""Above 30 minutes of frames that don't compress at all. In the paper's variants that is 150 MB."""


class _Version(Struct):
    version: int


class _Parcel(Struct, forbid_unknown_fields=True):
    version: int
    info: Info
    labels: Labels
    chunks: Annotated[list[memoryview], Meta(max_length=FRAME_LIMIT // CHUNK_FRAMES + 8)]
    """In the order of `Info.chunk_keys`, so that the sender names no file."""


def episode_to_bytes(episode: Episode) -> bytes:
    """Raises DamagedError rather than send a damaged episode."""
    episode.check()
    chunks = [memoryview(episode.read(key)) for key in episode.info.chunk_keys()]
    return msgspec.msgpack.encode(_Parcel(FORMAT_VERSION, episode.info, episode.labels, chunks))


def episode_from_bytes(data: bytes | bytearray | memoryview) -> Episode:
    """Check every chunk, in constant memory, and return an episode that is a view of `data`."""
    try:
        parcel = _unpack(data)
        chunks: Mapping[str, memoryview] = dict(
            zip(parcel.info.chunk_keys(), parcel.chunks, strict=True)
        )
        episode = Episode(parcel.info, parcel.labels, lambda key: bytes(chunks[key]))
        episode.check()
    except (ValueError, msgspec.DecodeError, RecursionError, DamagedError) as error:
        raise BadInputError(f"not a whole episode: {ascii(str(error))[1:-1][:200]}") from None
    return episode


def _unpack(data: bytes | bytearray | memoryview) -> _Parcel:
    if len(data) > EPISODE_BYTES_LIMIT:
        raise ValueError(f"it is larger than {EPISODE_BYTES_LIMIT:,} bytes")
    version = msgspec.msgpack.decode(data, type=_Version).version
    if version != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, and this p3o reads {FORMAT_VERSION}")
    parcel = msgspec.msgpack.decode(data, type=_Parcel)
    parcel.labels.require_within(parcel.info.frames)
    expected = sum(1 for _ in parcel.info.chunk_keys())
    if len(parcel.chunks) != expected:
        raise ValueError(f"it has {len(parcel.chunks)} of its {expected} chunks")
    if max(map(len, parcel.chunks)) > FILE_BYTES_LIMIT:
        raise ValueError(f"a chunk is larger than {FILE_BYTES_LIMIT:,} bytes")
    return parcel
