"""Times `p3o data list` and `p3o replay` on a store of many laps, and weighs a frame.

    xvfb-run -s "-screen 0 1280x720x24" python -m benchmarks.store_scale [--laps 1000]

The store is ten scripted laps and copies of them, whose chunks are hard links. Linux and macOS.
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import tyro

from benchmarks.launching import launch, megabytes_of

ORIGINALS = 10
SEEKS = 1000


def build(path, laps):
    from msgspec.structs import replace

    from p3o_datasets import Labels, open_store
    from p3o_datasets.store import folder

    for lap in range(ORIGINALS):
        options = f"--variant env{lap % 7} --seed {1_000_000 + lap} --laps 1 --trainer none"
        launch("drive", "--store", path, "--driver", "scripted", "--headless", *options.split())
    originals = list(open_store(path))
    for lap in range(ORIGINALS, laps):
        original = originals[lap % ORIGINALS]
        info = replace(original.info, id=uuid.uuid4().hex)
        source, place = (path / folder.EPISODES / each.id for each in (original, info))
        for name in info.layouts():
            (place / name).mkdir(parents=True)
        for key, data in folder.metadata_files(info).items():
            (place / key).write_bytes(data)
        for key in info.chunk_keys():
            os.link(source / key, place / key)
        folder.write_labels(path, info.id, Labels())


def bytes_a_frame(path):
    from p3o_datasets import open_store

    sizes = {}
    for episode in open_store(path):
        files = (path / "episodes" / episode.id).rglob("*.*")
        size = sum(each.stat().st_size for each in files) / episode.frames
        sizes[episode.variant.name] = max(sizes.get(episode.variant.name, 0), round(size))
    return dict(sorted(sizes.items()))


def run_replay(path, launched):
    """The real command, in a process of its own, with its event loop swapped for a script."""
    from p3o_recorder.ui.app import AppLoop
    from p3o_teleop import cli

    def script(app):
        app.store.wait()
        show, editor, rng = app.draw, app.screen.editor, random.Random(0)
        show()
        print(f"replay: first picture {time.time() - launched:.2f} s after launch")
        editor.player.analysis.result()
        print(f"replay: minimap and suggestions after {time.time() - launched:.2f} s")
        times = {"seek": [], "change of episode": []}
        for seek in range(SEEKS):
            start = time.perf_counter()
            if seek % 5:
                editor.player.timeline.seek(rng.randrange(editor.player.episode.frames))
            else:
                editor.go_to(rng.randrange(len(editor.episodes.rows)))
            show()
            times["seek" if seek % 5 else "change of episode"].append(time.perf_counter() - start)
            editor.player.analysis.result()
        for name, each in times.items():
            middle, high = (1000 * sorted(each)[int(len(each) * share)] for share in (0.5, 0.99))
            print(f"replay: {name} and redraw {middle:.1f} ms median, {high:.1f} ms at p99")
        print(f"replay: {megabytes_of(resource.getrusage(resource.RUSAGE_SELF)):.0f} MB at most")

    AppLoop.run = script
    cli.main(["replay", str(path)])


def main(laps: int = 1000, store: Path | None = None, launched: float | None = None) -> None:
    """Args:
    laps: The size of the store.
    store: Keep the store here, and use it as it is if it exists.
    launched: For the child that runs the window: when it was started.
    """
    if launched:
        run_replay(store, launched)
        return
    with tempfile.TemporaryDirectory() as scratch:
        path = store or Path(scratch) / "store"
        if not path.exists():
            build(path, laps)
        listed = launch("data", "list", path)
        print(f"list: {listed.seconds:.2f} s, {listed.output.splitlines()[-1].decode()}")
        child = [sys.executable, "-m", __spec__.name, "--store", path]
        subprocess.run([*child, "--launched", str(time.time())], check=True)
        print(f"bytes a frame: {bytes_a_frame(path)}")


if __name__ == "__main__":
    tyro.cli(main)
