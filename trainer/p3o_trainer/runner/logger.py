"""Writes metrics to the run's log and, if that extra is installed, to TensorBoard."""

import time
from importlib.util import find_spec

from p3o_teleop.protocol.messages import Metric
from p3o_trainer.runs import Run

_SCALARS = ("score", "best", "loss", "decisions_per_second")


def log_metric(run: Run, metric: Metric) -> None:
    run.log(metric)
    if not find_spec("tensorboard"):
        return
    # TensorBoard's own writers put the host name in the file's name, and runs get shared.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    event = Event(wall_time=time.time(), step=metric.target_frames)
    for name, value in ({name: getattr(metric, name) for name in _SCALARS} | metric.stats).items():
        if value is not None:
            event.summary.value.add(tag=name, simple_value=value)
    # TensorBoard reads files in the order of their names, so this follows any file of 0.1.0.
    path = run.path / "tensorboard" / "events.out.tfevents.p3o"
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        RecordWriter(file).write(event.SerializeToString())
