"""Clients send stored laps and watchers watch, for a long time, while memory is measured."""

import time
from contextlib import ExitStack

import psutil

from benchmarks.faults.rig import BRIEF, VARIANT, Trainer, lap, wait_for
from p3o_datasets import create_store
from p3o_recorder.link import open_link, open_watch
from p3o_teleop.protocol.messages import Plan, State

LONG = {"clients": 4, "watchers": 8, "rounds": 40, "round_seconds": 30, "frames": 1000}
SHORT = {"clients": 2, "watchers": 2, "rounds": 2, "round_seconds": 1, "frames": 200}
SLACK_MB = 32
"""What an allocator may keep for itself."""


def megabytes(trainer):
    processes = trainer.family() | {"clients and watchers": psutil.Process()}
    return {name: process.memory_info().rss // 2**20 for name, process in processes.items()}


def run(folder, seed, clients, watchers, rounds, round_seconds, frames):
    """Each round: every client adds a lap and a label, one restarts, a watcher is replaced."""
    plan = Plan(BRIEF.method)
    stores = [create_store(folder / f"store-{index}") for index in range(clients)]
    with Trainer(folder / "trainer") as trainer, ExitStack() as links:
        senders = [links.enter_context(open_link(trainer.address)) for _ in stores]
        watching = [links.enter_context(open_watch(trainer.address)) for _ in range(watchers)]
        for link, store in zip(senders, stores, strict=True):
            link.train_on(store.path, VARIANT, plan)
        wait_for(lambda: all(link.previews for link in watching), "previews")

        samples, states, previews, started = [], set(), watching[0].previews, time.monotonic()
        for number in range(1, rounds + 1):
            for store in stores:
                store.add(lap(frames))
                store.edit_labels(store[0].id, lambda old, tag=f"{number}": old.with_tag(tag))
            senders[number % clients].restart()
            watching.pop().close()
            watching.append(links.enter_context(open_watch(trainer.address)))
            peaks = megabytes(trainer)
            while time.monotonic() < started + number * round_seconds:
                time.sleep(0.5)
                states |= {link.status.state for link in senders + watching}
                peaks = {
                    name: max(peaks.get(name, 0), mb) for name, mb in megabytes(trainer).items()
                }
            samples.append(peaks)
        previews_a_second = (watching[0].previews - previews) / (time.monotonic() - started)

        for link in senders:
            link.sync_now()
        wait_for(
            lambda: all(link.synced and link.status.state is State.FINISHED for link in senders),
            "every job to finish",
        )
        assert all(trainer.holds(store.path) for store in stores)
        assert not states & {State.GONE, State.REFUSED, State.FAILED}, states
        assert "Traceback" not in trainer.log, trainer.log

    # The first quarter is for warming up. The worker holds the frames of the job that it is on.
    early, late = samples[rounds // 4], samples[-1]
    job_mb = len(stores[0]) * stores[0][0].observations.nbytes // 2**20
    if rounds >= 4:
        for name in late:
            allowed = SLACK_MB + job_mb * (name == "worker")
            assert late[name] - early[name] <= allowed, f"the {name} grew: {samples}"
    quarters = [early, samples[rounds // 2], samples[3 * rounds // 4], late]
    return {
        "laps delivered": sum(map(len, stores)),
        "previews a second for each watcher": round(previews_a_second, 1),
        "one job's frames, MB": job_mb,
        "peak MB in each quarter's last round": {
            name: [q[name] for q in quarters] for name in late
        },
    }
