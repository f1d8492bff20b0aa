"""What `p3o serve` shows: a live table in a terminal, and plain lines anywhere."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from rich.live import Live
from rich.table import Table

from p3o_teleop.errors import P3OError, printable
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import PAIRING_VARIABLE, Invitation
from p3o_teleop.protocol.messages import Metric, State, Status
from p3o_teleop.utils import console
from p3o_trainer.service.jobs import open_run

REFRESH_SECONDS = 1
REFUSAL_SECONDS = 5
"""The least time between logged refusals, so that a flood cannot fill the disk."""

_COLUMNS = "variant", "state", "stage", "episodes", "best score", "decisions/s", "run"


class Display:
    """With `quiet` it prints nothing, because an embedded trainer's window shows the status."""

    def __init__(self, *, quiet: bool, trains: bool) -> None:
        self._quiet, self._client = quiet, "drive --trainer" if trains else "watch"
        self._live = Live(console=console.err, auto_refresh=False, redirect_stdout=False)
        self._lines: list[str] = []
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
        """Print the pairing command on standard output, so that it stays out of the log."""
        if address.host in ("0.0.0.0", "::"):
            address = Address(socket.gethostname(), address.port)
        self._live.update("", refresh=True)  # The table would be drawn over the line.
        self.log("to let another machine in, run this there; it pairs one machine:")
        line = f"{PAIRING_VARIABLE}={invitation.code} p3o {self._client} {address}"
        # Whoever read the first line may have closed the pipe.
        with suppress(BrokenPipeError):
            print(line, flush=True)

    def update(self, jobs: list[tuple[str, Status]], watchers: int) -> None:
        """Show the jobs, each given as its variant's name and its status."""
        if self._quiet or time.monotonic() < self._next_refresh:
            return
        self._next_refresh = time.monotonic() + REFRESH_SECONDS
        rows = [_row(variant, status) for variant, status in jobs]
        lines = [_line(row, status.detail) for row, (_, status) in zip(rows, jobs, strict=True)]
        for line in lines:
            if line not in self._lines:
                self.log(line)
        self._lines = lines
        if console.err.is_terminal:
            table = Table(
                *_COLUMNS, caption=f"{watchers} watching · scores: fast simulator", box=None
            )
            for row in rows:
                table.add_row(*row)
            self._live.start()
            self._live.update(table, refresh=True)

    def close(self) -> None:
        self._live.stop()


def _row(variant: str, status: Status) -> tuple[str, ...]:
    last = _last_metric(status.run)
    best = f"{last.best:.0f}" if last and last.best is not None else ""
    speed = f"{last.decisions_per_second:,.0f}" if last and status.state is State.TRAINING else ""
    run = Path(status.run).name
    return printable(variant), status.state, status.stage, str(status.episodes), best, speed, run


def _line(row: tuple[str, ...], detail: str) -> str:
    """Format a log line. It omits the speed and a slow job's seconds, which keep changing."""
    variant, state, stage, episodes, best, _, run = row
    detail = "" if state == State.SLOW else detail
    facts = state, stage, f"episodes {episodes}", best and f"best {best}", run and f"run {run}"
    return f"{variant}: {', '.join(filter(None, facts))}" + (detail and f"; {detail}")


def _last_metric(run: str) -> Metric | None:
    with suppress(P3OError, OSError):
        return next(iter(open_run(run).metrics(-1)), None) if run else None
    return None
