"""Real trainers, stores and connections for the fault trials and the service's tests."""

import json
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
from msgspec.structs import replace

from p3o_datasets import Episode, open_store
from p3o_recorder.link.channel import Channel
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import own_keys
from p3o_teleop.protocol.messages import Plan
from p3o_teleop.utils.processes import P3O
from p3o_teleop.variants import load_variant
from p3o_trainer.experiments.laps import scripted_lap

ROOT = Path(__file__).parents[2]
VARIANT = load_variant("env6")
PATIENCE_SECONDS = 120
BRIEF = Plan("p3o-repaint-step1", frames=10_000)
"""A short run that succeeds. It is limited by frames, so a slow machine cannot make it fail."""


def wait_for(condition, what, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return result


_scripted_lap = cache(scripted_lap)


def lap(frames=200, variant=VARIANT):
    """The scripted driver's first frames on one track, under a new id."""
    episode = _scripted_lap(variant, 0, 0, frames=frames)
    info = replace(episode.info, id=uuid.uuid4().hex, started=time.time())
    return Episode(info, episode.labels, episode.read)


def contents(store):
    """The episodes that a store offers for training, in a form that can be compared."""
    return {
        episode.id: (
            episode.info,
            episode.labels.digest(),
            hash(tuple(map(episode.read, episode.info.chunk_keys()))),
        )
        for episode in open_store(store)
    }


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(process, *, with_children):
    """SIGKILL it, and wait until none of its descendants is left."""
    children = psutil.Process(process.pid).children(recursive=True)
    for victim in [process, *(children if with_children else [])]:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    process.wait()
    wait_for(lambda: all(map(has_ended, children)), "orphans to end", 60)


class Victim:
    """One of the processes in `victims`."""

    def __init__(self, folder, *arguments, prefix=(), environment=None):
        self._told = folder / f"{arguments[0]}.jsonl"
        with self._told.open("wb") as told:
            command = [sys.executable, "-m", "benchmarks.faults.victims", *map(str, arguments)]
            self.process = subprocess.Popen(
                [*prefix, *command], stdout=told, cwd=ROOT, env=environment
            )

    def await_work(self):
        wait_for(lambda: self._told.stat().st_size, "a victim to start")

    def kill(self):
        """Kill it, and return the time of the kill and the events that it had reported."""
        assert self.process.poll() is None, "a victim ended by itself"
        # The clock is read first: a dying process may take this one's core for a while.
        killed_at = time.time()
        self.process.kill()
        self.process.wait()
        events = self.told()
        return max([killed_at, *(event[0] for event in events[-1:])]), events

    def told(self):
        return [json.loads(line) for line in self._told.read_bytes().splitlines()]


class Trainer:
    """`p3o serve` on a free port, which it keeps when it is started again."""

    def __init__(self, folder, *options, bind="127.0.0.1:0", prefix=(), home=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.workspace, self.address = folder / "workspace", bind
        self._log, self._out, self._prefix = folder / "stderr", folder / "stdout", prefix
        self._environment = os.environ | ({"P3O_HOME": str(home)} if home else {})
        self._options = options
        self.start()
        listening = wait_for(lambda: re.search(r"listening on (\S+),", self.log), "the trainer")
        self.address = listening[1]

    def start(self):
        command = [*P3O, "serve", "--workspace", self.workspace, "--bind", self.address]
        with self._log.open("ab") as log, self._out.open("ab") as out:
            self.process = subprocess.Popen(
                [*self._prefix, *command, *self._options],
                stdout=out,
                stderr=log,
                env=self._environment,
            )

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def codes(self):
        """Its pairing codes so far."""
        return wait_for(lambda: re.findall(r"P3O_PAIR=(\S+) p3o", self._out.read_text()), "a code")

    def stores(self):
        return sorted(self.workspace.glob("jobs/*/store"))

    def runs(self):
        return sorted(self.workspace.glob("runs/[!.]*"))

    def holds(self, store):
        """Whether one of its jobs has exactly this store's episodes and labels."""
        wanted = contents(store)
        copies = (open_store(each) for each in self.stores() if (each / "labels").is_dir())
        return any(
            set(each.ids()) == set(wanted) and contents(each.path) == wanted for each in copies
        )

    def family(self):
        """Its processes, by the last word of the module that each runs."""
        server = psutil.Process(self.process.pid)
        children = {child.cmdline()[3].split(".")[-1]: child for child in server.children()}
        return {"server": server} | children

    def channel(self, keys=None):
        return Channel(lambda: Address.parse(self.address), keys or own_keys(), threading.Event())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
