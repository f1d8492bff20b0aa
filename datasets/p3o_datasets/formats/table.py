"""Finds named columns of observations, actions and rewards in whatever a file holds.

A column is anything with a length that can be sliced: a list, an array, or an array still on disk.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.envs.frames import SIDES
from p3o_teleop.errors import BadInputError

ROW_LIMIT = 10_000_000
"""The most steps in one file."""
ARRAY_VALUES_LIMIT = 2**28
"""The most numbers that are read into memory as one array."""

END_FLAGS = (
    *("done", "dones", "terminal", "terminals", "terminated", "terminateds", "terminations"),
    *("truncated", "truncateds", "truncations", "timeout", "timeouts", "is_last", "is_terminal"),
)
_SPELLINGS = {
    "observations": "observation obs state states image images img imgs frame frames screen pixels "
    "rgb image_path img_path frame_path image_file image_name filename file path",
    "next_observations": "next_observation next_obs next_state next_states",
    "actions": "action act acts acs action_index action_id",
    "steer": "steering steering_angle action_0",
    "gas": "throttle accelerate acceleration accel action_1",
    "brake": "brakes braking break action_2",
    "rewards": "reward rew rews",
    "steps": "step timestep timesteps frame_id frame_index frame_idx frame_number",
    "seed": "seeds",
    "episode_ids": "episode episodes episode_id episode_index episode_idx ep lap",
    "episode_lengths": "episode_length ep_lengths ep_lens lengths",
    "episode_starts": "episode_start is_first",
} | dict.fromkeys(("episode_ends", "indices", *END_FLAGS), "")
_EXPORTED = ("p3o", "usable", "times", "drivers", "poses")
CONTROLS = ("steer", "gas", "brake")

ActionMap = dict[str, list[float]]
"""Each discrete action, as text, with its (steer, gas, brake)."""
Note = Callable[[str], None]
"""Tells the user something that is not an error."""


class NotEpisodesError(BadInputError):
    """The file may be intact, but it holds no episodes in a format that can be imported."""


@dataclass
class Table:
    """The steps of one episode, or of several end to end."""

    name: str
    """Where the table is, for messages."""
    columns: dict[str, Any]
    """By their standard names."""
    one_episode: bool = False
    """Whether the file says that these steps are a single episode."""
    stride: int | None = None
    stride_unknown: bool = False
    """Whether the file says that frames were skipped, but not how many."""
    action_map: ActionMap | None = None
    """What discrete actions mean, if the file says so."""
    skip_blank_frames: bool = False
    files: list[Path] = field(default_factory=list)
    """The files that hold the frames, if each has its own."""


def _letters(key: object) -> str:
    return re.sub(r"[\W_]", "", str(key).casefold())


_STANDARD_NAMES = {name: name for name in _EXPORTED} | {
    _letters(spelling): name
    for name, spellings in _SPELLINGS.items()
    for spelling in (name, *spellings.split())
}


def standard_name(key: object) -> str | None:
    """Return the column that a key stands for, ignoring letter case and punctuation."""
    return _STANDARD_NAMES.get(_letters(key))


def natural_order(name: object) -> list[tuple[int, str]]:
    """A sort key that puts `frame_2` before `frame_10`."""
    parts = re.split(r"0*([0-9]+)", str(name))
    return [(len(part) * (index % 2), part) for index, part in enumerate(parts)]


def _innermost(value: Any) -> tuple[tuple[int, ...], Any]:
    """Return the lengths of nested lists, and the first item inside them."""
    lengths: list[int] = []
    while isinstance(value, list | tuple) and len(lengths) < 8:
        lengths.append(len(value))
        value = next((each for each in value[:100] if not isinstance(each, list) or each), None)
    return tuple(lengths), value


def shape_of(value: Any) -> tuple[int, ...]:
    """Return the shape of an array or of nested lists, without reading the values."""
    lengths, item = _innermost(value)
    return (*lengths, *(getattr(item, "shape", None) or ()))


def _type_code(value: Any) -> str:
    """Return NumPy's letter for the kind of the values, such as "f" for floats."""
    item = _innermost(value)[1]
    plain = {bool: "b", int: "i", float: "f", str: "U"}.get(
        type(item), "U" * isinstance(item, Path)
    )
    return str(item.dtype.kind) if hasattr(item, "dtype") else plain


def to_array(value: Any, what: str) -> NDArray[Any]:
    """Read a column, or one row of it, into memory."""
    if math.prod(shape := shape_of(value)) > ARRAY_VALUES_LIMIT:
        raise BadInputError(f"{what} have shape {shape}, which is too large; split the file")
    if isinstance(value, list | tuple) and _type_code(value) == "U":
        # NumPy would pad every string to the length of the longest.
        if not all(isinstance(each, str) and len(each) <= 1000 for each in value):
            raise BadInputError(f"{what} mix text with other values; give numbers")
        return np.array(value)
    try:
        return np.asarray(value)
    except BadInputError:
        raise
    except (ValueError, TypeError, OverflowError, MemoryError):
        raise BadInputError(f"{what} are not numbers in rows of one length; correct them") from None


def to_numbers(value: Any, what: str, limit: float = math.inf) -> NDArray[Any]:
    """Read a column whose values are finite numbers below `limit`."""
    array = to_array(value, what)
    if array.dtype.kind not in "buif":
        raise BadInputError(f"{what} have type {array.dtype.name}; expected numbers")
    if array.size and not float(np.abs(array).max()) < limit:
        raise BadInputError(f"{what} hold NaN, infinite or huge values; correct or remove them")
    return array


def iterate_rows(column: Any) -> Iterator[Any]:
    """Yield a column's rows, reading about 4 million values from disk at a time."""
    rows, *row_shape = shape_of(column)
    block = max(2**22 // max(math.prod(row_shape), 1), 1)
    for start in range(0, rows, block):
        yield from column[start : start + block]


def _holds_images(value: Any) -> bool:
    return sum(side >= SIDES.start for side in shape_of(value)[-3:]) >= 2


def _is_step(columns: dict[str, Any]) -> bool:
    """Whether these are one observation and one action, and not sequences of them."""
    image, action = (shape_of(columns.get(name)) for name in ("observations", "actions"))
    one_image = len(image) == 2 or (len(image) == 3 and min(image[0], image[2]) <= 4)
    return one_image and len(action) < 2 and math.prod(action) < SIDES.start


def name_columns(name: str, fields: dict[Any, Any], ignore: Note) -> dict[str, Any]:
    """Rename fields to their standard names, and call `ignore` with every other key."""
    columns, keys = {}, {}
    for key, value in _open_observation_groups(fields):
        standard = standard_name(str(key).split("/")[0])
        if standard in ("observations", "next_observations") and not (
            _holds_images(value) or _type_code(value) == "U"
        ):
            standard = "steps" if _letters(key) in ("frame", "frames") else None
        # Recorders leave lists that they don't use empty, and a single reward is a total.
        unused = shape_of(value) == (0,) and standard not in ("observations", "actions", "indices")
        if unused or (standard == "rewards" and not shape_of(value)):
            standard = None
        if standard is None or (standard in _EXPORTED[2:] and "p3o" not in fields):
            ignore(str(key))
        elif standard not in columns:
            columns[standard], keys[standard] = value, key
        elif standard == "steps":
            ignore(str(key))
        else:
            raise BadInputError(
                f'{name}: both "{keys[standard]}" and "{key}" could be the {standard}; remove one'
            )
    return columns


def _open_observation_groups(fields: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Yield the fields, with those of a Dict observation space as `observations/NAME`."""
    for key, value in fields.items():
        if isinstance(value, dict) and str(standard_name(key)).endswith("observations"):
            yield from ((f"{key}/{inner}", each) for inner, each in value.items())
        else:
            yield key, value


def has_actions(names: Any) -> bool:
    return "actions" in names or all(control in names for control in CONTROLS)


def find_tables(name: str, content: Any, ignore: Note) -> Iterator[Table]:
    """Yield the tables in nested dicts and lists, or raise `NotEpisodesError`."""
    seen: set[int] = set()
    keep_alive, ignored = [], []

    def search(place: str, value: Any, depth: int) -> Iterator[Table]:
        if not isinstance(value, dict | list | tuple) or id(value) in seen or depth > 4:
            return
        seen.add(id(value))
        keep_alive.append(value)
        if not isinstance(value, dict):
            value = _arrange(value)
        if not isinstance(value, dict):
            for index, each in enumerate(value):
                yield from search(f"{place}: item {index}", each, depth + 1)
            return
        others: list[str] = []
        columns = name_columns(place, value, others.append)
        if "observations" in columns and has_actions(columns):
            ignored.extend(others)
            yield from _split_nested(Table(place, columns, one_episode="p3o" in columns), ignore)
            return
        for key in sorted(value, key=natural_order):
            tables = search(f"{place}: {key}", value[key], depth + 1)
            if first := next(tables, None):
                yield first
                yield from tables
            else:
                shape = shape_of(value[key])
                ignored.append(f"{key} {shape}" if shape and standard_name(key) else str(key))

    found = False
    for table in search(name, content, 0):
        found = True
        yield table
    if not found:
        keys = ", ".join(list(dict.fromkeys(ignored))[:10])
        held = f"it has {keys}" if keys else f"it has unnamed values of shape {shape_of(content)}"
        raise NotEpisodesError(f'{name} needs images as "observations", and "actions"; {held}')
    for key in ignored:
        ignore(key)


def _name_fields(values: Any) -> list[str]:
    """Name the fields of a tuple such as (image, action, reward, next image, done) by shape.

    The result is empty unless exactly one field can be the action.
    """
    if not isinstance(values, list | tuple) or not 2 <= len(values) <= 8:
        return []
    images = [index for index, each in enumerate(values) if _holds_images(each)]
    others = {index: each for index, each in enumerate(values) if index not in images}
    vectors = [index for index, each in others.items() if shape_of(each)[-1:] == (3,)]
    flags, integers, floats = (
        [i for i, each in others.items() if i not in vectors and _type_code(each) in codes]
        for codes in (["b"], ["i", "u"], ["f"])
    )
    actions = vectors or integers
    if len(images) not in (1, 2) or len(actions) != 1:
        return []
    names = {actions[0]: "actions"} | ({floats[0]: "rewards"} if len(floats) == 1 else {})
    names.update(zip(images, ("observations", "next_observations"), strict=False))
    names.update(zip(flags, END_FLAGS, strict=False))
    return [names.get(index, f"field {index}") for index in range(len(values))]


def _arrange(items: Any) -> Any:
    """Turn a list of steps into a dict of columns, and name the fields of unnamed tuples."""
    kinds = [(_holds_images(each), len(shape_of(each))) for each in items[:16]]
    for size in range(2, min(len(items), 8) + 1):
        # Values saved one after another repeat in groups, such as (image, action).
        repeats = len(items) % size == 0 and kinds[size:] == kinds[:-size]
        if repeats and (names := _name_fields(items[:size])):
            groups = (items[start : start + size] for start in range(0, len(items), size))
            items = [dict(zip(names, group, strict=True)) for group in groups]
            break
    first: Any = items[0] if items else None
    names = list(first)[:100] if isinstance(first, dict) else _name_fields(first)
    step = (
        first if isinstance(first, dict) else dict(zip(names, first if names else (), strict=False))
    )
    if not _is_step({str(standard_name(key)): step[key] for key in reversed(names)}):
        return items
    if not all(type(each) is type(first) and len(each) == len(first) for each in items):
        raise BadInputError("its steps do not all have the same fields; correct them")
    if isinstance(first, dict):
        return {key: [each.get(key) for each in items] for key in names}
    return {name: [each[index] for each in items] for index, name in enumerate(names)}


def _split_nested(table: Table, ignore: Note) -> Iterator[Table]:
    """Yield the table, or a table for each episode if its columns have one list for each."""
    columns = table.columns
    if "actions" in columns and _is_step(columns):
        raise NotEpisodesError(f"{table.name} holds a single step; save whole episodes in one file")
    images, actions = shape_of(columns["observations"]), shape_of(columns.get("actions"))
    discrete = (
        len(actions) == 2 and len(images) > 3 and 4 < actions[1] in (images[1], images[1] - 1)
    )
    # A vector environment with one car adds an axis of length 1.
    if not discrete and (len(actions) < 3 or actions[1] == 1):
        yield table
        return
    count = actions[0]
    if not isinstance(columns["actions"], list) and actions[1] < min(count, 64):
        raise BadInputError(
            f"{table.name}: actions have shape {actions}, as from a vector environment; "
            "save them as (episodes, steps, 3)"
        )
    if count * actions[1] > ROW_LIMIT:
        raise BadInputError(f"{table.name} has more than {ROW_LIMIT:,} steps; split it")
    for name in [name for name, column in columns.items() if not shape_of(column)]:
        ignore(name)
        del columns[name]
    lengths = columns.pop("episode_lengths", None)
    lengths = None if lengths is None else to_numbers(lengths, f"{table.name}: lengths").ravel()
    for name, column in (columns | ({} if lengths is None else {"lengths": lengths})).items():
        if shape_of(column)[:1] != (count,):
            raise BadInputError(
                f"{table.name}: {name} do not have one list for each of {count} episodes"
            )
    for index in range(count):
        episode = {name: column[index] for name, column in columns.items()}
        if lengths is not None:  # Episodes of different lengths were padded to the longest.
            padding = len(episode["actions"]) - int(lengths[index])
            episode = {
                name: column[: len(column) - padding] if shape_of(column) else column
                for name, column in episode.items()
            }
        if shape_of(episode["actions"])[:1] != (0,):
            yield Table(f"{table.name}: episode {index}", episode, one_episode=True)
