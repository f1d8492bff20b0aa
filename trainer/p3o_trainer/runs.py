"""A run's folder, which holds everything needed to use the run. Does not import torch."""

from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from p3o_datasets.store.schema import FRAME_LIMIT
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import Metric
from p3o_teleop.utils.files import RUN_RECORD, PathLike, user_path, write_atomically
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.variants import Variant
from p3o_trainer.config import RunConfig

RUN_FORMAT = 2

_FORMAT_1_NAMES = {
    "Reinforce": "PPO",
    "Imitate": "BC",
    "Confuse": "WAPPO",
    "Disentangle": "LUSR",
    "cars": "num_envs",
    "steps": "num_steps",
    "minibatch": "minibatch_size",
    "critic_minibatch": "critic_minibatch_size",
    "discount": "gamma",
    "smoothing": "gae_lambda",
    "clip": "clip_range",
    "value_weight": "vf_coef",
    "entropy_weight": "ent_coef",
    "max_gradient_norm": "max_grad_norm",
    "divergence_weight": "kl_weight",
}


def migrate_settings(settings: dict[str, float]) -> dict[str, float]:
    """Translate the stage and setting names that format 1 stored."""
    return {
        ".".join(_FORMAT_1_NAMES.get(word, word) for word in key.split(".")): value
        for key, value in settings.items()
    }


_Frame = Annotated[int, Meta(ge=0, le=FRAME_LIMIT)]
Ranges = tuple[tuple[_Frame, _Frame], ...]


class UsedFrames(Struct, frozen=True):
    episode: str
    ranges: Ranges
    """Half-open ranges of frames."""


class Snapshot(Struct, frozen=True):
    """The demonstration frames that training could use, until the next snapshot."""

    from_metric: int
    episodes: tuple[UsedFrames, ...]

    def withdrawn_in(self, later: "Snapshot") -> set[str]:
        """Return the ids of the episodes that have a frame here which `later` lacks."""
        kept = {used.episode: used.ranges for used in later.episodes}
        return {
            used.episode
            for used in self.episodes
            if used.ranges != (ranges := kept.get(used.episode, ()))
            and not _frames_in(used.ranges) <= _frames_in(ranges)
        }


def _frames_in(ranges: Ranges) -> set[int]:
    return {frame for start, stop in ranges for frame in range(start, stop)}


class StageRecord(Struct, frozen=True):
    kind: str
    """The name of the stage's class."""
    settings: dict[str, Any]


class RunRecord(Struct, frozen=True, kw_only=True):
    format: int = RUN_FORMAT
    variant: Variant
    config: RunConfig
    source_sha256: str
    version: str = "0.1.0"
    """The package version that created the run. Only 0.1.0 did not record it."""
    stages: tuple[StageRecord, ...] | None = None
    """Every hyperparameter after defaults, device and settings. Format 1 has none."""
    snapshots: tuple[Snapshot, ...] = msgspec.field(default=(), name="lessons")


class Versioned(Struct):
    format: int


def require_format(data: bytes | str, newest: int, path: object) -> None:
    found = msgspec.json.decode(data, type=Versioned).format
    if found > newest:
        raise BadInputError(
            f"{path} has format {found}, and this version reads up to {newest}; upgrade p3o-teleop"
        )


class Run:
    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path, self.record = path, record
        self.variant, self.config = record.variant, record.config
        self.source = path / "source.safetensors"
        self.best = path / "best.safetensors"
        self.previous = path / "previous.safetensors"
        self.latest = path / "latest.safetensors"
        self.fit_picture = path / "fit.png"
        self.checkpoint = path / "checkpoint.safetensors"
        self.lock = path / ".lock"
        """A trainer holds this file's lock while it trains the run."""
        self._log = path / "metrics.jsonl"
        self._metrics: list[Metric] = []
        self._bytes_read = 0

    @classmethod
    def open(cls, path: PathLike) -> Self:
        file = user_path(path) / RUN_RECORD
        if not file.is_file():
            raise BadInputError(f"{path} is not a run; give the --out folder of a training command")
        data = file.read_bytes()
        try:
            require_format(data, RUN_FORMAT, file)
            record = msgspec.json.decode(data, type=RunRecord)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadInputError(f"{file} is damaged: {error}") from None
        if record.format == 1:
            settings = migrate_settings(record.config.settings)
            if record.config.method in ("p3o-repaint", "p3o-repaint-step1"):
                # These have lost their BC stage, which was the last of step 1.
                kept = ("Align.",) if record.config.method.endswith("1") else ("Align.", "PPO.")
                settings = {
                    key: value
                    for key, value in settings.items()
                    if key.startswith(kept) or ("PPO." in kept and "." not in key)
                }
            config = replace(record.config, settings=settings)
            record = replace(record, format=RUN_FORMAT, config=config)
        return cls(file.parent, record)

    def config_with_code(self, method: str | None, source: str | None) -> RunConfig:
        """Return the config with the caller's FILE.py:NAME in place of each recorded one."""
        config = self.config
        if is_plugin(config.method):
            config = replace(config, method=self._confirmed("--method", config.method, method))
        if config.source_code is not None:
            config = replace(config, source_code=self.confirm_source(source))
        return config

    def confirm_source(self, source: str | None) -> str:
        """Return the caller's FILE.py:NAME, if it names the source that the run recorded."""
        return self._confirmed("--source", str(self.config.source_code), source)

    def _confirmed(self, option: str, recorded: str, given: str | None) -> str:
        # The file's folder may have moved, perhaps to another operating system.
        if given is None or PureWindowsPath(given).name != PureWindowsPath(recorded).name:
            raise BadInputError(
                f"{self.path} was trained with {option} {recorded}, and a run never loads code "
                "by itself; give that option again if you trust the file"
            )
        return given

    def write(self, record: RunRecord) -> None:
        write_atomically(self.path / RUN_RECORD, msgspec.json.format(msgspec.json.encode(record)))
        self.record = record

    def is_latest_snapshot(self, used: tuple[UsedFrames, ...]) -> bool:
        snapshots = self.record.snapshots
        return set(used) == set(snapshots[-1].episodes if snapshots else ())

    def add_snapshot(self, used: tuple[UsedFrames, ...]) -> None:
        snapshots = (*self.record.snapshots, Snapshot(self.metric_count, used))
        self.write(replace(self.record, snapshots=snapshots))

    def metrics(self, since: int = 0) -> list[Metric]:
        return self._curve()[since:]

    @property
    def metric_count(self) -> int:
        return len(self._curve())

    def log(self, metric: Metric) -> None:
        self._curve()
        with self._log.open("ab") as file:
            file.truncate(self._bytes_read)  # a kill may have left half a line
            file.write(msgspec.json.encode(metric) + b"\n")

    def _curve(self) -> list[Metric]:
        """Read only the new lines, and skip a line that is still being written."""
        if self._log.exists():
            with self._log.open("rb") as file:
                file.seek(self._bytes_read)
                whole, newline, _ = file.read().rpartition(b"\n")
            try:
                self._metrics += msgspec.json.Decoder(Metric).decode_lines(whole)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise BadInputError(f"{self._log} is damaged: {error}") from None
            self._bytes_read += len(whole + newline)
        return self._metrics
