"""Runs a loop at 50 ticks a second, until a signal asks it to stop."""

import signal
import sys
import time
from types import FrameType
from typing import Self

import numpy as np

from p3o_teleop.spec import FPS

PERIOD = 1 / FPS
LATE_SECONDS = 0.005
STALL_SECONDS = 0.1
"""After a longer stall the loop carries on from now: catching up would fast-forward the car."""
_BIN_SECONDS, _BINS = 1e-5, 100_000


class Pacer:
    """Deadlines are absolute, so lateness never adds up. Unless `paced`, it only counts ticks."""

    def __init__(self, *, paced: bool = True) -> None:
        self.paced = paced
        self._deadline: float | None = None
        self._lateness = np.zeros(_BINS, np.uint32)
        """A histogram, which stays the same size however long the window is open."""
        self.ticks = 0
        self.late_ticks = 0
        self.skipped_pictures = 0
        self._skipped = False

    def wait(self, period: float = PERIOD, *, count: bool = True) -> None:
        """Sleep until the next tick is due. `count` is whether that tick goes into the figures."""
        now = time.perf_counter()
        if self._deadline is None or not self.paced:
            self._deadline = now
        if now < self._deadline:
            time.sleep(self._deadline - now)
            now = time.perf_counter()
        late = max(now - self._deadline, 0)
        self._deadline = (now if late > STALL_SECONDS else self._deadline) + period
        if count:
            self.ticks += 1
            self.late_ticks += late > LATE_SECONDS
            self._lateness[min(int(late / _BIN_SECONDS), _BINS - 1)] += 1

    def skip_picture(self) -> bool:
        """Whether to leave this tick undrawn, because the next is due already.

        It never skips twice in a row, so that a slow machine still shows the road.
        """
        behind = self._deadline is not None and time.perf_counter() > self._deadline
        self._skipped = behind and not self._skipped
        self.skipped_pictures += self._skipped
        return self._skipped

    @property
    def tick_ms_p99(self) -> float:
        """99% of ticks started within this many milliseconds of their deadline."""
        bins = int(np.searchsorted(self._lateness.cumsum(), 0.99 * self.ticks))
        return round(1000 * bins * _BIN_SECONDS, 2)


_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    _SIGNALS.append(signal.SIGBREAK)
elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
    _SIGNALS.append(signal.SIGHUP)


class StopSignal:
    """Turns Ctrl-C and SIGTERM into `requested`. A second signal has its usual effect."""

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
