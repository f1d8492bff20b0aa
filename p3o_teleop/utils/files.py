"""File locations, crash-safe writes, and reading the TOML files that users type."""

import os
import sys
import tempfile
import time
import tomllib
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from p3o_teleop.errors import BadInputError, suggest

DATA_HOME = Path("p3o-data")
"""Where stores and runs go when a command is given no folder."""
RUNS = "runs"
"""The folder of a trainer's workspace that holds its runs."""
RUN_RECORD = "run.json"
"""The file that marks a folder as a run."""

_DRAFT_PREFIX = ".draft-"

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """Expand `~`, which Windows shells, `--out=~/x` and Python all leave to the program."""
    # Unlike pathlib's, this leaves a name such as "~draft" as it is.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def settings_folder() -> Path:
    """Return the folder that holds this user's keys and controller profiles."""
    return user_path(os.environ.get("P3O_HOME") or "~/.p3o")


def require_unused(path: Path) -> None:
    """Refuse a file, or a folder that holds anything but drafts."""
    used = path.is_dir() and any(not each.name.startswith(_DRAFT_PREFIX) for each in path.iterdir())
    if used or path.is_symlink() or path.is_file():
        raise BadInputError(f"{path} exists already, and is never overwritten; choose another name")


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a draft path to create as a folder or file, and rename it to `path` on success.

    `path` must be missing or an empty folder. If the block raises, for example on a full disk,
    nothing is left behind. The draft has the same name as `path`.
    """
    require_unused(path)
    path = path.resolve()
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=nearest) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        require_unused(path)
        if not path.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            rename(draft, path)
        elif draft.is_dir():
            # An existing folder is filled, since it may be a mount point or the working directory.
            for entry in draft.iterdir():
                rename(entry, path / entry.name)
        else:
            raise BadInputError(f"{path} is a folder; give the name of a file")
    sync_folder(path if path == nearest else path.parent)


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
                fsync(file.fileno())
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


def fsync(descriptor: int) -> None:
    """Wait until the disk has a file's data. On macOS, `os.fsync` stops at the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Network file systems may not support it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Wait until the disk has the folder's list of names. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fsync(descriptor)
        finally:
            os.close(descriptor)


BYTES_LIMIT = 1_000_000


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError("no such file; check the path")
    if path.stat().st_size > BYTES_LIMIT:
        raise ValueError(f"the file is larger than the limit of {BYTES_LIMIT:,} bytes")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f'not TOML: {error}; write key = "text", in straight quotes') from None
    if not table:
        raise ValueError("it sets nothing; check that the file was saved")
    return table


def require_known(keys: Iterable[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise ValueError(f'unknown key "{key}"; {suggest(key, known)}')
