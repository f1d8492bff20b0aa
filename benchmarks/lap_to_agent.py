"""The time from the end of a lap until the window has a policy that drives well.

    taskset -c 0 python -m benchmarks.lap_to_agent [--variants env6 rotated]

The embedded trainer is ready when the lap ends, as it is after a lap's driving. Each policy that
it then sends is scored afterwards, on selection tracks in the fast simulator.
"""

import tempfile
import time
from pathlib import Path

import psutil
import tyro

from benchmarks.faults.rig import wait_for
from p3o_datasets import create_store
from p3o_recorder.link import open_link
from p3o_teleop.protocol.messages import Plan
from p3o_teleop.spec import SELECTION_SEEDS
from p3o_teleop.variants import load_variant
from p3o_trainer import evaluate
from p3o_trainer.experiments.laps import scripted_lap

TRACKS = 8


def trainer_is_idle():
    """Whether its processes use less than half a core, as they do once they have loaded."""
    children = psutil.Process().children(recursive=True)
    before = sum(sum(child.cpu_times()[:2]) for child in children)
    time.sleep(1)
    return sum(sum(child.cpu_times()[:2]) for child in children) - before < 0.5


def policies_after(lap, folder, plan):
    """Return the policies that arrive until the first fit ends, each with its delay in seconds."""
    store, arrivals = create_store(folder / "store"), []
    with open_link("embedded", folder) as link:
        link.train_on(store.path, lap.variant, plan)
        link.feed_weights(lambda weights: arrivals.append((time.perf_counter(), weights.policy)))
        wait_for(lambda: link.preview and trainer_is_idle(), "the trainer to load")
        arrivals.clear()
        ended = time.perf_counter()
        store.add(lap)
        link.sync_now()
        wait_for(lambda: is_past_first_fit(link), "step 1 to end")
        time.sleep(1)
        return [(arrived - ended, policy) for arrived, policy in arrivals]


def is_past_first_fit(link):
    return any("fit" in metric.stats for metric in link.curve)


def main(variants: tuple[str, ...] = ("rotated",)) -> None:
    for variant in map(load_variant, variants):
        lap = scripted_lap(variant, 0, 0)
        for name, plan in (("offline", Plan(offline=True)), ("default", Plan())):
            with tempfile.TemporaryDirectory() as folder:
                policies = policies_after(lap, Path(folder), plan)
            for seconds, policy in policies:
                options = {"first_seed": SELECTION_SEEDS[-TRACKS], "show_progress": False}
                score = evaluate(policy, variant, TRACKS, engine="fast", **options).mean
                print(
                    f"{variant.name}, {name}: score {score:.0f} after {seconds:.1f} s", flush=True
                )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
