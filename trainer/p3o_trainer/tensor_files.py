"""Tensors and a JSON header as one safetensors file, under a checksum."""

import zlib
from functools import reduce

import msgspec
import safetensors.torch
import torch
from msgspec import Struct
from safetensors import SafetensorError
from torch import Tensor

Tensors = dict[str, Tensor]


class _Outline(Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__")


class _Checked(Struct):
    crc32: int


def pack(tensors: Tensors, header: Struct) -> bytes:
    plain = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = msgspec.json.encode(msgspec.to_builtins(header) | {"crc32": _checksum(plain)}).decode()
    return safetensors.torch.save(plain, {"p3o": text})


def unpack(data: bytes) -> tuple[Tensors, str]:
    """The tensors, and the header as JSON."""
    tensors = safetensors.torch.load(data)
    outline = msgspec.json.decode(data[8 : 8 + int.from_bytes(data[:8], "little")], type=_Outline)
    text = outline.metadata["p3o"]
    if msgspec.json.decode(text, type=_Checked).crc32 != _checksum(tensors):
        raise SafetensorError("its weights do not match their checksum")
    return tensors, text


def _checksum(tensors: Tensors) -> int:
    rows = (tensors[name].reshape(-1).view(torch.uint8).numpy() for name in sorted(tensors))
    return reduce(lambda crc, row: zlib.crc32(row.data, crc), rows, 0)
