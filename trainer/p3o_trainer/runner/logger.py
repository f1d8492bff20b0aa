"""Copies a run's metrics to TensorBoard, where that extra is installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from p3o_teleop.protocol.messages import Metric

_SCALARS = ("score", "best", "loss", "decisions_per_second")


class Board:
    def __init__(self, folder: Path) -> None:
        self._folder, self._installed = folder, find_spec("tensorboard") is not None
        self._writer: Any = None

    def log(self, metric: Metric) -> None:
        if self._installed and self._writer is None:
            from tensorboard.summary import Writer

            self._writer = Writer(str(self._folder))
        for name in _SCALARS if self._writer else ():
            if (value := getattr(metric, name)) is not None:
                self._writer.add_scalar(name, value, metric.target_frames)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
