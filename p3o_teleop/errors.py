"""Failures that reach the user as one line, which names the cause and the mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class P3OError(Exception):
    """A check or a run failed."""

    exit_status = 1

    def __str__(self) -> str:
        return printable(super().__str__())


class BadInputError(P3OError, ValueError):
    """The user gave something that cannot be used."""

    exit_status = 2


class TooLowError(P3OError):
    """Training ran to its end, and the agent still cannot drive."""


def printable(text: str, limit: int = 600) -> str:
    """One line of bounded length, whatever a user's text that is quoted in it holds."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-limit // 2 :]}"
    return "".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in text)


def suggest(word: str, valid: Iterable[str]) -> str:
    """The mend for a misspelt word: its nearest valid spelling, or else all of them."""
    options = list(valid)
    nearest = get_close_matches(word.lower(), options, n=1)
    return f'did you mean "{nearest[0]}"?' if nearest else f"choose from {', '.join(options)}"
