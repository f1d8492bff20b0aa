"""Pair a laptop with a workstation over a slow, lossy link, drive, and cut the link meanwhile."""

import itertools
import os
import time
from contextlib import ExitStack

import numpy as np

from benchmarks.faults.network import LAPTOP, WORKSTATION, Network
from benchmarks.faults.rig import Trainer, Victim, wait_for
from p3o_datasets import create_store, open_store

LONG = {"cut_seconds": 30, "laps": 3, "whole_laps": True}
SHORT = {"cut_seconds": 1, "laps": 2, "whole_laps": False}
DELAY_SECONDS, LOSS = 0.1, 0.02


def driving(store, trainer, laps, whole_laps):
    if whole_laps:
        return (
            "drive",
            "--realtime",
            "--json",
            "--store",
            store,
            "--trainer",
            trainer,
            "--laps",
            laps,
        )
    return "record", store, trainer, laps


def watching(events):
    """Each state that a watcher was in, for how long, and its previews meanwhile."""
    for state, group in itertools.groupby(events, key=lambda event: event[1]):
        first, *_, last = [*group] * 2
        if seconds := round(last[0] - first[0], 1):
            yield f"{state}: {seconds} s, {(last[2] - first[2]) / seconds:.0f} previews a second"


def run(folder, seed, cut_seconds, laps, whole_laps):
    store = create_store(folder / "store")
    with ExitStack() as stack:
        network = stack.enter_context(Network(DELAY_SECONDS, LOSS, seed))
        there = {"prefix": network.on(WORKSTATION), "home": folder / "workstation" / "home"}
        trainer = stack.enter_context(
            Trainer(folder / "workstation", bind=f"{WORKSTATION}:0", **there)
        )

        def on_laptop(*arguments, **variables):
            environment = os.environ | {"P3O_HOME": str(folder / "laptop")} | variables
            victim = Victim(folder, *arguments, prefix=network.on(LAPTOP), environment=environment)
            stack.callback(victim.process.kill)
            return victim

        command = driving(store.path, trainer.address, laps, whole_laps)
        recorder = on_laptop(*command, P3O_PAIR=trainer.codes()[0])
        wait_for(trainer.stores, "the pairing")
        watcher = on_laptop("watch", trainer.address)

        # Cut it in the middle of the first lap's upload.
        wait_for(store.ids, "the first lap")
        time.sleep(0.5)
        network.cut = True
        time.sleep(cut_seconds)
        network.cut = False
        assert recorder.process.wait(900) == 0
        ended_at, events = watcher.kill()
        assert trainer.holds(store.path), "not everything arrived"
        assert "Traceback" not in trainer.log, trainer.log

    episodes = open_store(store.path)
    assert len(episodes) == laps
    periods = np.concatenate([np.diff(episode.times) for episode in episodes])
    return {
        "frames a second": round(1 / periods.mean(), 2),
        "packets, and those dropped": [network.packets, network.dropped],
        "seconds from the last frame to its arrival": round(ended_at - episodes[-1].times[-1]),
        "a watcher": list(watching(events)),
        "p3o drive": recorder.told()[-1] if whole_laps else None,
    }
