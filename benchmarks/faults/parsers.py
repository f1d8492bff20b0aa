"""Fuzz the readers of variant and policy files. Each file must work, or get one clear line."""

import io
import json
import random
import struct
import time
import warnings
from collections import Counter
from contextlib import closing

import numpy as np
from PIL import Image

from benchmarks.faults.mutations import spoil_bytes, spoil_tree
from benchmarks.faults.rig import VARIANT, lap
from p3o_teleop.errors import P3OError
from p3o_teleop.sim.batch import Simulator
from p3o_teleop.variants import load_variant
from p3o_trainer import load_policy
from p3o_trainer.config import RunConfig
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run

LONG = {"files": 5_000}
SHORT = {"files": 100}

VARIANT_TABLE = {
    "name": "night",
    "ground": "#101830",
    "road": [80, 80, 96],
    "kerbs": ["#ffffff", [255, 0, 0]],
    "zoom": 0.8,
    "fog": 0.2,
    "drift": [1, 0.5],
    "background": "picture.image",
    "overlay": [{"x": 0, "y": 0.1, "width": 0.2, "height": 0.5, "colour": "#000000"}],
}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def variant_files(folder, random):
    """Spoils the values, the text or the picture."""
    pictures = []
    for kind in "PNG", "JPEG", "GIF", "BMP", "WEBP":
        Image.radial_gradient("L").resize((24, 16)).save(buffer := io.BytesIO(), kind)
        pictures.append(buffer.getvalue())
    while True:
        part = random.choice(["values", "values", "text", "picture"])
        table = spoil_tree(VARIANT_TABLE, random) if part == "values" else VARIANT_TABLE
        lines = table.items() if isinstance(table, dict) else [("name", table)]
        text = "".join(f"{key} = {toml(value)}\n" for key, value in lines).encode()
        picture = random.choice(pictures)
        path = folder / "variant.toml"
        path.write_bytes(spoil_bytes(text, random) if part == "text" else text)
        (folder / "picture.image").write_bytes(
            spoil_bytes(picture, random) if part == "picture" else picture
        )
        yield path


def policy_files(folder, random):
    """Spoils the table of tensors, the config, or bytes of the header or of the weights."""
    with closing(Runner.create(folder / "run", VARIANT, RunConfig())):
        data = Run.open(folder / "run").best.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header, weights = json.loads(data[8:end]), data[end:]

    def with_header(new):
        text = json.dumps(new).encode()
        return struct.pack("<Q", len(text)) + text + weights

    def with_spoilt_config():
        metadata = header["__metadata__"]
        key = random.choice(list(metadata))
        config = json.loads(metadata[key]) if metadata[key].startswith("{") else metadata[key]
        spoilt = {key: json.dumps(spoil_tree(config, random))}
        return with_header(header | {"__metadata__": metadata | spoilt})

    ways = [
        with_spoilt_config,
        lambda: with_header(spoil_tree(header, random)),
        lambda: spoil_bytes(data[:end], random) + weights,
        lambda: data[:end] + spoil_bytes(weights, random),
    ]
    while True:
        path = folder / "policy.safetensors"
        path.write_bytes(random.choice(ways)())
        yield path


def draw(path):
    simulator = Simulator(load_variant(path), 1)
    simulator.start(0, 0, 0)
    simulator.observe()


def drive(path):
    action = load_policy(path)(lap(10).observation(5))
    assert np.isfinite(action).all()


def outcomes(use, paths, count):
    counts, slowest = Counter(), 0.0
    for _, path in zip(range(count), paths, strict=False):
        started = time.monotonic()
        try:
            with warnings.catch_warnings(action="error"):
                use(path)
            counts["loaded"] += 1
        except P3OError as error:
            line = str(error)
            assert path.name in line and line.isprintable() and len(line) < 1000, ascii(line[:300])
            counts["refused"] += 1
            slowest = max(slowest, time.monotonic() - started)
    return dict(counts) | {"slowest refusal, ms": round(1000 * slowest)}


def run(folder, seed, files):
    return {
        "variant files": outcomes(draw, variant_files(folder, random.Random(seed)), files),
        "policy files": outcomes(drive, policy_files(folder, random.Random(seed)), files),
    }
