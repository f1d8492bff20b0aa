"""The one passing message that a window shows."""

import time
from typing import NamedTuple


class Notice(NamedTuple):
    text: str
    warning: bool
    until: float


class Notices:
    def __init__(self) -> None:
        self._latest = Notice("", warning=False, until=0.0)

    def tell(self, text: str) -> None:
        self._latest = Notice(text, warning=False, until=time.monotonic() + 4)

    def warn(self, text: str) -> None:
        self._latest = Notice(text, warning=True, until=time.monotonic() + 8)

    @property
    def current(self) -> Notice | None:
        return self._latest if time.monotonic() < self._latest.until else None
