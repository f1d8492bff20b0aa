"""Runs a user's own code, named as FILE.py:NAME."""

import runpy
from pathlib import Path
from typing import TypeVar

from p3o_teleop.errors import BadInputError, suggest

Made = TypeVar("Made")


def is_plugin(name: object) -> bool:
    return str(name).rpartition(":")[0].endswith(".py")


def load_plugin(name: str, expected: type[Made]) -> Made:
    """What `NAME()` returns. An error in the user's code keeps its traceback."""
    file, _, factory = name.rpartition(":")
    if not Path(file).is_file():
        raise BadInputError(f"{file}: no such file; check the path")
    defined = {key: value for key, value in runpy.run_path(file).items() if callable(value)}
    if factory not in defined:
        raise BadInputError(f'{file} defines no "{factory}"; {suggest(factory, defined)}')
    made = defined[factory]()
    if not isinstance(made, expected):
        found = type(made).__name__
        raise BadInputError(f"{name}() returned a {found}; it must return a {expected.__name__}")
    return made
