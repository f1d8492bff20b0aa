"""An experiment's folder: `experiment.json` lists the cells, and `cells/` has a file for each."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import DEFAULT_METHOD
from p3o_teleop.spec import TEST_SEEDS
from p3o_teleop.utils.files import write_atomically
from p3o_trainer.config import RunConfig
from p3o_trainer.experiments.laps import Driving
from p3o_trainer.runs import require_format

EXPERIMENT_FORMAT = 1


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


class CurvePoint(Struct, array_like=True):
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
    curve: list[CurvePoint]
    """Empty for a method that does not drive in the target to learn."""


class CellResult(Struct):
    cell: Cell
    outcome: Outcome


class Index(Struct):
    grids: dict[str, list[str]]
    """By title, the names of the cells' files."""
    format: int = EXPERIMENT_FORMAT


class ResultsFolder:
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

    def add(self, name: str, result: CellResult) -> None:
        write_atomically(self._cells / name, msgspec.json.encode(result) + b"\n")

    def read(self) -> tuple[dict[str, list[CellResult]], int]:
        """Each grid's finished cells, and how many cells are not finished."""
        file = self._index
        if not file.is_file():
            raise BadInputError(f"{self.path} is not an experiment; give p3o experiment's --out")
        grids: dict[str, list[CellResult]] = {}
        try:
            require_format(file.read_bytes(), EXPERIMENT_FORMAT, file)
            index = msgspec.json.decode(file.read_bytes(), type=Index)
            for title, names in index.grids.items():
                for file in (self._cells / name for name in names if self.has(name)):
                    result = msgspec.json.decode(file.read_bytes(), type=CellResult)
                    grids.setdefault(title, []).append(result)
        except msgspec.DecodeError as error:
            raise BadInputError(f"{file} is damaged: {error}; delete it and run again") from None
        listed = {name for names in index.grids.values() for name in names}
        return grids, sum(not self.has(name) for name in listed)
