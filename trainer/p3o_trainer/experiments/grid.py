"""Reads an experiment's TOML file, and resolves every cell before any of them starts."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from p3o_datasets import Episode, open_store
from p3o_teleop.envs.target import load_target
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import read_toml, require_known, user_path
from p3o_teleop.utils.plugins import PluginCode, is_plugin, isolated_imports
from p3o_teleop.variants import Variant
from p3o_trainer.config import RunConfig
from p3o_trainer.experiments.results import Cell
from p3o_trainer.experiments.tasks import Lap, PortableTarget, code_digest
from p3o_trainer.methods import Method, method_of
from p3o_trainer.nets.foreign import ForeignAgent
from p3o_trainer.policy_files import decode_source, read_policy
from p3o_trainer.runner.budget import Budget

CELL_LIMIT = 100_000

_PLURALS = {"methods": "method", "variants": "variant", "seeds": "seed"}
_OF_CORRECTIONS = ("corrections_per_round", "correcting", "takeover_seconds")


def read_grids(path: Path) -> dict[str, list[Cell]]:
    """Return the cells by title. The top level is one grid, or the defaults of each [[grid]]."""
    try:
        defaults = read_toml(path)
        tables = msgspec.convert(defaults.pop("grid", [{}]), list[dict[str, Any]])
        grids: dict[str, list[Cell]] = {}
        for table in tables:
            fields = _singular(defaults) | _singular(table)
            grids.setdefault(str(fields.pop("title", path.stem)), []).extend(_cells(fields))
    except (ValueError, OSError) as error:
        raise BadInputError(f"{path}: {error}") from None
    return grids


def _singular(table: dict[str, Any]) -> dict[str, Any]:
    require_known(table, [*_PLURALS, *Cell.__struct_fields__, "title"])
    for plural, singular in _PLURALS.items():
        if plural in table and singular in table:
            raise ValueError(f'a table has both "{singular}" and "{plural}"; keep one')
    if "store" in table and "driving" in table:
        raise ValueError('"driving" has no effect on the episodes of a "store"; keep one')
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


class _Source(NamedTuple):
    data: bytes
    digest: str
    foreign: bool
    code: PluginCode | None


class PlannedCell(NamedTuple):
    cell: Cell
    key: str
    """Changes with any field of the cell, with whatever the fields name, and with our code."""
    config: RunConfig
    target: PortableTarget
    method: Method
    plugin: PluginCode | None
    source: bytes
    source_code: PluginCode | None
    demonstrations: list[Lap | Episode]


class Planner:
    """Loads the methods, variants, sources and stores that cells name, relative to a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._source, self._store = cache(self._read_source), cache(open_store)
        self._method, self._target = cache(self._load_method), cache(self._load_target)

    def plan(self, cell: Cell) -> PlannedCell:
        target, variant = self._target(cell.variant)
        source, settings = self._source(cell.source), tuple(cell.settings.items())
        method, plugin = self._method(cell.method, settings, cell.offline, source.foreign)
        # The methods of a grid share its settings, and one that does not train has no use for them.
        config = cell.config if method.stages else replace(cell.config, settings={})
        Budget(config, method, repeat=1, external=bool(variant.environment)).require_room(0)
        episodes = (
            self._demonstrations(cell, target, variant) if method.needs_demonstrations else []
        )
        stored = [(e.id, e.frames, e.labels) for e in episodes if isinstance(e, Episode)]
        code = [
            each.digest for each in (plugin, target, source.code) if isinstance(each, PluginCode)
        ]
        inputs = [cell, variant, code, source.digest, stored, code_digest()]
        digest = hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()
        words = f"{Path(cell.method).name}_{variant.name}_{cell.seed}"
        key = f"{re.sub(r'[^A-Za-z0-9_-]', '-', words)[:80]}_{digest[:12]}"
        return PlannedCell(
            cell, key, config, target, method, plugin, source.data, source.code, episodes
        )

    def _path(self, name: str) -> Path:
        return self._folder / user_path(name)

    def _load_target(self, name: str) -> tuple[PortableTarget, Variant]:
        name = str(self._path(name)) if Path(name).suffix else name
        target = load_target(name)
        if not target.variant.environment:
            return target.variant, target.variant
        target.check()
        with isolated_imports():
            return PluginCode.read(name), target.variant

    def _load_method(
        self, name: str, settings: tuple[tuple[str, float], ...], offline: bool, foreign: bool
    ) -> tuple[Method, PluginCode | None]:
        located = str(self._path(name)) if is_plugin(name) else name
        config = RunConfig(located, foreign=foreign, offline=offline)
        with isolated_imports():
            method = method_of(config)
            if method.stages and settings:
                method = method_of(replace(config, settings=dict(settings)))
            return method, PluginCode.read(config.method) if is_plugin(name) else None

    def _read_source(self, name: str) -> _Source:
        located = name if name == "source" else str(self._path(name))
        with isolated_imports():
            data, code = read_policy(located), located if is_plugin(name) else None
            foreign = isinstance(decode_source(data, name, code), ForeignAgent)
            plugin = PluginCode.read(code) if code else None
        return _Source(data, hashlib.sha256(data).hexdigest(), foreign, plugin)

    def _demonstrations(
        self, cell: Cell, target: PortableTarget, variant: Variant
    ) -> list[Lap | Episode]:
        if cell.store is None:
            return [Lap(target, cell.seed, lap, cell.driving) for lap in range(cell.laps)]
        found = [each for each in self._store(self._path(cell.store)) if each.variant == variant]
        if len(found) < cell.laps:
            raise BadInputError(
                f"{cell.store} has {len(found)} episodes in {variant.name}, not {cell.laps}; "
                "lower laps, or record more"
            )
        return list(found[: cell.laps])


def plan_grids(path: Path) -> dict[str, list[PlannedCell]]:
    """Resolve every cell of the file, and refuse a key that has no effect on any of them."""
    planner = Planner(path.parent)
    grids = {title: list(map(planner.plan, cells)) for title, cells in read_grids(path).items()}
    cells, default = [each for grid in grids.values() for each in grid], Cell(variant="")
    for field in "laps", "driving", "store", "settings", "offline", "corrections", *_OF_CORRECTIONS:
        given = [each for each in cells if getattr(each.cell, field) != getattr(default, field)]
        if given and not any(_uses(each, field) for each in given):
            method = given[0].cell.method
            raise BadInputError(f'{path}: "{field}" has no effect on {method} here; remove it')
    return grids


def _uses(planned: PlannedCell, field: str) -> bool:
    if field in ("settings", "offline"):
        return bool(planned.method.stages)
    if field in _OF_CORRECTIONS and not planned.cell.corrections:
        return False
    return planned.method.needs_demonstrations and not (field == "driving" and planned.cell.store)
