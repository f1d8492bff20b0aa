"""Terminal output. Results go to stdout, everything else to stderr, and text is never markup."""

import re
import sys

import msgspec
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(line: str) -> None:
    """Tell the user something that is not the command's result."""
    err.print(line, soft_wrap=True)


def report(document: object, readable: RenderableType, *, json: bool) -> None:
    """Write a command's result: one JSON document with `--json`, otherwise the readable form."""
    if json:
        sys.stdout.buffer.write(msgspec.json.encode(document, enc_hook=str) + b"\n")
        sys.stdout.flush()
    else:
        out.print(readable, soft_wrap=isinstance(readable, str))


def progress_bar(*, show: bool = True) -> Progress:
    """Make a bar that shows the time left. It is drawn only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=err,
        transient=True,
        disable=not (show and err.is_terminal),
    )


_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def one_line(text: str) -> str:
    """Replace the characters in a user's text that a terminal would obey or SDL would refuse."""
    return _CONTROLS.sub(" ", text)


def count(number: int, noun: str = "episode") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
