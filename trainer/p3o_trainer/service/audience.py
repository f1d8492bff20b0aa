"""Who is watching, and the preview process that drives for them."""

import time
from dataclasses import dataclass
from functools import partial

from p3o_teleop.protocol import wire
from p3o_teleop.protocol.messages import Failure, Preview
from p3o_teleop.utils.processes import Child, Ended
from p3o_trainer.service.display import Display
from p3o_trainer.service.gate import Caller, Gate
from p3o_trainer.service.mailbox import Post
from p3o_trainer.service.orders import Show

CREDIT = 40
"""Previews sent for each request. A slow link asks less often, so they never pile up in it."""
LEASE_SECONDS = 3
"""A watcher that has not asked for this long has left."""
WATCHER_LIMIT = 200
RESTART_SECONDS = 5


@dataclass
class Seat:
    job: str | None
    until: float
    credit: int = CREDIT


class Audience:
    def __init__(self, gate: Gate, post: Post, display: Display) -> None:
        self._gate, self._post, self._display = gate, post, display
        self._seats: dict[bytes, Seat] = {}
        self._process: Child | None = None
        self._may_start_at = 0.0
        self._job: str | None = None
        self._show = Show()

    def __len__(self) -> int:
        return len(self._seats)

    def admit(self, caller: Caller, job: str | None) -> None:
        if caller.route in self._seats or len(self._seats) < WATCHER_LIMIT:
            self._seats[caller.route] = Seat(job, time.monotonic() + LEASE_SECONDS)

    def tick(self, job: str | None, show: Show) -> None:
        """Say which job is on, and what there is to show of it."""
        now, self._job = time.monotonic(), job
        self._seats = {route: seat for route, seat in self._seats.items() if seat.until > now}
        if self._process is None and self._seats and now >= self._may_start_at:
            self._process = Child(
                ["p3o_trainer.service.preview"],
                Preview | Failure,
                lambda message: self._post(partial(self._hear, message)),
            )
        wanted = show if self._routes() else Show()
        if self._process and wanted != self._show:
            self._process.send(wanted)
            self._show = wanted

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _routes(self) -> list[bytes]:
        return [route for route, seat in self._seats.items() if seat.job in (None, self._job)]

    def _hear(self, message: Preview | Failure | Ended) -> None:
        match message:
            case Preview():
                data = wire.seal(wire.PUSHED, message)
                for route in self._routes():
                    if (seat := self._seats[route]).credit:
                        seat.credit -= 1
                        self._gate.send(route, data)
            case Failure(reason):
                self._display.log(f"no previews: {reason}")
            case Ended():
                self._display.log(f"the preview process {message}")
                self._process, self._show = None, Show()
                self._may_start_at = time.monotonic() + RESTART_SECONDS
