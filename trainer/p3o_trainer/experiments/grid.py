"""Reads an experiment's TOML file, and resolves every cell before any of them starts."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from p3o_datasets import Episode, open_store
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import read_toml, require_known
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.variants import Variant, load_variant
from p3o_trainer.experiments.results import Cell
from p3o_trainer.experiments.tasks import Lap
from p3o_trainer.methods import Method, method_of
from p3o_trainer.policy_files import decode_policy, read_policy
from p3o_trainer.runner.budget import Budget

CELL_LIMIT = 100_000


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


class PlannedCell(NamedTuple):
    cell: Cell
    name: str
    """Of its result's file."""
    variant: Variant
    method: Method
    method_code: bytes | None
    source: bytes
    demonstrations: list[Lap | Episode]


class Planner:
    def __init__(self, folder: Path) -> None:
        """Paths in the experiment's file are relative to `folder`."""
        self._folder = folder
        self._source, self._store = cache(self._read_source), cache(open_store)

    def plan(self, cell: Cell) -> PlannedCell:
        variant = load_variant(self._near(cell.variant))
        code, config = None, cell.config
        if is_plugin(cell.method):
            config = replace(config, method=str(self._folder / cell.method))
        method = method_of(config)
        Budget(config, method, repeat=1).require_room(0)
        if is_plugin(cell.method):
            code = Path(config.method.rpartition(":")[0]).read_bytes()
        source, digest = self._source(cell.source)
        shown = self._demonstrations(cell, variant) if method.needs_demonstrations else []
        stored = [(each.id, each.labels) for each in shown if isinstance(each, Episode)]
        name = cell.file_name([variant, code or repr(method), digest, stored])
        return PlannedCell(cell, name, variant, method, code, source, shown)

    def _near(self, name: str) -> str:
        return str(self._folder / name) if Path(name).suffix else name

    def _read_source(self, name: str) -> tuple[bytes, str]:
        if is_plugin(name):
            raise BadInputError(f"{name}: an experiment's source is a run or a policy file")
        data = read_policy(name if name == "source" else self._folder / name)
        decode_policy(data, name)
        return data, hashlib.sha256(data).hexdigest()

    def _demonstrations(self, cell: Cell, variant: Variant) -> list[Lap | Episode]:
        if cell.store is None:
            return [Lap(variant, cell.seed, lap, cell.driving) for lap in range(cell.laps)]
        found = [each for each in self._store(self._folder / cell.store) if each.variant == variant]
        if len(found) < cell.laps:
            raise BadInputError(
                f"{cell.store} has {len(found)} episodes in {variant.name}, not {cell.laps}; "
                "lower laps, or record more"
            )
        return list(found[: cell.laps])


def share_training(cells: list[PlannedCell]) -> list[list[PlannedCell]]:
    """Cells that differ only in a variant that their method never sees need one training run."""
    groups = defaultdict(list)
    for each in cells:
        alike = replace(each.cell, variant="") if each.method.ignores_target else each.cell
        groups[msgspec.json.encode(alike)].append(each)
    return list(groups.values())
