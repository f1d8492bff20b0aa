"""Zarr v3 chunks and metadata as bytes, each under a checksum.

The store encodes these itself because the zarr library neither syncs what it writes nor tells a
missing chunk from a black one. What comes out is plain Zarr, which the library reads.
"""

from typing import Any, Literal, TypeVar

import google_crc32c
import msgspec
import numpy as np
from msgspec import Raw, Struct
from numcodecs import zstd
from numpy.typing import NDArray

from p3o_datasets.store.schema import DamagedError, Layout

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
    """The whole chunk. Data that would unpack to any other size is refused, not unpacked."""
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
    """A zstd frame's content size (RFC 8878, 3.1.1.1), which numcodecs keeps to itself."""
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
    """One line of JSON that carries its own checksum."""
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
