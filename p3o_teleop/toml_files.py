"""Reads the TOML files that users type. Each fault is a ValueError, for the caller to place."""

import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from p3o_teleop.errors import suggest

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
