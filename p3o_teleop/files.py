"""Writes that survive a kill or a power cut."""

import os
import time
import uuid
from pathlib import Path

DATA_HOME = Path("p3o-data")
"""Where stores and runs go when a command is given no folder."""


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace `path`, so that a reader finds the old content or the new, never a mixture.

    `durable` also waits until the disk has it.
    """
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync_folder(path.parent)


def rename(old: Path, new: Path) -> None:
    """Rename, waiting up to a second for readers, whose open files make Windows refuse."""
    for _ in range(20):
        try:
            old.replace(new)
        except PermissionError:
            time.sleep(0.05)
        else:
            return
    old.replace(new)


def sync_folder(folder: Path) -> None:
    """Wait until the disk has the folder's list of names. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
