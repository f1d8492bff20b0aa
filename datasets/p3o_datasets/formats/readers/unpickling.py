"""Reads pickled containers, numbers and NumPy arrays without running any code.

This interprets the pickle's opcodes itself. It never imports or calls what a pickle names, and
never uses Python's or NumPy's unpickling. Large arrays stay in the file until they are sliced.
"""

import math
import os
import pickletools
import re
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_datasets.formats.table import ARRAY_VALUES_LIMIT, NotEpisodesError
from p3o_teleop.errors import BadInputError

OPCODE_LIMIT = 30_000_000
"""A step of a usual recording takes about 50."""
TEXT_BYTES_LIMIT = 2**30
"""The most that a pickle may hold outside its arrays."""
_SMALL_BYTES = 256

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    **dict.fromkeys(("SHORT_BINBYTES", "SHORT_BINSTRING"), 1),
    **dict.fromkeys(("BINBYTES", "BINSTRING"), 4),
    **dict.fromkeys(("BINBYTES8", "BYTEARRAY8"), 8),
}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT", "STRING"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_CONTAINERS = {
    **dict.fromkeys(("builtins.list", "builtins.set", "builtins.frozenset"), list),
    **dict.fromkeys(("builtins.dict", "collections.OrderedDict", "collections.defaultdict"), dict),
    "collections.deque": list,
}
_ALLOWED = {
    *_CONTAINERS,
    *("numpy.ndarray", "numpy.dtype", "numpy._reconstruct", "numpy.scalar", "numpy._frombuffer"),
    *("_codecs.encode", "builtins.bytes"),
}


@dataclass(frozen=True)
class FileArray:
    """An array whose bytes are in an open file. A slice reads rows, and an index reads nothing."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> Any:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if not isinstance(rows, slice):
            offset = self.offset + range(len(self))[rows] * row_bytes
            row = FileArray(self.file, offset, self.shape[1:], self.dtype)
            return row if row.shape else np.asarray(row)[()]
        start, stop, _ = rows.indices(len(self))
        shape = (max(stop - start, 0), *self.shape[1:])
        return np.asarray(FileArray(self.file, self.offset + start * row_bytes, shape, self.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        size = math.prod(self.shape) * self.dtype.itemsize
        if size > 8 * ARRAY_VALUES_LIMIT:
            raise BadInputError(f"an array of shape {self.shape} is too large; split the file")
        self.file.seek(self.offset)
        if len(data := self.file.read(size)) < size:
            raise EOFError
        return np.frombuffer(data, self.dtype).reshape(self.shape)


def array_in_file(
    file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], fortran: bool
) -> Any:
    """Return an array that is read when it is used, unless it is small or in Fortran order."""
    if fortran:
        return np.asarray(FileArray(file, offset, shape[::-1], dtype)).T
    array = FileArray(file, offset, shape, dtype)
    return array if shape and math.prod(shape) > _SMALL_BYTES else np.asarray(array)


class _Global(NamedTuple):
    """An allowed name, which is never looked up."""

    name: str


@dataclass(frozen=True, slots=True)
class _Bytes:
    """Bytes that were left in the file."""

    offset: int
    size: int


@dataclass(slots=True)
class _Unbuilt:
    """An array, or a dtype with its code, that waits for a BUILD opcode to give its state."""

    code: str | None = None
    memo_keys: list[int] = field(default_factory=list)


def read_pickle(file: IO[bytes]) -> Any:
    """Read one pickle from a seekable file, which must stay open while its arrays are used.

    Raises `NotEpisodesError` for anything but plain data, and `EOFError` or `ValueError` for a
    damaged pickle.
    """
    try:
        return _Reader(file).load()
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError("the pickle is malformed") from error


class _Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.text_bytes = file, 0
        self.size = os.fstat(file.fileno()).st_size
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def read(self, size: int) -> bytes:
        """Read for pickletools, which would otherwise trust the sizes in the file."""
        if size > _SMALL_BYTES and size > self.size:
            raise EOFError
        self._count_text(size)
        return self.file.read(size)

    def readline(self) -> bytes:
        line = self.file.readline(2**26)
        self._count_text(len(line))
        return line

    def _count_text(self, size: int) -> None:
        self.text_bytes += size
        if self.text_bytes > TEXT_BYTES_LIMIT:
            raise BadInputError("the pickle holds more than 1 GiB outside its arrays; split it")

    def load(self) -> Any:
        for _ in range(OPCODE_LIMIT):
            if not (code := self.file.read(1)):
                raise EOFError
            opcode = _OPCODES[code]
            if opcode.name == "STOP":
                return self.stack.pop()
            if opcode.name in _LENGTH_BYTES:
                self.stack.append(self._read_bytes(opcode.name))
            else:
                self._execute(opcode.name, opcode.arg.reader(self) if opcode.arg else None)  # type: ignore[arg-type]
        raise BadInputError(
            f"the pickle has more than {OPCODE_LIMIT:,} items; split it, or save frames as arrays"
        )

    def _read_bytes(self, opcode: str) -> bytes | str | _Bytes:
        size = int.from_bytes(self.file.read(_LENGTH_BYTES[opcode]), "little")
        if size <= _SMALL_BYTES:
            data = self.read(size)
            # Python 2 has one type for both text and bytes.
            return data.decode("latin-1") if opcode.endswith("STRING") else data
        offset = self.file.tell()
        if offset + size > self.size:
            raise EOFError
        self.file.seek(offset + size)
        return _Bytes(offset, size)

    def _pop(self, count: int | None = None) -> list[Any]:
        """Remove the top `count` values, or those above the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("the pickle's stack is empty")
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def _execute(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT" | "PUT":
                key = len(self.memo) if argument is None else argument
                self.memo[key] = stack[-1]
                if isinstance(stack[-1], _Unbuilt):
                    stack[-1].memo_keys.append(key)
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self.memo[argument])
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "MARK":
                self.marks.append(len(stack))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(None if opcode == "TUPLE" else int(opcode[-1]))))
            case "REDUCE":
                stack.append(self._construct(*self._pop(2)))
            case "BUILD":
                unbuilt, state = self._pop(2)
                stack.append(self._build(unbuilt.code, state))
                self.memo.update(dict.fromkeys(unbuilt.memo_keys, stack[-1]))
            case "EMPTY_LIST" | "EMPTY_SET" | "LIST" | "FROZENSET":
                stack.append(self._pop(0 if opcode.startswith("EMPTY") else None))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._pop(1 if opcode == "APPEND" else None)
                list.extend(stack[-1], values)
            case "EMPTY_DICT" | "DICT":
                stack.append(_items(self._pop(0 if opcode == "EMPTY_DICT" else None)))
            case "SETITEM" | "SETITEMS":
                items = _items(self._pop(2 if opcode == "SETITEM" else None))
                dict.update(stack[-1], items)
            case "GLOBAL" | "INST" | "STACK_GLOBAL":
                module, name = argument.split(" ") if argument else self._pop(2)
                stack.append(_allowed_global(module, name))
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                raise _refusal(f"the pickle opcode {opcode}")

    def _construct(self, function: _Global, arguments: tuple[Any, ...]) -> Any:
        match function.name, arguments:
            case "numpy._reconstruct", _:
                return _Unbuilt()
            case "numpy.dtype", (str(code), *_):
                return _Unbuilt(code)
            case "numpy.scalar", (dtype, data):
                return self._array((), dtype, False, data)[()]
            case "numpy._frombuffer", (data, dtype, shape, "C" | "F" as order):
                return self._array(shape, dtype, order == "F", data)
            case "numpy._frombuffer", (data, dtype, shape, "K", tuple(axes)):
                position = self.file.tell()
                array = np.asarray(self._array(shape, dtype, False, data))
                self.file.seek(position)
                return array.transpose(axes)
            case "_codecs.encode", (str(text), "latin1"):
                return text  # Protocols 0 to 2 write bytes this way. `_array` encodes them.
            case "builtins.bytes", ():
                return b""
            case name, (list(values), *_) if _CONTAINERS.get(name) is list:
                return values
            case name, () | (_Global() | () | None, *_) if name in _CONTAINERS:
                return _CONTAINERS[name]()
        raise ValueError(f"the pickle's arguments do not fit {function.name}")

    def _build(self, code: str | None, state: tuple[Any, ...]) -> Any:
        if code is None:
            return self._array(*state[-4:])
        if not re.fullmatch(r"[biufUO][0-9]{1,7}", code):
            raise _refusal(f"an array of type {code[:20]!r}")
        byte_order = ">" if state[1] == ">" else "<"
        return np.dtype("O" if code[0] == "O" else byte_order + code)

    def _array(self, shape: Any, dtype: Any, fortran: Any, data: Any) -> Any:
        """Rebuild a numeric array from its bytes, or an object array as nested lists."""
        sides = isinstance(shape, tuple) and len(shape) <= 8
        if not (sides and all(type(side) is int and 0 <= side < 2**40 for side in shape)):
            raise ValueError("an array in the pickle has no valid shape")
        if not isinstance(dtype, np.dtype) or not dtype.itemsize:
            raise ValueError("an array in the pickle has no valid type")
        count, fortran = (
            math.prod(shape),
            fortran is True or (type(fortran) is int and fortran == 1),
        )
        if dtype.kind == "O" and isinstance(data, list) and len(data) == count:
            self._count_text(8 * count * len(shape))
            for side in shape[:0:-1] if count else ():
                data = [data[start : start + side] for start in range(0, len(data), side)]
            return data if shape else data[0]
        if isinstance(data, str):
            self._count_text(len(data))
            data = data.encode("latin-1")
        size = data.size if isinstance(data, _Bytes) else len(data)
        if dtype.kind == "O" or size != count * dtype.itemsize:
            raise ValueError("an array in the pickle does not match its shape")
        if not isinstance(data, _Bytes):
            return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
        position = self.file.tell()
        array = array_in_file(self.file, data.offset, shape, dtype, fortran)
        self.file.seek(position)
        return array


def _items(values: list[Any]) -> dict[Any, Any]:
    # Hashing a deeply nested tuple would overflow the C stack.
    if not all(isinstance(key, str | bytes | int | float | np.generic) for key in values[::2]):
        raise _refusal("a dict whose keys are not text or numbers")
    return dict(zip(values[::2], values[1::2], strict=True))


def _allowed_global(module: Any, name: Any) -> _Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("the pickle names something that is not text")
    # NumPy has moved its helper functions between these modules.
    short = re.sub(r"^numpy\._?core\.(multiarray|numeric|_multiarray_umath)$", "numpy", module)
    short = f"{short.replace('__builtin__', 'builtins')}.{name}"
    if short not in _ALLOWED:
        raise _refusal(f"{module[:100]}.{name[:100]}")
    return _Global(short)


def _refusal(what: str) -> NotEpisodesError:
    return NotEpisodesError(
        f"it holds {what}, which is not plain data and is never loaded; "
        "save only dicts, lists, numbers and NumPy arrays"
    )
