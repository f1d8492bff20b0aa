"""Processes to be killed. Each says on standard output what it has done, as it does it."""

import itertools
import json
import os
import random
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.faults.rig import VARIANT
from p3o_datasets import Writer, create_store
from p3o_recorder.link import open_link
from p3o_recorder.recording.pacing import Pacer
from p3o_teleop import cli
from p3o_teleop.protocol.messages import Plan
from p3o_teleop.spec import DRIVING_SEEDS
from tests.datasets import laps as scripted

ENDLESS = Plan(seconds=3600)
"""So that a trainer is in the middle of something when it is killed."""


def tell(*event):
    os.write(1, json.dumps([time.time(), *event]).encode() + b"\n")


def tap_writers():
    """Tell of each frame and each lap's end, as soon as any Writer has been handed it."""
    begin, append, finish = Writer.begin, Writer.append, Writer.finish

    def tapped_begin(writer, setup, *rest):
        begin(writer, setup, *rest)
        writer.tapped = setup.id

    def tapped_append(writer, *step, **named):
        append(writer, *step, **named)
        tell("frame", writer.tapped, writer.frames)

    def tapped_finish(writer, ending):
        if writer.frames:
            tell("end", writer.tapped, ending)
        return finish(writer, ending)

    Writer.begin, Writer.append, Writer.finish = tapped_begin, tapped_append, tapped_finish


def drive(*options):
    """The real command."""
    tap_writers()
    cli.main(["drive", "--driver", "scripted", "--headless", "--variant", VARIANT.name, *options])


def record_briefly(store, trainer, laps=None):
    """Laps of a second or so, so that kills often land while one is being saved or sent."""
    tap_writers()
    pacer = Pacer()
    with open_link(trainer) as link, Writer(create_store(store)) as writer:
        link.train_on(Path(store), VARIANT, ENDLESS)
        for _ in range(int(laps)) if laps else itertools.count():
            seed = random.choice(DRIVING_SEEDS)
            for _ in scripted.drive(writer, random.randrange(20, 140), seed=seed, variant=VARIANT):
                pacer.wait()
            writer.finish("kept")
            link.sync_now()


def label(path):
    """Add one to the number in a random episode's note, again and again."""
    store = create_store(path)
    while True:
        if ids := store.ids():
            episode_id = random.choice(ids)
            tell("editing", episode_id)
            store.edit_labels(
                episode_id, lambda old: replace(old, note=f"{int(old.note or 0) + 1}")
            )
            tell("edited", episode_id)
        time.sleep(0.002)


def watch(trainer):
    with open_link(trainer) as link:
        while True:
            tell(link.status.state, link.previews)
            time.sleep(0.2)


if __name__ == "__main__":
    roles = {"drive": drive, "record": record_briefly, "label": label, "watch": watch}
    roles[sys.argv[1]](*sys.argv[2:])
