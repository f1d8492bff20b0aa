"""CPU time and memory of `p3o data import` for each format, on 2,000 frames and on 20,000.

    python -m benchmarks.imports

Linux and macOS.
"""

import gzip
import os
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

from benchmarks.launching import launch

EPISODE_FRAMES, EPISODES = 500, 4


def save_every_format(lap, count):
    """Save `count` copies of the lap, with slightly different actions. Yield each path."""
    import h5py
    import numpy as np
    from PIL import Image

    from p3o_datasets import Setup, make_episode
    from p3o_datasets.formats.exporting import export
    from p3o_teleop.spec import FRAME_SHAPE

    each_actions = [lap.actions * np.float32(1 - index / 1000) for index in range(count)]
    frames = np.tile(lap.observations[:-1], (count, 1, 1, 1))
    actions, rows = np.concatenate(each_actions), np.arange(count * lap.frames)
    columns = {"state": frames, "action": actions, "terminal": (rows + 1) % lap.frames == 0}
    np.savez_compressed("a.npz", **columns)
    yield "npz", "a.npz"
    with gzip.open("a.pkl.gzip", "wb", compresslevel=1) as file:
        pickle.dump({key: list(column) for key, column in columns.items()}, file)
    yield "gzipped pickle", "a.pkl.gzip"
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("state", data=frames, chunks=(1, *FRAME_SHAPE), compression="lzf")
        file["action"], file["terminal"] = actions, columns["terminal"]
    yield "HDF5", "a.h5"
    for folder in ("pairs", "images"):
        Path(folder).mkdir()
    for row in rows:
        np.save(f"pairs/observation_{row}.npy", frames[row])
        np.save(f"pairs/action_{row}.npy", actions[row])
        Image.fromarray(frames[row]).save(f"images/{row}.png", compress_level=1)
    yield "npy pairs", "pairs"
    np.savetxt("images/a.csv", actions, delimiter=",", header="steer,gas,brake", comments="")
    yield "PNG and CSV", "images"
    episodes = [
        make_episode(
            Setup(variant=lap.variant), "kept", observations=lap.observations, actions=each
        )
        for each in each_actions
    ]
    for name in ("minari", "diffusion-policy"):
        export(episodes, name, Path(name), lambda _: None)
        yield name, name


def prepare(count):
    from p3o_datasets import create_store
    from tests.datasets.laps import record

    lap = record(create_store("lap"), EPISODE_FRAMES, variant="env1")
    return list(save_every_format(lap, count))


def measure(count):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # A child's peak memory starts at its parent's, so another process holds the frames.
        with ProcessPoolExecutor(1) as pool:
            paths = pool.submit(prepare, count).result()
        for name, path in paths:
            before = sum(os.times()[2:4])
            done = launch("data", "import", path, "--store", f"{path}-store", "--variant", "env1")
            assert f"{count} episodes added".encode() in done.output
            yield name, f"{sum(os.times()[2:4]) - before:.1f} s, {done.megabytes:.0f} MB"


if __name__ == "__main__":
    usual, tenfold = dict(measure(EPISODES)), dict(measure(10 * EPISODES))
    for name in usual:
        print(f"| {name} | {usual[name]} | {tenfold[name]} |")
