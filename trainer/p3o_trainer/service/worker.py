"""The training process. It follows the server's latest request, one short step at a time."""

import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from filelock import BaseFileLock, FileLock
from msgspec.structs import asdict, replace

from p3o_teleop.envs.target import Target, load_target
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Failure, RoundResult, TrainReply, TrainRequest, WorkerReady
from p3o_teleop.protocol.options import Device
from p3o_teleop.spec import SELECTION_SEEDS
from p3o_teleop.utils.processes import Parent
from p3o_trainer.rounds import read_rounds, round_policy, unmeasured_round, write_rounds
from p3o_trainer.runs import Run

if TYPE_CHECKING:
    from p3o_trainer.runner.runner import Runner

ROUND_SEEDS = SELECTION_SEEDS[-32:]
"""The tracks on which rounds are measured. Policies are selected on the first of that range."""


class Worker:
    def __init__(
        self,
        device: Device,
        targets: Sequence[Target] = (),
        source: str = "source",
        code: str | None = None,
    ) -> None:
        """New runs start from the policy file `source`, whose FILE.py:NAME is `code`, if any."""
        self._device, self._targets, self._source, self._code = device, targets, source, code
        self._runner: Runner | None = None
        self._lock: BaseFileLock | None = None
        self._run = self._data_version = ""

    def work(self, request: TrainRequest) -> TrainReply:
        """Do one step of the request. A failure leaves the run at its last checkpoint."""
        try:
            return self._follow(request)
        except (P3OError, OSError, MemoryError) as error:
            reason = str(error) or "the trainer ran out of memory"
        except Exception as error:
            traceback.print_exc()
            reason = f"training crashed: {error!r}"
        self.close()
        return TrainReply(request.data_version, failure=reason)

    def close(self) -> None:
        runner, self._runner, self._run, self._data_version = self._runner, None, "", ""
        if runner:
            # If the disk refuses a new checkpoint, the last one stands.
            with suppress(OSError):
                runner.close()
        if self._lock:
            self._lock.release()

    def _follow(self, request: TrainRequest) -> TrainReply:
        from p3o_datasets import open_store

        if self._runner is None or request.run != self._run or not Path(request.run).exists():
            self.close()
            self._runner, self._run = self._open(request), request.run
        runner = self._runner
        if (wish := request.restore) and wish.round < wish.rounds == len(read_rounds(runner.run)):
            runner.restore_round(wish.round)
        # Even a run that is not training must forget the episodes that were taken from it.
        follows_store = request.train or runner.run.record.snapshots
        if follows_store and request.data_version != self._data_version:
            runner.set_demonstrations(open_store(request.store))
            self._data_version = request.data_version
        if request.train and not runner.done:
            runner.step()
        if request.train and runner.done and not runner.finished:
            raise P3OError(
                "there is nothing to learn from: every frame is idle, bad, trimmed, driven by the "
                "agent, on a test track (seeds 0 to 999) or outside --only; drive another lap"
            )
        if self._data_version and not request.train:
            runner.save()
        return TrainReply(request.data_version, runner.stage, done=request.train and runner.done)

    def _open(self, request: TrainRequest) -> "Runner":
        from p3o_trainer.config import RunConfig
        from p3o_trainer.runner.runner import Runner

        # Wait for the worker of a killed trainer, which may still be saving this job.
        self._lock = FileLock(Path(request.store).with_name("worker.lock"))
        self._lock.acquire()
        if (run := Path(request.run)).exists():
            return Runner.resume(run, self._device, self._targets, self._code)
        options = {name: value for name, value in asdict(request.plan).items() if name != "source"}
        config = RunConfig(**options, source_code=self._code, device=self._device)
        return Runner.create(run, load_target(request.variant, self._targets), config, self._source)


def measure_round(path: str, code: str | None = None) -> bool:
    """Measure one round for the window's table. Return whether there was one to measure.

    Like a preview, this chooses no policy, and so it is not charged to the run's budget.
    """
    from p3o_trainer.evaluation.scoring import evaluate

    with suppress(P3OError, OSError):  # The run is damaged, or its target has no fast simulator.
        run = Run.open(path)
        if not run.config.offline and (number := unmeasured_round(run)):
            scores = evaluate(
                round_policy(run, number),
                tracks=len(ROUND_SEEDS),
                first_seed=ROUND_SEEDS.start,
                engine="fast",
                source=code,
                show_progress=False,
            )
            rounds, result = (
                read_rounds(run),
                RoundResult(scores.mean, scores.ci95, scores.laps_finished),
            )
            rounds[number - 1] = replace(
                rounds[number - 1], result=result, measured_at=run.metric_count
            )
            write_rounds(run, rounds)
            return True
    return False


def warm_up(device: Device) -> None:
    """Import and compile everything while the first episode is being driven."""

    import p3o_trainer.runner.runner  # noqa: F401
    from p3o_trainer.runner.devices import choose_device
    from p3o_trainer.threads import use_threads

    # Leave a core to the previews and a window. A thread that lost its core would stall the rest.
    use_threads()
    choose_device(device)
    env = load_target("env0").make_env("fast")
    env.reset(0)
    env.advance((0, 0, 0))
    env.observe()


def main() -> None:
    parent = Parent(TrainRequest)
    device, source, code = cast(Device, sys.argv[1]), sys.argv[2], sys.argv[3] or None
    try:
        targets = [load_target(name) for name in sys.argv[4:]]
        warm_up(device)
    except P3OError as error:
        parent.send(Failure(str(error)))
        return
    parent.saves_on_exit = True
    parent.send(WorkerReady())
    worker = Worker(device, targets, source, code)
    request: TrainRequest | None = None
    unmeasured = ""
    while True:
        requests = parent.receive(wait=request is None and not unmeasured)
        request = requests[-1] if requests else request
        if parent.gone.is_set() or not (request or unmeasured):
            break
        parent.saves_on_exit = request is not None  # An idle worker has saved its run already.
        if request is None:
            unmeasured = unmeasured if measure_round(unmeasured, code) else ""
            continue
        result = worker.work(request)
        parent.send(result)
        if result.done or result.failure or not request.train:
            unmeasured, request = request.run, None
    worker.close()


if __name__ == "__main__":
    main()
