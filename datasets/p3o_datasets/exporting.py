"""Writes episodes as other tools' datasets."""

import tempfile
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Literal

from p3o_datasets.episode import Episode
from p3o_datasets.formats.common import Note
from p3o_teleop.files import rename, require_unused

Format = Literal["minari", "diffusion-policy", "npz", "zip"]


def export(episodes: Iterable[Episode], format: Format, out: Path, note: Note) -> None:
    """Write the episodes beside `out`, and move them there only once they are complete."""
    require_unused(out)
    out = out.resolve()
    module = import_module(f"p3o_datasets.formats.{format.replace('-', '_')}")
    nearest = next(parent for parent in out.parents if parent.exists())
    with tempfile.TemporaryDirectory(prefix=".export-", dir=nearest) as scratch:
        draft = Path(scratch) / out.name
        module.write(episodes, draft, note)
        require_unused(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.is_dir():
            out.rmdir()
        rename(draft, out)
