"""Failures that reach the user as one line, which names the cause and the fix."""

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
    """Training finished, but the agent's score is too low."""


def printable(text: str, limit: int = 600) -> str:
    """Shorten a message and replace control characters, since it may quote a user's text."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-limit // 2 :]}"
    return "".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in text)


def suggest(word: str, valid: Iterable[str]) -> str:
    """Suggest the nearest valid spelling of a word, or else list the valid words."""
    options = list(valid)
    nearest = get_close_matches(word.lower(), options, n=1)
    return f'did you mean "{nearest[0]}"?' if nearest else f"choose from {', '.join(options)}"
