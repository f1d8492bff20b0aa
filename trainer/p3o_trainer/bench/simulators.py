"""Steps a second through each library's public vector interface, with 96×96 frames on each."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np

from p3o_teleop.spec import EPISODE_FRAMES, HIGH, LOW, ZOOM_IN_FRAMES
from p3o_teleop.utils.processes import usable_cores
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.bench.rows import Row

_EPISODE = EPISODE_FRAMES + 1
"""Steps in a whole episode, with its opening zoom and its reset."""


def measure() -> Iterator[Row]:
    ours = _row("fast, 1 thread", _fast(64), 64)
    plain = _row("Gymnasium", gymnasium.make_vec("CarRacing-v3", 1), 1)
    yield from (plain, ours.beside(plain))
    if find_spec("envpool"):
        import envpool

        pool = _row(
            "EnvPool, 1 thread",
            envpool.make_gymnasium("CarRacing-v3", num_envs=8, num_threads=1),
            8,
        )
        yield from (pool, ours.beside(pool))

    sizes = {
        cars: _row(f"fast, {cars:,} cars", _fast(cars), cars, 80_000 // cars, ZOOM_IN_FRAMES)
        for cars in (256, 16, 4096)
    }
    yield from (row.beside(ours) for row in sizes.values())
    if (cores := usable_cores()) > 1:
        for cars in (256, 4096):
            name, many = f"fast, {cars:,} cars, {cores} threads", _fast(cars, threads=cores)
            yield _row(name, many, cars, 160_000 // cars, ZOOM_IN_FRAMES).beside(sizes[cars])
    variants = [_row(f"fast, slowest variant: {name}", _fast(32, name), 32) for name in BUILT_IN]
    yield min(variants, key=lambda row: row.value).beside(ours)


def _fast(cars: int, variant: str = "env1", threads: int = 1) -> Any:
    return gymnasium.make_vec("P3O/CarRacingFast-v0", cars, variant=variant, threads=threads)


def _row(name: str, environments: Any, cars: int, steps: int = _EPISODE, warm_up: int = 2) -> Row:
    """Random actions mostly brake, so the road stays in view, which is the costly case."""
    actions = np.random.default_rng(0).uniform(LOW, HIGH, (16, cars, 3)).astype(np.float32)
    environments.reset()
    for step in range(-warm_up, steps):
        if step == 0:
            started = time.perf_counter()
        _frames, *_ = environments.step(actions[step % len(actions)])
    seconds = time.perf_counter() - started
    environments.close()
    return Row(name, cars * steps / seconds, "steps/s")
