"""Whether both of the paper's steps learn, through the trainer service: four laps of env6.

python -m benchmarks.transfer_service
"""

import tempfile
import time
from pathlib import Path

from p3o_datasets import create_store
from p3o_recorder.link import open_link
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import evaluate
from p3o_trainer.experiments.laps import scripted_lap

VARIANT = BUILT_IN["env6"]


def measure(folder, driving, methods):
    store = create_store(folder / driving)
    for lap in range(4):
        store.add(scripted_lap(VARIANT, 0, lap, driving))
    for method in methods:
        with open_link("embedded", folder) as link:
            link.train_on(store.path, VARIANT, Plan(method))
            while not (link.synced and link.status.state in (State.FINISHED, State.FAILED)):
                time.sleep(0.2)
            run, last = link.status.run, link.curve[-1]
        scores = evaluate(run, tracks=100)
        print(
            f"{method} on {driving}: {scores.mean:.0f} ± {scores.ci95:.0f}, "
            f"after {last.target_frames:,} target frames and {last.seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name), "shuffled", ["p3o-step1"])
        measure(Path(name), "keys", ["p3o-step1", "p3o"])
