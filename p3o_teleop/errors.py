"""Failures that reach the user as one line, which names the cause and the mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class P3OError(Exception):
    """A check or a run failed."""

    exit_status = 1


class BadInputError(P3OError, ValueError):
    """The user gave something that cannot be used."""

    exit_status = 2


def suggest(word: str, valid: Iterable[str]) -> str:
    """The mend for a misspelt word: its nearest valid spelling, or else all of them."""
    options = list(valid)
    nearest = get_close_matches(word.lower(), options, n=1)
    return f'did you mean "{nearest[0]}"?' if nearest else f"choose from {', '.join(options)}"
