"""What `p3o serve` shows: a live table in a terminal, and plain lines anywhere."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from rich.live import Live
from rich.table import Table

from p3o_teleop import console
from p3o_teleop.errors import P3OError, printable
from p3o_teleop.messages import Status
from p3o_teleop.messages.address import Address
from p3o_teleop.messages.keys import PAIRING_VARIABLE, Invitation
from p3o_teleop.metrics import Metric
from p3o_trainer.service.reports import open_run

REFRESH_SECONDS = 1
REFUSAL_SECONDS = 5
"""Refusals are logged this seldom and counted in between, so that a flood cannot fill a disk."""

_COLUMNS = "variant", "state", "stage", "laps", "best score", "decisions/s", "run"


class Display:
    """A quiet one shows nothing: an embedded trainer's window does that."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._live = Live(console=console.err, auto_refresh=False, redirect_stdout=False)
        self._lines: set[str] = set()
        self._next_refresh = self._next_refusal = 0.0
        self._refusals = 0

    def log(self, line: str) -> None:
        if self._quiet:
            return
        # A log on a full disk is no reason to stop.
        with suppress(OSError):
            console.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(line)}")

    def refused(self, reason: str) -> None:
        self._refusals += 1
        if time.monotonic() >= self._next_refusal:
            self._next_refusal = time.monotonic() + REFUSAL_SECONDS
            self.log(f"refused ({self._refusals:,} so far): {reason}")

    def pairing_line(self, invitation: Invitation, address: Address) -> None:
        """It goes to standard output, apart from the log."""
        if address.host in ("0.0.0.0", "::"):
            address = Address(socket.gethostname(), address.port)
        self._clear_table()
        self.log("to let another machine in, run this there; it pairs one machine:")
        line = f"{PAIRING_VARIABLE}={invitation.code} p3o drive --trainer {address}"
        # Whoever read the first line may have closed the pipe.
        with suppress(BrokenPipeError):
            print(line, flush=True)

    def update(self, jobs: list[tuple[str, Status]], watchers: int) -> None:
        """Each job is its variant's name and its status."""
        if self._quiet or time.monotonic() < self._next_refresh:
            return
        self._next_refresh = time.monotonic() + REFRESH_SECONDS
        table = Table(*_COLUMNS, caption=f"{watchers} watching · scores: fast engine", box=None)
        lines = set()
        for variant, status in jobs:
            metrics = _metrics(status.run)
            best = next((f"{m.best:.0f}" for m in reversed(metrics) if m.best is not None), "")
            speed = f"{metrics[-1].decisions_per_second:,.0f}" if metrics else ""
            row = status.state, status.stage, str(status.episodes), best
            table.add_row(printable(variant), *row, speed, Path(status.run).name)
            facts = zip(_COLUMNS[1:], (*row, "", status.run), strict=True)
            told = [f"{name} {value}" for name, value in facts if value]
            lines.add("; ".join(filter(None, [f"{variant}: {', '.join(told)}", status.detail])))
        for line in lines - self._lines:
            self.log(line)
        self._lines = lines
        if console.err.is_terminal:
            self._live.start()
            self._live.update(table, refresh=True)

    def close(self) -> None:
        self._live.stop()

    def _clear_table(self) -> None:
        self._live.update("", refresh=True)


def _metrics(run: str) -> list[Metric]:
    with suppress(P3OError, OSError):
        return open_run(run).metrics() if run else []
    return []
