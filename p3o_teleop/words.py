"""Text for people to read."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def one_line(text: str) -> str:
    """Users' text, with nothing that a terminal would obey or SDL would refuse."""
    return _CONTROLS.sub(" ", text)


def count(number: int, noun: str = "episode") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
