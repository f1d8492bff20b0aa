"""Turns typed functions into command lines, through tyro."""

import io
import re
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Union

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import user_path

Command = Callable[..., None] | Mapping[str, "Command"]
"""A function, or subcommands by name."""

_STYLE = (
    tyro.conf.FlagCreatePairsOff,
    tyro.conf.DisallowNone,
    tyro.conf.PositionalMetavarFromFieldName,
)
_LISTS = "--only", "--episodes", "--settings"
"""Options that take several values."""
_TYPES = ConstructorRegistry()


@_TYPES.primitive_rule
def _paths(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Path] | None:
    if info.type is not Path:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="PATH",
        instance_from_str=lambda words: user_path(words[0]),
        is_instance=lambda value: isinstance(value, Path),
        str_from_instance=lambda path: [str(path)],
    )


def parse(command: Command, program: str, arguments: list[str]) -> Callable[[], None]:
    """The call that the arguments ask for. A mistake in them is a `BadInputError` of one line."""
    if isinstance(command, Mapping) and not arguments:
        arguments = ["--help"]
    arguments, complaint = _with_lists_joined(arguments), io.StringIO()
    try:
        with redirect_stderr(complaint):
            call: Callable[[], None] = tyro.cli(
                _schema(command), prog=program, args=arguments, config=_STYLE, registry=_TYPES
            )
    except SystemExit as stop:
        if stop.code:
            raise BadInputError(_unboxed(complaint.getvalue())) from None
        raise
    return call


def _with_lists_joined(arguments: list[str]) -> list[str]:
    """`--only a --only b` as `--only a b`. tyro would keep just the last."""
    groups: list[list[str]] = [[]]
    lists: dict[str, list[str]] = {}
    group = groups[0]
    for word in arguments:
        option, equals, value = word.partition("=")
        if option in lists:
            group = lists[option]
            group += [value] if equals else []
        elif word.startswith("--"):
            groups.append(group := [word])
            if option in _LISTS:
                lists[option] = group
        else:
            group.append(word)
    return [word for group in groups for word in group]


def _schema(command: Command) -> Any:
    if isinstance(command, Mapping):
        choices = (_choice(name, each) for name, each in command.items())
        return Union[tuple(choices)]  # noqa: UP007

    @wraps(command)
    def bind(*arguments: object, **options: object) -> Callable[[], None]:
        return partial(command, *arguments, **options)

    return bind


def _choice(name: str, command: Command) -> Any:
    if isinstance(command, Mapping):
        return Annotated[_schema(command), tyro.conf.subcommand(name)]
    return Annotated[Any, tyro.conf.subcommand(name, constructor=_schema(command))]


def _unboxed(box: str) -> str:
    """tyro draws a mistake as a box: a title, then sections with rules between them."""
    _title, *body = re.sub(r"\x1b\[[0-9;]*m", "", box).splitlines()
    sections = re.split(r"─+", re.sub(r"[│╰╯]", " ", " ".join(body)))
    return "; ".join(
        " ".join(section.split()).rstrip(".") for section in sections if section.strip()
    )
