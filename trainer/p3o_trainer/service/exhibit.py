"""Takes the dispatcher's place when the service only shows a run that it does not train."""

from contextlib import suppress
from pathlib import Path

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import wire
from p3o_teleop.protocol.discovery import is_locked
from p3o_teleop.protocol.messages import State, Status
from p3o_trainer.runs import Run
from p3o_trainer.service.jobs import Job
from p3o_trainer.service.orders import Show


class Exhibit:
    current = None

    def __init__(self, path: Path) -> None:
        self.jobs: dict[str, Job] = {}
        self._run = Run.open(path)
        if self._run.config.source_code:
            raise BadInputError(
                f"{path} prompts a source that was trained elsewhere, and cannot be watched; "
                "score it with p3o eval"
            )
        self._in_training = False
        self.tick()

    def open(self, name: str, request: wire.Open) -> None:
        raise BadInputError("this trainer only shows a run; start it without --show")

    def tick(self) -> None:
        # A folder that cannot be written to cannot be locked either.
        with suppress(OSError):
            self._in_training = is_locked(self._run.lock)

    def status(self, name: str | None) -> Status:
        state = State.TRAINING if self._in_training else State.FINISHED
        stage = "".join(metric.stage for metric in self._run.metrics(-1))
        return Status(state, stage=stage, method=self._run.config.method, run=str(self._run.path))

    def show(self) -> Show:
        return Show(str(self._run.path), latest=self._in_training)
