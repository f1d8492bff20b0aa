"""How a command line names a source policy, which a window must know without torch."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.protocol.options import DEFAULT_METHOD
from p3o_teleop.utils.files import user_path
from p3o_teleop.utils.plugins import is_plugin

FOREIGN_METHODS = DEFAULT_METHOD, "ppo-ft", "zero-shot", "p3o-repaint-step1"
"""The methods that take a source which was trained elsewhere."""
Grey = Literal["gymnasium", "opencv"]
_OPTIONS = "skip", "variant", "grey"


def is_foreign(source: str) -> bool:
    """Return whether the name is that of a checkpoint or of a `ForeignPolicy`."""
    return SB3Checkpoint.parse(source) is not None or is_plugin(source)


def source_name(source: str) -> str:
    """Return the name by which a window and a trainer agree on a source. It has no folder."""
    return Path(source).name[-200:]


def require_foreign_method(name: str) -> None:
    if name not in FOREIGN_METHODS:
        raise BadInputError(
            f"{name} cannot use a source that was trained elsewhere; "
            f"choose from {', '.join(FOREIGN_METHODS)}"
        )


class SB3Checkpoint(Struct, frozen=True):
    """A Stable-Baselines3 zip, and the options that follow it, as in model.zip:skip=2."""

    path: Path
    skip: Annotated[int, Meta(ge=1, le=50)] | None = None
    variant: str = "env1"
    grey: Grey | None = None

    @classmethod
    def parse(cls, name: object) -> Self | None:
        """Return None if the name is not that of a zip file."""
        found = re.fullmatch(r"(.*\.zip)(?::(.*))?", str(name), re.IGNORECASE | re.DOTALL)
        if not found or (path := user_path(found[1])).is_dir():
            return None
        options: dict[str, object] = {}
        for option in found[2].split(",") if found[2] else ():
            key, _, value = (part.strip() for part in option.partition("="))
            if key not in _OPTIONS:
                raise BadInputError(f'{path} has no option "{key}"; {suggest(key, _OPTIONS)}')
            options[key] = value
        try:
            return msgspec.convert(options | {"path": path}, cls, strict=False)
        except msgspec.ValidationError as error:
            raise BadInputError(
                f"{name}: {str(error).replace('$.', '')}; write the options as in "
                "model.zip:skip=2,variant=env1,grey=opencv"
            ) from None

    def sha256(self) -> str:
        if not self.path.is_file():
            raise BadInputError(f"{self.path}: no such file; check the path")
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
