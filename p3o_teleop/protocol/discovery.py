"""How `p3o watch` finds a trainer that this user has running on this machine."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import digest, keys_folder
from p3o_teleop.utils.files import write_atomically


def _notices() -> Path:
    # Machines in a lab may share one home.
    return keys_folder() / "running" / digest(socket.gethostname().encode())


@contextmanager
def announced(address: Address) -> Iterator[None]:
    """Leave a notice. Its lock shows that it still holds, since a killed trainer removes none."""
    notice = _notices() / f"{digest(str(address).encode())}.address"
    with FileLock(notice.with_suffix(".lock")):
        write_atomically(notice, str(address).encode(), durable=False)
        yield
    _remove(notice)


def running_trainer() -> Address | None:
    """The one that started last."""
    for notice in sorted(_notices().glob("*.address"), key=lambda each: -each.stat().st_mtime):
        if is_locked(notice.with_suffix(".lock")):
            return Address.parse(notice.read_text())
        _remove(notice)
    return None


def is_locked(path: Path) -> bool:
    """Whether a live process holds this lock."""
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def _remove(notice: Path) -> None:
    notice.unlink(missing_ok=True)
    notice.with_suffix(".lock").unlink(missing_ok=True)
