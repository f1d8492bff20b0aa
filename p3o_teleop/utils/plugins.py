"""Runs a user's own code, named as FILE.py:NAME."""

import runpy
import sys
from typing import TypeVar

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.utils.files import user_path

Made = TypeVar("Made")


def is_plugin(name: object) -> bool:
    return str(name).rpartition(":")[0].endswith(".py")


def load_plugin(name: str, expected: type[Made]) -> Made:
    """What `NAME()` returns. An error in the user's code keeps its traceback."""
    typed, _, factory = name.rpartition(":")
    file = user_path(typed)
    if not file.is_file():
        raise BadInputError(f"{file}: no such file; check the path")
    # As under `python FILE.py`, it can import the files beside it. Coming last, they hide nothing.
    if (folder := str(file.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    defined = {key: value for key, value in runpy.run_path(str(file)).items() if callable(value)}
    if factory not in defined:
        raise BadInputError(f'{file} defines no "{factory}"; {suggest(factory, defined)}')
    made = defined[factory]()
    if not isinstance(made, expected):
        found = type(made).__name__
        raise BadInputError(f"{name}() returned a {found}; it must return a {expected.__name__}")
    return made
