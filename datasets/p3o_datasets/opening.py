"""From the path that a user gives to a store."""

import zipfile
from pathlib import Path

from p3o_datasets import folder
from p3o_datasets.store import Store
from p3o_teleop.errors import BadInputError
from p3o_teleop.files import PathLike, user_path


def _zip_root(path: Path) -> zipfile.Path:
    """The store in a zip, which a file manager will have put inside a folder."""
    try:
        top = zipfile.Path(path)
        inside = (entry for entry in top.iterdir() if entry.is_dir())
        return top if folder.is_store(top) else next(filter(folder.is_store, inside), top)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise BadInputError(f"{path} is not a store or a whole zip of one; check it") from None


def open_store(path: PathLike) -> Store:
    """Open a store's folder, or a zip of it."""
    path = user_path(path)
    if not path.exists():
        raise BadInputError(f"{path}: no such store; record one with `p3o drive --store {path}`")
    root = path.resolve() if path.is_dir() else _zip_root(path)
    if not folder.is_store(root):
        raise BadInputError(
            f"{path} is not a store; give one made by `p3o drive` or `p3o data import`"
        )
    return Store(path, root)


def require_room_for_store(path: PathLike) -> None:
    """Refuse a path at which `create_store` would, without touching it."""
    path = user_path(path)
    if path.is_file() or path.suffix.lower() == ".zip":
        raise BadInputError(f"{path}: a store that is written to is a folder; give a folder")
    # Hidden files are a file manager's, or the marker that another recorder is writing.
    if any(path.glob("[!.]*")) and not folder.is_store(path):
        raise BadInputError(f"{path} holds other files and is not a store; give a new folder")


def create_store(path: PathLike) -> Store:
    """Open a store to write to, making it if the folder is missing or empty."""
    require_room_for_store(path)
    folder.lay_out(user_path(path))
    return open_store(path)
