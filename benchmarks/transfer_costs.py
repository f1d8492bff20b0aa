"""The time and peak memory of `p3o transfer` with 5, 50 and 500 laps. Linux and macOS.

python -m benchmarks.transfer_costs
"""

import json
import tempfile
import uuid
from pathlib import Path

from msgspec.structs import replace

from benchmarks.launching import launch
from p3o_datasets import Episode, create_store
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.experiments.laps import scripted_lap


def laps(folder):
    lap, store = scripted_lap(BUILT_IN["env6"], 0, 0), create_store(folder / "laps")
    for count in (5, 50, 500):
        for _ in range(count - len(store.ids())):
            store.add(Episode(replace(lap.info, id=uuid.uuid4().hex), lap.labels, lap.read))
        output, seconds, peak = launch(
            "transfer", store.path, "--out", folder / str(count), "--json"
        )
        score = json.loads(output)["selection_score"]
        print(f"{count} laps: {seconds:.0f} s, {peak:.0f} MB, score {score:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        laps(Path(name))
