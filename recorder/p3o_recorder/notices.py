"""The one-line messages that the window shows in its banner."""

import time
from typing import Literal, NamedTuple


class Notice(NamedTuple):
    text: str
    level: Literal["info", "success", "warning"] = "info"


class Notices:
    """Holds the latest notice for a few seconds. Any thread may post one."""

    def __init__(self) -> None:
        self._latest = Notice(""), 0.0

    def tell(self, text: str) -> None:
        self._latest = Notice(text, "success"), time.monotonic() + 4

    def warn(self, text: str) -> None:
        self._latest = Notice(text, "warning"), time.monotonic() + 8

    @property
    def current(self) -> Notice | None:
        notice, until = self._latest
        return notice if time.monotonic() < until else None
