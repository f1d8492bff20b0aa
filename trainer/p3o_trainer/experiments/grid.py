"""Reads an experiment's TOML file into cells, and refuses a mistake before any of them starts."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import DEFAULT_METHOD
from p3o_teleop.spec import TEST_SEEDS
from p3o_teleop.utils.files import read_toml, require_known
from p3o_trainer.config import RunConfig
from p3o_trainer.experiments.laps import Driving

CELL_LIMIT = 100_000


class Cell(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One run and its score. In the file, each field may be a list, and be named in the plural."""

    method: str = DEFAULT_METHOD
    variant: str
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    laps: Annotated[int, Meta(ge=1, le=1000)] = 1
    driving: Driving = "keys"
    store: str | None = None
    """Its first `laps` episodes in the variant take the place of scripted ones."""
    source: str = "source"
    frames: Annotated[int, Meta(gt=0)] | None = None
    seconds: Annotated[float, Meta(gt=0)] | None = None
    tracks: Annotated[int, Meta(ge=1, le=len(TEST_SEEDS))] = 20
    settings: dict[str, float] = {}

    @property
    def config(self) -> RunConfig:
        return RunConfig(
            method=self.method,
            seed=self.seed,
            seconds=self.seconds,
            frames=self.frames,
            settings=self.settings,
            device="cpu",
        )

    def file_name(self, inputs: object) -> str:
        """Changes with any field, and with the content of whatever the fields name."""
        digest = hashlib.sha256(msgspec.json.encode([self, inputs], order="sorted")).hexdigest()
        words = f"{Path(self.method).name}_{Path(self.variant).stem}_{self.seed}"
        return f"{re.sub(r'[^A-Za-z0-9_-]', '-', words)[:80]}_{digest[:12]}.json"


Grids = dict[str, list[Cell]]
"""By title."""

_PLURALS = {"methods": "method", "variants": "variant", "seeds": "seed"}


def read_grids(path: Path) -> Grids:
    """The top level is one grid, or else gives the defaults of each [[grid]] table."""
    try:
        defaults = read_toml(path)
        tables = msgspec.convert(defaults.pop("grid", [{}]), list[dict[str, Any]])
        grids: Grids = {}
        for table in tables:
            fields = _singular(defaults) | _singular(table)
            grids.setdefault(str(fields.pop("title", path.stem)), []).extend(_cells(fields))
    except (ValueError, OSError) as error:
        raise BadInputError(f"{path}: {error}") from None
    return grids


def _singular(table: dict[str, Any]) -> dict[str, Any]:
    require_known(table, [*_PLURALS, *Cell.__struct_fields__, "title"])
    return {_PLURALS.get(key, key): value for key, value in table.items()}


def _cells(fields: dict[str, Any]) -> Iterator[Cell]:
    settings = msgspec.convert(fields.get("settings", {}), dict[str, Any])
    for chosen in _combinations(fields | {"settings": _combinations(settings)}):
        yield msgspec.convert(chosen, Cell)


def _combinations(fields: dict[str, Any]) -> list[dict[str, Any]]:
    axes = [value if isinstance(value, list) else [value] for value in fields.values()]
    rows = list(itertools.islice(itertools.product(*axes), CELL_LIMIT + 1))
    if not 0 < len(rows) <= CELL_LIMIT:
        raise ValueError(f"a grid has from 1 to {CELL_LIMIT:,} cells; check its lists")
    return [dict(zip(fields, row, strict=True)) for row in rows]
