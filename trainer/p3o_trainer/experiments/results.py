"""An experiment's folder: `experiment.json` lists the cells, and `cells/` has a file for each."""

from pathlib import Path

import msgspec
from msgspec import Struct

from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import write_atomically
from p3o_trainer.experiments.grid import Cell
from p3o_trainer.runs import require_format

EXPERIMENT_FORMAT = 1


class Point(Struct, array_like=True):
    stage: str
    target_frames: int
    seconds: float
    score: float
    """On the fast engine's selection tracks."""


class Outcome(Struct):
    scores: list[float]
    """On Gymnasium's engine, for the test tracks from 0."""
    seconds: float
    target_frames: int
    repeat: int
    curve: list[Point]
    """Empty for a method that does not drive in the target to learn."""


class Result(Struct):
    cell: Cell
    outcome: Outcome


class Index(Struct):
    grids: dict[str, list[str]]
    """By title, the names of the cells' files."""
    format: int = EXPERIMENT_FORMAT


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self._index, self._cells = path, path / "experiment.json", path / "cells"

    def start(self, index: Index) -> None:
        if not self._index.exists() and self.path.exists() and any(self.path.glob("[!.]*")):
            raise BadInputError(f"{self.path} holds something else; choose another --out")
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self._index, msgspec.json.format(msgspec.json.encode(index), indent=1))
        self._cells.mkdir(exist_ok=True)

    def has(self, name: str) -> bool:
        return (self._cells / name).exists()

    def add(self, name: str, result: Result) -> None:
        write_atomically(self._cells / name, msgspec.json.encode(result) + b"\n")

    def read(self) -> tuple[dict[str, list[Result]], int]:
        """Each grid's finished cells, and how many cells are not finished."""
        file = self._index
        if not file.is_file():
            raise BadInputError(f"{self.path} is not an experiment; give p3o experiment's --out")
        grids: dict[str, list[Result]] = {}
        try:
            require_format(file.read_bytes(), EXPERIMENT_FORMAT, file)
            index = msgspec.json.decode(file.read_bytes(), type=Index)
            for title, names in index.grids.items():
                for file in (self._cells / name for name in names if self.has(name)):
                    result = msgspec.json.decode(file.read_bytes(), type=Result)
                    grids.setdefault(title, []).append(result)
        except msgspec.DecodeError as error:
            raise BadInputError(f"{file} is damaged: {error}; delete it and run again") from None
        listed = {name for names in index.grids.values() for name in names}
        return grids, sum(not self.has(name) for name in listed)
