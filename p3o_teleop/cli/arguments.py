"""Turns typed functions into command lines, through tyro."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Union

import tyro
from tyro import _errors as tyro_errors  # It may change in any release, so tyro is pinned.
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from p3o_teleop.errors import BadInputError, suggest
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
    """Return the call that the arguments ask for. A mistake raises a one-line `BadInputError`."""
    if isinstance(command, Mapping) and not arguments:
        arguments = ["--help"]
    chosen, words = command, [program]
    for word in takewhile(lambda word: not word.startswith("-"), arguments):
        if isinstance(chosen, Mapping):
            if word not in chosen:
                raise BadInputError(f'"{word}" is not a subcommand; {suggest(word, chosen)}')
            chosen, words = chosen[word], [*words, word]

    def refuse(event: tyro_errors.ParseErrorEvent) -> None:
        raise BadInputError(f"{_describe(event, chosen)} (see {' '.join(words)} --help)")

    with tyro_errors.on_parse_error(refuse):
        call: Callable[[], None] = tyro.cli(
            _schema(command),
            prog=program,
            args=_with_lists_joined(arguments),
            config=_STYLE,
            registry=_TYPES,
        )
    return call


def _describe(event: tyro_errors.ParseErrorEvent, command: Command) -> str:
    match event:
        case (
            tyro_errors.UnrecognizedArgs(tokens=[word, *_])
            | tyro_errors.MissingArgs(unrecognized_tokens=[word, *_])
        ):
            if not word.startswith("-"):
                return f'unexpected argument "{word}"'
            option = word.partition("=")[0]
            return f"{option} is not an option; {suggest(option, ['--help', *_options(command)])}"
        case tyro_errors.MissingArgs(missing_arguments=missing):
            return f"give {' and '.join(_name(each.arg) for each in missing)}"
        case tyro_errors.InvalidChoice(argument=argument, value=value, choices=choices):
            return f'{_name(argument)} cannot be "{value}"; {suggest(value, choices)}'
        case tyro_errors.BadValue(argument=argument):
            return f"{_name(argument)} needs a value"
        case tyro_errors.InstantiationFailure(argument=argument, message=message):
            if argument is None:
                return message
            expected = str(argument.lowered.metavar).strip("{}")
            return f"{_name(argument)} has an invalid value; it takes {expected}"
    return "the arguments are incomplete or in conflict"


def _name(argument: Any) -> str:
    name: str = argument.display_name()
    return name.upper() if argument.is_positional() else name


def _options(command: Any) -> Iterator[str]:
    """Yield the options of a function, including the fields of a struct that it takes."""
    for parameter in inspect.signature(command).parameters.values() if callable(command) else ():
        kind = getattr(parameter.annotation, "__origin__", parameter.annotation)
        if hasattr(kind, "__struct_fields__"):
            yield from _options(kind)
        elif parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"--{parameter.name.replace('_', '-')}"


def _with_lists_joined(arguments: list[str]) -> list[str]:
    """Rewrite `--only a --only b` as `--only a b`, since tyro would keep just the last."""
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
