"""Many cars, each on its own track, stepped and drawn together."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.sim.physics import CAR, Cars, advance, place, pose_of
from p3o_teleop.sim.scene import Renderer, draw_frame, make_renderer
from p3o_teleop.sim.track import TILE_LIMIT, Road, Track, make_track
from p3o_teleop.spec import FRAME_SHAPE, SIZE, Actions, Pixels, Pose, as_actions
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants import Variant
from p3o_teleop.variants.effects import Palette, palette_of

Rewards = NDArray[np.float64]
Flags = NDArray[np.bool_]
Counts = NDArray[np.int64]

_LEAST_CARS_A_THREAD = 8


class BatchState(NamedTuple):
    """One row for each car."""

    cars: Cars
    tiles: NDArray[np.float32]
    """Each car's `Tiles`, flattened and padded."""
    visited: Flags
    look_seeds: NDArray[np.int64]


class Simulator:
    """Has no time limit and no automatic reset: a terminated car waits to be started again."""

    def __init__(
        self, variant: Variant, count: int, *, threads: int = 1, show_score: bool = True
    ) -> None:
        self.variant = variant
        self.cars = np.zeros(count, CAR)
        self.cars["terminated"] = True
        self.palettes = np.zeros((count, 6, 3), np.float32)
        tiles = np.zeros((count, 5 * TILE_LIMIT), np.float32)
        visited = np.zeros((count, TILE_LIMIT), np.bool_)
        self._state = BatchState(self.cars, tiles, visited, np.zeros(count, np.int64))
        threads = max(min(threads, count // _LEAST_CARS_A_THREAD), 1)
        self._parts = [
            (
                make_renderer(variant, SIZE, SIZE, show_score=show_score),
                count * i // threads,
                count * (i + 1) // threads,
            )
            for i in range(threads)
        ]
        self._pool = ThreadPoolExecutor(threads)

    def start(self, car: int, track_seed: int, look_seed: int) -> None:
        self.start_on(car, make_track(track_seed), look_seed)

    def start_on(self, car: int, track: Track, look_seed: int) -> None:
        self.cars[car] = np.zeros((), CAR)
        self.cars["tile_count"][car] = len(track.centres)
        self._state.tiles[car, : track.tiles.size] = track.tiles.ravel()
        self._state.visited[car] = False
        self._state.look_seeds[car] = look_seed
        self.palettes[car] = palette_of(self.variant, look_seed)
        _place(self._state, int(car), track.headings[0])

    def step(self, actions: Actions, frames: int = 1) -> tuple[Rewards, Flags]:
        """Hold the actions for some frames; the rewards summed, and which cars have terminated."""
        count = len(self.cars)
        actions, rewards = as_actions(actions, (count, 3)), np.zeros(count)
        _advance(self._state, actions, np.full(count, frames), rewards, 0, count)
        return rewards, self.cars["terminated"].copy()

    def observe(self, palettes: Palette | None = None) -> Pixels:
        """Every car's frame, in its episode's colours unless others are given."""
        images = np.empty((len(self.cars), *FRAME_SHAPE), np.uint8)
        self._share(_draw, images, self._state, self.palettes if palettes is None else palettes)
        return images

    def step_and_observe(self, actions: Actions, moving: Flags) -> tuple[Pixels, Rewards, Flags]:
        """One frame for the cars that are `moving`. Each thread both moves and draws its cars."""
        count = len(self.cars)
        actions, rewards = as_actions(actions, (count, 3)), np.zeros(count)
        images = np.empty((count, *FRAME_SHAPE), np.uint8)
        frames = moving.astype(np.int64)
        self._share(_advance_and_draw, actions, frames, rewards, images, self._state, self.palettes)
        return images, rewards, self.cars["terminated"].copy()

    def observe_in(self, variant: Variant) -> Pixels:
        """The same frames in another look."""
        images = np.empty((len(self.cars), *FRAME_SHAPE), np.uint8)
        palettes = np.stack([palette_of(variant, seed) for seed in self._state.look_seeds])
        _draw(images, self._state, palettes, make_renderer(variant, SIZE, SIZE), 0, len(images))
        return images

    def pose(self, car: int) -> Pose:
        return _pose(self._state, int(car))

    def _share(self, work: Callable[..., None], *shared: object) -> None:
        others = [self._pool.submit(work, *shared, *part) for part in self._parts[1:]]
        work(*shared, *self._parts[0])
        for other in others:
            other.result()


@kernel
def _road(state: BatchState, i: int) -> Road:
    count = state.cars[i].tile_count
    return state.tiles[i, : 5 * count].reshape(5, count), state.visited[i, :count]


@kernel
def _place(state: BatchState, i: int, heading: float) -> None:
    place(state.cars[i], _road(state, i), heading)


@kernel
def _pose(state: BatchState, i: int) -> Pose:
    return pose_of(state.cars[i])


@kernel
def _advance(
    state: BatchState, actions: Actions, frames: Counts, rewards: Rewards, first: int, stop: int
) -> None:
    for i in range(first, stop):
        car, road = state.cars[i], _road(state, i)
        for _ in range(frames[i]):
            if not car.terminated:
                rewards[i] += advance(car, road, actions[i])


@kernel
def _draw(
    images: Pixels, state: BatchState, palettes: Palette, renderer: Renderer, first: int, stop: int
) -> None:
    for i in range(first, stop):
        car, road, look_seed = state.cars[i], _road(state, i), state.look_seeds[i]
        draw_frame(images[i], renderer, road, pose_of(car), palettes[i], car.frame, look_seed)


@kernel
def _advance_and_draw(
    actions: Actions,
    frames: Counts,
    rewards: Rewards,
    images: Pixels,
    state: BatchState,
    palettes: Palette,
    renderer: Renderer,
    first: int,
    stop: int,
) -> None:
    _advance(state, actions, frames, rewards, first, stop)
    _draw(images, state, palettes, renderer, first, stop)
