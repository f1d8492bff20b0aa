"""Writes metrics to the run's log and, if that extra is installed, to TensorBoard."""

from importlib.util import find_spec
from typing import Any

from p3o_teleop.protocol.messages import Metric
from p3o_trainer.runs import Run

_SCALARS = ("score", "best", "loss", "decisions_per_second")


class Logger:
    def __init__(self, run: Run) -> None:
        self._run, self._installed = run, find_spec("tensorboard") is not None
        self._writer: Any = None

    def log(self, metric: Metric) -> None:
        self._run.log(metric)
        if self._installed and self._writer is None:
            from tensorboard.summary import Writer

            self._writer = Writer(str(self._run.path / "tensorboard"))
        for name in _SCALARS if self._writer else ():
            if (value := getattr(metric, name)) is not None:
                self._writer.add_scalar(name, value, metric.target_frames)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
