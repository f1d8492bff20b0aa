"""Laps for tests and benchmarks: real ones on Box2D, and made-up ones that cost nothing."""

import hashlib

import numpy as np

from p3o_datasets import Setup, Writer, make_episode
from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.envs.laps import Progress
from p3o_teleop.envs.scripted import ScriptedDriver
from p3o_teleop.variants import load_variant


def drive(writer, frames, *, seed=1_000_000, variant="env6", name="", actions=None):
    """Begin a lap and drive it, by the script or by the given actions. Yields after each step."""
    env, driver = VariantCarRacing(variant), ScriptedDriver(seed)
    observation, _ = env.reset(seed=seed, options={"look_seed": 7})
    setup = Setup(variant=env.variant, seed=seed, look_seed=7, driver="scripted", driver_name=name)
    writer.begin(setup, observation, env.pose)
    progress = Progress(env.track_layout)
    for frame in range(frames):
        action = driver.act(env.track_layout, env.pose) if actions is None else actions[frame]
        observation, reward, terminated, *_ = env.step(action)
        writer.append(action, reward, observation, env.pose, "scripted")
        progress.update(env.pose)
        yield observation
        if terminated or progress.finished:
            return


def record(store, frames, **options):
    with Writer(store) as writer:
        steps = sum(1 for _ in drive(writer, frames, **options))
        episode_id = writer.finish("kept" if steps == frames else "lap")
    return store[episode_id]


def made_up_arrays(frames, seed=0):
    rng = np.random.default_rng(seed)
    blocks = rng.integers(1, 256, (frames + 1, 4, 4, 3), np.uint8)
    return {
        "observations": blocks.repeat(24, 1).repeat(24, 2),
        "actions": rng.random((frames, 3), np.float32),
        "rewards": rng.normal(size=frames),
    }


def made_up(frames=30, seed=0, variant="env1", name="", **arrays):
    setup = Setup(variant=load_variant(variant), driver_name=name, started=seed)
    return make_episode(setup, "imported", **made_up_arrays(frames, seed) | arrays)


def fingerprint(folder):
    """Every file's content, by path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def assert_same_arrays(one, other):
    assert one.info.layouts() == other.info.layouts()
    for name in one.info.layouts():
        np.testing.assert_array_equal(one.array(name), other.array(name), strict=True)
