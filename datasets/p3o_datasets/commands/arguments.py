"""Arguments that the subcommands share, named for `--help`."""

from pathlib import Path
from typing import Annotated

from tyro.conf import DisallowNone, arg

StorePath = Annotated[Path, arg(metavar="STORE")]
OneEpisode = Annotated[str, arg(metavar="ID")]
Episodes = Annotated[tuple[str, ...], arg(metavar="ID ...")]
Tags = Annotated[tuple[str, ...], arg(metavar="TAG ...")]
Frames = Annotated[str, arg(metavar="START:STOP")]
Text = DisallowNone[str | None]
"""The word None is text like any other."""
