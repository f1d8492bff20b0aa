"""An experiment's results folder.

The first line of `results.jsonl` lists the keys of each grid's cells. Every other line is the
result of one cell. Format 1 had the list in `experiment.json` and one file per cell in `cells/`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock, Timeout
from msgspec import Meta, Struct
from msgspec.structs import replace

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.options import DEFAULT_METHOD
from p3o_teleop.spec import TEST_SEEDS
from p3o_teleop.utils.files import fsync, write_atomically
from p3o_trainer.config import RunConfig
from p3o_trainer.experiments.laps import Correcting, Driving
from p3o_trainer.runs import migrate_settings, require_format

EXPERIMENT_FORMAT = 2


class Cell(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The options of one run and its evaluation. In a grid file, each field may be a list."""

    method: str = DEFAULT_METHOD
    variant: str
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    laps: Annotated[int, Meta(ge=1, le=1000)] = 1
    driving: Driving = "keys"
    store: str | None = None
    """A store whose first `laps` episodes in the variant replace the scripted ones."""
    corrections: Annotated[int, Meta(ge=0, le=1000)] = 0
    """Further episodes that the agent drives under the scripted supervisor."""
    corrections_per_round: Annotated[int, Meta(ge=1, le=1000)] = 1
    """The agent learns after this many of them, and after the last."""
    correcting: Correcting = "takeovers"
    takeover_seconds: Annotated[float, Meta(gt=0, le=5000)] | None = None
    """The supervisor's total time. An episode may use 5 s of it, or its even share if more."""
    source: str = "source"
    offline: bool = False
    frames: Annotated[int, Meta(gt=0)] | None = None
    seconds: Annotated[float, Meta(gt=0)] | None = None
    tracks: Annotated[int, Meta(ge=1, le=len(TEST_SEEDS))] = 20
    settings: dict[str, float] = {}

    @property
    def config(self) -> RunConfig:
        return RunConfig(
            method=self.method,
            seed=self.seed,
            offline=self.offline,
            seconds=self.seconds,
            frames=self.frames,
            settings=self.settings,
            device="cpu",
        )


class CurvePoint(Struct, array_like=True):
    stage: str
    target_frames: int
    seconds: float
    score: float
    """The mean score on the selection tracks, on the fast simulator."""


class Outcome(Struct):
    scores: Annotated[list[float], Meta(min_length=1)]
    """The score on each test track from seed 0, on Gymnasium's engine."""
    seconds: float
    target_frames: int
    repeat: Annotated[int, Meta(ge=1)]
    curve: list[CurvePoint]
    """Empty for a method that does not drive in the target to learn."""
    laps_finished: float | None = None
    """The share of the test tracks' laps that were finished with no time limit."""
    takeover_frames: int = 0


class CellResult(Struct, kw_only=True):
    key: str = ""
    version: str = "0.1.0"
    """The version of the package that ran the cell. Format 1 stores neither this nor the key."""
    cell: Cell
    outcome: Outcome


class Index(Struct):
    grids: dict[str, list[str]]
    """The keys of each grid's cells, by the grid's title."""
    format: int = EXPERIMENT_FORMAT


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path / "results.jsonl"
        self._old_index = path / "experiment.json"

    def policy_file(self, key: str) -> Path:
        return self.path / "policies" / f"{key}.safetensors"

    def read(self) -> tuple[dict[str, list[CellResult]], int]:
        """Return each grid's finished cells, and the number of cells that are not finished."""
        if not self._is_experiment():
            raise BadInputError(f"{self.path} is not an experiment or a run; give the --out of one")
        index, results = self._load()
        grids = {
            title: [results[key] for key in dict.fromkeys(keys) if key in results]
            for title, keys in index.grids.items()
        }
        listed = {key for keys in index.grids.values() for key in keys}
        return {title: grid for title, grid in grids.items() if grid}, len(listed - results.keys())

    @contextmanager
    def writing(self, index: Index) -> Iterator[set[str]]:
        """Lock the folder, replace its index, and yield the keys of the results that it holds."""
        if not self._is_experiment() and (self.path.is_file() or any(self.path.glob("[!.]*"))):
            raise BadInputError(f"{self.path} holds something else; choose another --out")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise BadInputError(
                f"another experiment is running in {self.path}; choose another --out"
            ) from None
        with lock:
            results = self._load()[1] if self._is_experiment() else {}
            lines = msgspec.json.Encoder().encode_lines([index, *results.values()])
            write_atomically(self._file, lines)
            yield set(results)

    def add(self, result: CellResult, policy: bytes | None = None) -> None:
        if policy:
            self.policy_file(result.key).parent.mkdir(exist_ok=True)
            write_atomically(self.policy_file(result.key), policy)
        with self._file.open("ab") as file:
            file.write(msgspec.json.encode(result) + b"\n")
            file.flush()
            fsync(file.fileno())

    def _is_experiment(self) -> bool:
        return self._file.is_file() or self._old_index.is_file()

    def _load(self) -> tuple[Index, dict[str, CellResult]]:
        if not self._file.is_file():
            return self._load_format_1()
        first, *lines = self._file.read_bytes().split(b"\n")
        index, results = self._decode_index(first, self._file), {}
        for number, line in enumerate(lines, 2):
            try:
                result = msgspec.json.decode(line, type=CellResult)
                results[result.key] = result
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                # A kill during a write leaves a partial last line, and that cell runs again.
                if line.strip() and number <= len(lines):
                    raise BadInputError(
                        f"line {number} of {self._file} is damaged: {error}; delete that line"
                    ) from None
        return index, results

    def _load_format_1(self) -> tuple[Index, dict[str, CellResult]]:
        index, results = self._decode_index(self._old_index.read_bytes(), self._old_index), {}
        for file in sorted(self.path.glob("cells/[!.]*.json")):
            try:
                old = msgspec.json.decode(file.read_bytes(), type=CellResult)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise BadInputError(f"{file} is damaged: {error}; delete it") from None
            cell = replace(old.cell, settings=migrate_settings(old.cell.settings))
            results[file.stem] = replace(old, key=file.stem, cell=cell)
        grids = {title: [Path(name).stem for name in names] for title, names in index.grids.items()}
        return Index(grids), results

    @staticmethod
    def _decode_index(data: bytes, file: Path) -> Index:
        try:
            require_format(data, EXPERIMENT_FORMAT, file)
            return msgspec.json.decode(data, type=Index)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadInputError(f"{file} is damaged: {error}; choose another --out") from None
