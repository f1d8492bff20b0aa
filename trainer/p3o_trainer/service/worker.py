"""The process that trains. It follows the server's latest order, a slice of work at a time."""

import shutil
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import BaseFileLock, FileLock
from msgspec.structs import asdict, replace

from p3o_teleop.errors import P3OError
from p3o_teleop.utils.files import rename
from p3o_teleop.utils.processes import Parent
from p3o_trainer.service.orders import Order, Warm, Worked

if TYPE_CHECKING:
    from p3o_trainer.runner.runner import Runner


class Worker:
    def __init__(self) -> None:
        self._training: Runner | None = None
        self._lock: BaseFileLock | None = None
        self._run = self._taught = ""

    def work(self, order: Order) -> Worked:
        """Do a slice of what is ordered. A failure leaves the run at its last checkpoint."""
        try:
            return self._follow(order)
        except (P3OError, OSError, MemoryError) as error:
            reason = str(error) or "the trainer ran out of memory"
        except Exception as error:
            traceback.print_exc()
            reason = f"training crashed: {error!r}"
        self.close()
        return Worked(order.edition, failure=reason)

    def close(self) -> None:
        training, self._training, self._run, self._taught = self._training, None, "", ""
        if training:
            # If the disk refuses a new checkpoint, the last one stands.
            with suppress(OSError):
                training.close()
        if self._lock:
            self._lock.release()

    def _follow(self, order: Order) -> Worked:
        from p3o_datasets import open_store

        if self._training is None or order.run != self._run or not Path(order.run).exists():
            self.close()
            self._training, self._run = self._open(order), order.run
        training = self._training
        if order.train and order.edition != self._taught:
            training.set_demonstrations(open_store(order.store))
            self._taught = order.edition
        if order.train and not training.done:
            training.step()
        if order.train and training.done and training.position.stage < len(training.method.stages):
            raise P3OError(
                "there is nothing to learn from: every frame is idle, bad, trimmed, driven by the "
                "agent or outside --only; drive another lap"
            )
        if self._taught and not order.train:
            training.save()
        return Worked(order.edition, training.stage, done=order.train and training.done)

    def _open(self, order: Order) -> "Runner":
        from p3o_trainer.config import RunConfig
        from p3o_trainer.runner.creation import create_run
        from p3o_trainer.runner.runner import Runner
        from p3o_trainer.runs import Run

        # Wait for the worker of a killed trainer, which may still be saving this job.
        self._lock = FileLock(Path(order.store).with_name("worker.lock"))
        self._lock.acquire()
        run = Path(order.run)
        if not run.exists():
            # Made aside and then moved, so that a kill never leaves half a run.
            draft = run.with_name(f".{run.name}")
            shutil.rmtree(draft, ignore_errors=True)
            create_run(draft, order.variant, RunConfig(**asdict(order.plan), device=order.device))
            rename(draft, run)
        opened = Run.open(run)
        if opened.config.device != order.device:
            opened.write(replace(opened.record, config=replace(opened.config, device=order.device)))
        return Runner.resume(run)


def warm_up() -> None:
    """Pay for imports and compiling while the first lap is being driven."""
    import numpy as np
    import torch

    import p3o_trainer.runner.runner  # noqa: F401
    from p3o_teleop.sim.batch import Simulator
    from p3o_teleop.variants import BUILT_IN
    from p3o_trainer.threads import use_threads

    # Leave a core to the previews and a window. A thread that lost its core would stall the rest.
    use_threads()
    simulator = Simulator(BUILT_IN["env0"], 1)
    simulator.start(0, 0, 0)
    simulator.step(np.zeros((1, 3), np.float32))
    simulator.observe()
    # The first optimiser imports much of torch's compiler.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()


def main() -> None:
    parent = Parent(Order)
    warm_up()
    parent.saves_on_exit = True
    parent.send(Warm())
    worker = Worker()
    order: Order | None = None
    while True:
        orders = parent.receive(wait=order is None)
        order = orders[-1] if orders else order
        if parent.gone.is_set() or order is None:
            break
        worked = worker.work(order)
        parent.send(worked)
        if worked.done or worked.failure or not order.train:
            order = None
    worker.close()


if __name__ == "__main__":
    main()
