"""Turns Ctrl-C and its kin into a request that a loop reads between ticks."""

import signal
import sys
from types import FrameType
from typing import Self

_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    _SIGNALS.append(signal.SIGBREAK)
elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
    _SIGNALS.append(signal.SIGHUP)


class Stop:
    """A context manager. A second signal acts as it usually would, in case the first hangs."""

    requested = False

    def __enter__(self) -> Self:
        self._usual = {int(each): signal.signal(each, self._request) for each in _SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)

    def _request(self, number: int, _: FrameType | None) -> None:
        self.requested = True
        signal.signal(number, self._usual[number])
