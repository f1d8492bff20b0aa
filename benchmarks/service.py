"""How soon an embedded trainer answers a lap: `python -m benchmarks.service`."""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.faults.rig import VARIANT, lap, wait_for
from p3o_datasets import create_store
from p3o_recorder.link import open_link
from p3o_teleop.protocol.messages import State

GOOD_SCORE = 850
TRAINING_SECONDS = 40


def cpu_seconds():
    """By the module that each of the trainer's processes runs."""
    children = psutil.Process().children(recursive=True)
    return Counter({child.cmdline()[3]: sum(child.cpu_times()[:2]) for child in children})


def measure(folder):
    store, episode, figures = create_store(folder / "store"), lap(1000), {}
    launched = time.monotonic()
    with open_link("embedded", folder) as link:
        link.train_on(store.path, VARIANT)
        wait_for(lambda: link.preview, "a preview")
        figures["launch to first preview, s"] = time.monotonic() - launched
        store.add(episode)
        link.sync_now()
        started, cpu = time.monotonic(), cpu_seconds()
        seconds, previews = Counter(), Counter()
        while time.monotonic() < started + TRAINING_SECONDS:
            status, before, at = link.status, link.previews, time.monotonic()
            time.sleep(0.1)
            if status.state is State.TRAINING and status.stage:
                seconds[status.stage] += time.monotonic() - at
                previews[status.stage] += link.previews - before
            if link.curve and (link.curve[-1].best or 0) >= GOOD_SCORE:
                figures.setdefault(f"lap to a score of {GOOD_SCORE}, s", time.monotonic() - started)
        for stage in seconds:
            figures[f"previews a second in {stage}"] = previews[stage] / seconds[stage]
        for module, used in (cpu_seconds() - cpu).items():
            figures[f"% of a core for {module}"] = 100 * used / TRAINING_SECONDS
    return {name: round(value, 1) for name, value in figures.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Path(folder)), indent=2))
