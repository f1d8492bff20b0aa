"""Turns Ctrl-C and its kin into a request that a loop reads between ticks."""

import signal
from types import FrameType
from typing import Self

_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
]


class Stop:
    """A context manager. A second signal acts as it usually would, in case the first hangs."""

    requested = False

    def __enter__(self) -> Self:
        self._usual = {number: signal.signal(number, self._request) for number in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def _request(self, number: int, _: FrameType | None) -> None:
        self.requested = True
        signal.signal(number, self._usual[number])
