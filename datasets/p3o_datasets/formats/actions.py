"""Converts a table's actions to (steer, gas, brake), by a mapping if they are discrete."""

import re
from collections.abc import Sequence

import numpy as np

from p3o_datasets.formats.table import CONTROLS, ActionMap, Table, to_array, to_numbers
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import HIGH, LOW, Actions

GYMNASIUM_ACTIONS: ActionMap = {
    "0": [0, 0, 0],
    "1": [0.6, 0, 0],
    "2": [-0.6, 0, 0],
    "3": [0, 0.2, 0],
    "4": [0, 0, 0.8],
}
"""What CarRacing-v3 does with each action when `continuous=False`."""
VALUE_LIMIT = 1e6


def parse_action_map(typed: Sequence[str]) -> ActionMap:
    """Read "gymnasium", or entries such as "1=-1,0,0"."""
    entries = re.split(r"[\s;]+", re.sub(r"\s*([,=])\s*", r"\1", " ".join(typed)).strip(" ;"))
    if [entry.casefold() for entry in entries] == ["gymnasium"]:
        return GYMNASIUM_ACTIONS
    mapping = {}
    for entry in entries:
        key, _, values = entry.casefold().partition("=")
        try:
            action = [float(value) for value in values.split(",")]
        except ValueError:
            action = []
        if len(action) != 3 or key in mapping or not np.all((action >= LOW) & (action <= HIGH)):
            raise BadInputError(
                f'--actions cannot use "{entry}"; give "gymnasium", or each action once as '
                "ACTION=STEER,GAS,BRAKE with steer from -1 to 1 and gas and brake from 0 to 1"
            )
        mapping[key] = action
    return mapping


def read_actions(table: Table, mapping: ActionMap | None) -> tuple[Actions, bool]:
    """Return the table's actions as float32, and whether `mapping` was used."""
    what, columns = f"{table.name}: actions", table.columns
    if all(control in columns for control in CONTROLS):
        values = to_numbers([to_array(columns[each], what) for each in CONTROLS], what).T
    else:
        values = to_array(columns["actions"], what)
    if values.dtype.kind != "U":
        values = to_numbers(values, what, VALUE_LIMIT)
    if values.ndim > 1 and values.shape[1] == 1:
        values = values[:, 0]
    numeric = values.dtype.kind != "U"
    one_hot = numeric and values.ndim == 2 and np.isin(values, (0, 1)).all()
    if one_hot and (values.sum(1) == 1).all() and (mapping or values.shape[1] != 3):
        values = values.argmax(1)
    if values.ndim == 2 and values.shape[1] == 3:
        return np.ascontiguousarray(to_numbers(values, what), np.float32), False
    if values.ndim != 1 or (numeric and (values % 1).any()):
        raise BadInputError(
            f"{what} have shape {values.shape}; expected (N, 3) for steer, gas and brake, "
            "or N discrete actions"
        )
    distinct, rows = np.unique(values.astype(int if numeric else str), return_inverse=True)
    keys, known = [str(key).casefold() for key in distinct], mapping or table.action_map
    if known is None:
        raise BadInputError(
            f"{what} have shape {values.shape} and are discrete ({', '.join(keys[:10])}); add "
            "`--actions gymnasium` for Gymnasium's five, or a mapping such as "
            "`--actions 0=0,0,0 1=-1,0,0`"
        )
    if missing := [key for key in keys if key not in known]:
        raise BadInputError(
            f"{what} include {', '.join(missing[:10])}, which the mapping lacks; "
            "give --actions an entry for each"
        )
    return np.array([known[key] for key in keys], np.float32).reshape(-1, 3)[rows], bool(mapping)
