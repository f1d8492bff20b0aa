"""Damages a store over and over, and checks that each fault is detected or harmless.

    python -m benchmarks.store_damage [--long]

It also feeds mutated input to every parser of stores and imports, which may only accept it or
refuse it with one of p3o's own errors.
"""

import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import tyro
import zarr
from msgspec.structs import replace

from p3o_datasets import (
    DamagedError,
    Range,
    Setup,
    Writer,
    create_store,
    episode_from_bytes,
    episode_to_bytes,
    open_store,
)
from p3o_datasets.formats.converting import Options
from p3o_datasets.formats.exporting import export
from p3o_datasets.formats.importing import import_episodes
from p3o_datasets.store import schema
from p3o_datasets.store.merging import merge
from p3o_datasets.store.verification import verify
from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.variants import BUILT_IN

TOKENS = [b"null", b"-1", b"1e999", b"9" * 30, b"[]", b"{}", b'""', b'"../x"', b"[" * 2000, b"\xff"]


def drive(writer, variant, frames):
    env = VariantCarRacing(variant)
    writer.begin(
        Setup(variant=env.variant, seed=1), env.reset(seed=1, options={"look_seed": 0})[0], env.pose
    )
    for _ in range(frames):
        observation, reward, *_ = env.step([0.1, 0.5, 0])
        writer.append([0.1, 0.5, 0], reward, observation, env.pose, "scripted")


def build(path):
    store = create_store(path)
    with Writer(store) as writer:
        for variant in ("env1", "env4", "env6"):
            drive(writer, variant, 60)
            writer.finish("kept")
    store.refresh()
    store.edit_labels(store[0].id, lambda labels: labels.with_range(Range(5, 20, "bad", "遅い")))
    store.edit_labels(store[1].id, lambda labels: replace(labels, trim=(10, 50)))
    return store


def contents(store):
    """Return everything that a reader can get, by episode."""
    found = {}
    for episode in store.everything():
        with suppress(DamagedError):
            arrays = [episode.array(name).tobytes() for name in episode.info.layouts()]
            found[episode.id] = episode.info, episode.labels, arrays
    return found


def judge(path, victim, truth):
    """Return the outcome of damage to a file: "detected", "harmless", or a fault in capitals."""
    try:
        store = open_store(path)
    except BadInputError as error:
        return "detected" if "is newer" in str(error) else "STORE UNREADABLE"
    read = contents(store)
    touched = {key for key in truth if key in str(victim)}
    if any(truth.get(key) != found for key, found in read.items()):
        return "READ AS DATA"
    if set(truth) - set(read) - touched:
        return "SPREAD TO OTHER EPISODES"
    blamed = {each.id for each in verify(store, simulating=False) if each.status == "damaged"}
    if blamed:
        return "detected" if blamed == (touched or {None}) else "BLAMED ON THE WRONG EPISODE"
    if read != truth:
        return "LOST SILENTLY"
    plain = zarr.open_group(path, mode="r")
    for key, (info, _, arrays) in truth.items():
        if [plain[f"episodes/{key}/{name}"][:].tobytes() for name in info.layouts()] != arrays:
            return "MISREAD BY PLAIN ZARR"
    return "harmless"


def damage(path, trials, rng):
    """Flip one bit, or one time in four remove a file. Each file is as likely as any other."""
    truth = contents(open_store(path))
    files = sorted(each for each in path.rglob("*") if each.is_file() and each.stat().st_size)
    outcomes = Counter()
    for trial in range(trials):
        victim = rng.choice(files)
        original = victim.read_bytes()
        if trial % 4 == 3:
            victim.unlink()
        else:
            flipped = bytearray(original)
            flipped[rng.randrange(len(flipped))] ^= 1 << rng.randrange(8)
            victim.write_bytes(flipped)
        outcomes[judge(path, victim, truth)] += 1
        victim.write_bytes(original)
    return outcomes


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        # Structure is mostly near the ends of a file.
        reach = rng.randrange(min(len(data), rng.choice([150, 1500, 10**9])) + 1)
        at = rng.choice([reach, len(data) - reach])
        patch = rng.choice(
            [b"", rng.randbytes(1), rng.choice(TOKENS), str(rng.randrange(99)).encode()]
        )
        data[at : at + rng.choice([0, 1, len(patch), len(patch), 8, 10**9])] = patch
    return bytes(data)


def mutate_under_checksum(data, rng):
    """Fix the checksum afterwards, so that the mutation reaches the parser behind it."""
    head, found, rest = data.partition(b'{"crc32c":')
    if not found:
        return schema.with_checksum(mutate(data[: -schema.CHECKSUM_BYTES], rng))
    tail = b"}}" if head else b"}"
    content = mutate(rest.partition(b'"content":')[2].removesuffix(tail), rng)
    return b'%s{"crc32c":%d,"content":%s%s' % (head, schema.checksum(content), content, tail)


def read_everything(path):
    store = open_store(path)
    verify(store, simulating=False)
    for episode in store.everything():
        (
            episode.usable(["bad"]),
            episode.labels.summary(),
            episode.labels.conflicts(),
            episode.drivers,
            episode.observations,
        )


def fuzz_targets(store, scratch):
    """Return, by name, the files to mutate, how to mutate one, and what reads them."""
    path, first = store.path, store[0]
    (scratch / "wire").write_bytes(episode_to_bytes(first))
    export(store[:1], "zip", scratch / "store.zip", print)
    np.savez(scratch / "lap.npz", observations=first.observations[:2], actions=first.actions[:2])
    (scratch / "course").mkdir()
    np.save(scratch / "course" / "observation_0.npy", first.observations[0])
    np.save(scratch / "course" / "action_0.npy", first.actions[0])
    with Writer(create_store(scratch / "live")) as writer:
        drive(writer, "env1", 2)
        while not any(each.stat().st_size > 1000 for each in scratch.glob("live/*/*.journal")):
            pass
        (live,) = scratch.glob("live/*/*.journal")
        (scratch / "journal").write_bytes(live.read_bytes().rstrip(b"\0"))

    def recover():
        shutil.rmtree(scratch / "dead", ignore_errors=True)
        (create_store(scratch / "dead").path / "incoming").mkdir()
        shutil.copy(scratch / "journal", scratch / "dead" / "incoming" / live.name)
        read_everything(scratch / "dead")

    def hand_in():
        shutil.rmtree(scratch / "class", ignore_errors=True)
        merge(scratch / "class", [scratch / "store.zip"], name_drivers=True)

    def importer(name):
        options = Options(BUILT_IN["env1"])
        return lambda: import_episodes([scratch / name], scratch / "imported", options)

    documents = sorted([*path.glob("labels/*"), *path.glob("episodes/*/zarr.json")])
    chunks = sorted(path.glob("episodes/*/*/c.*"))
    return {
        "metadata": (documents, mutate_under_checksum, lambda: read_everything(path)),
        "chunks": (chunks, mutate_under_checksum, lambda: read_everything(path)),
        "markers": ([path / "zarr.json"], mutate, lambda: read_everything(path)),
        "journal": ([scratch / "journal"], mutate, recover),
        "zip": ([scratch / "store.zip"], mutate, lambda: read_everything(scratch / "store.zip")),
        "hand-in": ([scratch / "store.zip"], mutate, hand_in),
        "wire": (
            [scratch / "wire"],
            mutate,
            lambda: episode_from_bytes((scratch / "wire").read_bytes()),
        ),
        "npz": ([scratch / "lap.npz"], mutate, importer("lap.npz")),
        "npy": (sorted((scratch / "course").iterdir()), mutate, importer("course")),
    }


def fuzz(targets, trials, rng):
    outcomes = Counter()
    for name, (files, change, read) in targets.items():
        for _ in range(trials // len(targets)):
            victim = rng.choice(files)
            original = victim.read_bytes()
            victim.write_bytes(change(original, rng))
            try:
                read()
                outcomes["read or reported"] += 1
            except P3OError as error:
                outcomes["refused" if "\n" not in str(error) else f"MANY LINES: {name}"] += 1
            except Exception as error:
                outcomes[f"CRASH: {name}: {error!r:.120}"] += 1
            victim.write_bytes(original)
    return outcomes


def main(long: bool = False, seed: int = 0) -> None:
    """Args:
    long: 1,000 faults and 10,000 mutations, instead of 60 and 160.
    seed: Chooses them.
    """
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        store = build(Path(folder) / "store")
        outcomes = damage(store.path, 1000 if long else 60, rng)
        outcomes.update(fuzz(fuzz_targets(store, Path(folder)), 10_000 if long else 160, rng))
    for outcome, count in outcomes.items():
        print(f"{count:6}  {outcome}")
    sys.exit(any(outcome[0].isupper() for outcome in outcomes))


if __name__ == "__main__":
    tyro.cli(main)
