"""Trainer addresses: parsing them, and finding a trainer that runs on this machine."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.auth import digest, keys_folder
from p3o_teleop.utils.files import write_atomically

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 5730

_FORM = re.compile(
    r"(?:tcp://)?(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>\w[\w.-]*|\*))(?::(?P<port>\d{1,5}))?/?",
    re.ASCII,
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> "Address":
        """Read `host:port`, `[IPv6]:port` or either after `tcp://`."""
        if form := _FORM.fullmatch(text.strip().lower()):
            port = int(form["port"]) if form["port"] else default_port
            if port is not None and port < 2**16:
                return cls(form["v6"] or form["host"].replace("*", "0.0.0.0"), port)
        raise BadInputError(
            f"{text!r} is not an address; write HOST:PORT, as in {LOOPBACK}:{DEFAULT_PORT}"
        )

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"


def _announcements() -> Path:
    # Machines in a lab may share one home.
    return keys_folder() / "running" / digest(socket.gethostname().encode())


@contextmanager
def announced(address: Address) -> Iterator[None]:
    """Announce a trainer in a file. Its lock tells a live trainer from a killed one."""
    file = _announcements() / f"{digest(str(address).encode())}.address"
    with FileLock(file.with_suffix(".lock")):
        write_atomically(file, str(address).encode(), durable=False)
        yield
    _remove(file)


def running_trainer() -> Address | None:
    """Return the address of this user's most recently started trainer, if one is running."""
    for file in sorted(_announcements().glob("*.address"), key=lambda each: -each.stat().st_mtime):
        if is_locked(file.with_suffix(".lock")):
            return Address.parse(file.read_text())
        _remove(file)
    return None


def is_locked(path: Path) -> bool:
    """Whether a live process holds this lock."""
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def _remove(file: Path) -> None:
    file.unlink(missing_ok=True)
    file.with_suffix(".lock").unlink(missing_ok=True)
