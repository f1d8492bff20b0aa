"""Times `p3o data merge` and `p3o data summary` on a class's hand-ins.

    python -m benchmarks.store_classroom [--hand-ins 40 400]

Each hand-in is a zip of the same three scripted laps under new ids. In every ten hand-ins, one is
cut short and one has a damaged chunk. It needs 13 MB of disk for each hand-in. Linux and macOS.
"""

import json
import resource
import tempfile
import uuid
import zipfile
from pathlib import Path

import tyro
from msgspec.structs import replace

from benchmarks.launching import launch
from p3o_datasets import open_store
from p3o_datasets.store import folder
from p3o_datasets.store.schema import seal


def write_hand_in(path, laps, number):
    with zipfile.ZipFile(path, "x") as archive:
        for key in folder.MARKERS:
            archive.writestr(f"laps/{key}", folder.MARKER)
        for lap in laps:
            info = replace(lap.info, id=uuid.uuid4().hex)
            files = {key: lap.read(key) for key in info.chunk_keys()} | folder.metadata_files(info)
            if number % 10 == 3 and lap is laps[0]:
                files["observations/c.7.0.0.0"] = b"damaged"
            archive.writestr(f"laps/{folder.labels_key(info.id)}", seal(lap.labels))
            for key, data in files.items():
                archive.writestr(f"laps/{folder.EPISODES}/{info.id}/{key}", data)
    if number % 10 == 7:
        path.write_bytes(path.read_bytes()[:1_000_000])


def timed(*arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = launch("data", *arguments, "--json", check=False)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"  {arguments[0]}: {run.seconds:.1f} s, {cpu:.1f} s of CPU, {run.megabytes:.0f} MB")
    return json.loads(run.output)


def main(hand_ins: tuple[int, ...] = (40, 400)) -> None:
    """Args:
    hand_ins: The sizes of the classes.
    """
    with tempfile.TemporaryDirectory() as scratch:
        options = "--variant env6 --seed 1000000 --laps 3 --driver scripted --trainer none"
        launch("drive", "--store", scratch, "--headless", *options.split())
        laps = list(open_store(scratch))
        for size in hand_ins:
            with tempfile.TemporaryDirectory() as name:
                (box := Path(name, "hand-ins")).mkdir()
                for number in range(size):
                    write_hand_in(box / f"student-{number}.zip", laps, number)
                print(f"{size} hand-ins of {sum(lap.frames for lap in laps):,} frames")
                merged = timed("merge", Path(name, "class"), box, "--name-drivers")
                drivers = timed("summary", Path(name, "class"))["drivers"]
                added, failed = len(merged["added"]), len(merged["failed"])
                print(f"  {added} episodes merged, {failed} failures, {len(drivers)} drivers")


if __name__ == "__main__":
    tyro.cli(main)
