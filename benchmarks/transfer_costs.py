"""What training costs, as users launch it. Linux and macOS.

python -m benchmarks.transfer_costs pretrain   # scores after 40 s from nothing, for five seeds
python -m benchmarks.transfer_costs laps       # time and peak memory with 5, 50 and 500 laps
"""

import json
import sys
import tempfile
import uuid
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from benchmarks.launching import launch
from p3o_datasets import Episode, create_store
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.experiments.laps import scripted_lap


def p3o(*arguments):
    """The command's JSON, its seconds from launch to exit, and its peak memory in MB."""
    output, seconds, peak = launch(*arguments, "--json")
    return json.loads(output), seconds, peak


def pretrain(folder):
    scores = []
    for seed in range(5):
        run = folder / str(seed)
        _, seconds, _ = p3o("pretrain", "--out", run, "--seed", seed, "--seconds", 40)
        result, _, _ = p3o("eval", run, "--tracks", 20)
        scores.append(result["mean"])
        print(f"seed {seed}: {result['mean']:.0f} ± {result['ci95']:.0f} after {seconds:.1f} s")
    print(f"median {median(scores):.0f}")


def laps(folder):
    lap, store = scripted_lap(BUILT_IN["env6"], 0, 0), create_store(folder / "laps")
    for count in (5, 50, 500):
        for _ in range(count - len(store.ids())):
            store.add(Episode(replace(lap.info, id=uuid.uuid4().hex), lap.labels, lap.read))
        result, seconds, peak = p3o("transfer", store.path, "--out", folder / str(count))
        print(
            f"{count} laps: {seconds:.0f} s, {peak:.0f} MB, score {result['selection_score']:.0f}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        {"pretrain": pretrain, "laps": laps}[sys.argv[1]](Path(name))
