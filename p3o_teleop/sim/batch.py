"""Many cars, each on its own track, stepped and drawn together."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.errors import BadInputError
from p3o_teleop.sim.physics import CAR, Cars, advance, place, pose_of
from p3o_teleop.sim.scene import Renderer, draw_frame, make_renderer
from p3o_teleop.sim.track import TILE_LIMIT, Floats, Road, Track, make_track
from p3o_teleop.spec import FRAME_SHAPE, SIZE, Actions, Pixels, Pose, as_actions
from p3o_teleop.utils.jit import noalloc_kernel
from p3o_teleop.variants import Variant
from p3o_teleop.variants.definition import SEASON_LIMIT
from p3o_teleop.variants.effects import Palette, palette_of

Rewards = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

_LEAST_CARS_A_THREAD = 8


class BatchState(NamedTuple):
    """The arrays of a batch, with one row for each car."""

    cars: Cars
    tiles: NDArray[np.float32]
    """Each car's `Tiles`, flattened and padded."""
    visited: Flags
    look_seeds: NDArray[np.int64]


Job = tuple[Renderer, Integers]
"""A renderer, and the cars that it draws."""


class Simulator:
    """A batch of cars. It has no time limit, and a terminated car waits to be started again."""

    def __init__(
        self,
        variant: Variant | Sequence[Variant],
        count: int,
        *,
        threads: int = 1,
        show_score: bool = True,
    ) -> None:
        """`variant` is either one for all the cars or one for each."""
        self.variants = [variant] * count if isinstance(variant, Variant) else list(variant)
        if len(self.variants) != count:
            raise BadInputError(f"{len(self.variants)} variants for {count} cars; give one each")
        self.cars = np.zeros(count, CAR)
        self.cars["terminated"] = True
        self.palettes = np.zeros((count, 6, 3), np.float32)
        tiles = np.zeros((count, 5 * TILE_LIMIT), np.float32)
        visited = np.zeros((count, TILE_LIMIT), np.bool_)
        self._state = BatchState(self.cars, tiles, visited, np.zeros(count, np.int64))
        threads = max(min(threads, count // _LEAST_CARS_A_THREAD), 1)
        renderer = partial(make_renderer, width=SIZE, height=SIZE, show_score=show_score)
        self._threads = [
            (cars, lru_cache(2 * len(cars) + SEASON_LIMIT)(renderer))
            for cars in np.array_split(range(count), threads)
        ]
        """Each thread's cars and its own renderers."""
        self._episode_variants = [variant.for_episode(0) for variant in self.variants]
        self._jobs: list[list[Job]] = []
        """A list for each thread. It is emptied when a car's season changes."""
        self._pool = ThreadPoolExecutor(threads)
        self._renderer_for = lru_cache(maxsize=64)(make_renderer)

    def _current_jobs(self) -> list[list[Job]]:
        if not self._jobs:
            self._jobs = [_jobs_for(self._episode_variants, *thread) for thread in self._threads]
        return self._jobs

    def start(self, car: int, track_seed: int, look_seed: int) -> None:
        self.start_on(car, make_track(track_seed), look_seed)

    def start_on(
        self, car: int, track: Track, look_seed: int, surfaces: Floats | None = None
    ) -> None:
        """Start an episode. `surfaces` replaces some of the colours, as in `palette_of`."""
        self.cars[car] = np.zeros((), CAR)
        self.cars["tile_count"][car] = len(track.centres)
        self._state.tiles[car, : track.tiles.size] = track.tiles.ravel()
        self._state.visited[car] = False
        self._state.look_seeds[car] = look_seed
        variant = self.variants[car].for_episode(look_seed)
        if variant != self._episode_variants[car]:
            self._episode_variants[car], self._jobs = variant, []
        self.palettes[car] = palette_of(variant, look_seed, surfaces)
        _place(self._state, int(car), track.headings[0])

    def step(self, actions: Actions, frames: int = 1) -> tuple[Rewards, Flags]:
        """Hold the actions for some frames. Return the summed rewards and the terminations."""
        count = len(self.cars)
        actions, rewards = as_actions(actions, (count, 3)), np.zeros(count)
        _advance_all(self._state, actions, int(frames), rewards)
        return rewards, self.cars["terminated"].copy()

    def observe(self, palettes: Palette | None = None) -> Pixels:
        """Return every car's frame, in its episode's colours unless `palettes` gives others."""
        return self._run(self._current_jobs(), self.palettes if palettes is None else palettes)[0]

    def step_and_observe(self, actions: Actions, moving: Flags) -> tuple[Pixels, Rewards, Flags]:
        """Step the cars that are `moving` by one frame. Each thread moves and draws its cars."""
        actions = as_actions(actions, (len(self.cars), 3))
        images, rewards = self._run(self._current_jobs(), self.palettes, (actions, moving))
        return images, rewards, self.cars["terminated"].copy()

    def observe_in(self, variant: Variant) -> Pixels:
        """Return the same frames in another variant."""
        seeds = self._state.look_seeds.tolist()
        palettes = np.stack([palette_of(variant, seed) for seed in seeds])
        variants = [variant.for_episode(seed) for seed in seeds]
        renderer_for = partial(self._renderer_for, width=SIZE, height=SIZE)
        return self._run([_jobs_for(variants, np.arange(len(seeds)), renderer_for)], palettes)[0]

    def render(self, car: int, size: tuple[int, int] = (SIZE, SIZE)) -> Pixels:
        """Return one car's frame at any (width, height)."""
        state, count = self._state, self.cars["tile_count"][car]
        road = state.tiles[car, : 5 * count].reshape(5, count), state.visited[car, :count]
        image = np.empty((size[1], size[0], 3), np.uint8)
        renderer = self._renderer_for(self._episode_variants[car], *size)
        frame, look_seed = int(self.cars["frame"][car]), int(state.look_seeds[car])
        draw_frame(image, renderer, road, self.pose(car), self.palettes[car], frame, look_seed)
        return image

    def pose(self, car: int) -> Pose:
        return _pose(self._state, int(car))

    def _run(
        self, jobs: list[list[Job]], palettes: Palette, move: tuple[Actions, Flags] | None = None
    ) -> tuple[Pixels, Rewards]:
        count = len(self.cars)
        actions, moving = move or (np.zeros((count, 3), np.float32), np.zeros(count, np.bool_))
        images, rewards = np.empty((count, *FRAME_SHAPE), np.uint8), np.zeros(count)

        def work(own: list[Job]) -> None:
            for job in own:
                _advance_and_draw(self._state, actions, moving, rewards, images, palettes, *job)

        others = [self._pool.submit(work, own) for own in jobs[1:]]
        work(jobs[0])
        for other in others:
            other.result()
        return images, rewards


def _jobs_for(
    variants: list[Variant], cars: Integers, renderer_for: Callable[[Variant], Renderer]
) -> list[Job]:
    groups: dict[Variant, list[int]] = {}
    for car in cars.tolist():
        groups.setdefault(variants[car], []).append(car)
    return [(renderer_for(variant), np.array(own, np.int64)) for variant, own in groups.items()]


@noalloc_kernel
def _road(state: BatchState, i: int) -> Road:
    count = state.cars[i].tile_count
    return state.tiles[i, : 5 * count].reshape(5, count), state.visited[i, :count]


@noalloc_kernel
def _place(state: BatchState, i: int, heading: float) -> None:
    place(state.cars[i], _road(state, i), heading)


@noalloc_kernel
def _pose(state: BatchState, i: int) -> Pose:
    return pose_of(state.cars[i])


@noalloc_kernel
def _advance_all(state: BatchState, actions: Actions, frames: int, rewards: Rewards) -> None:
    for i in range(len(state.cars)):
        car, road = state.cars[i], _road(state, i)
        for _ in range(frames):
            if not car.terminated:
                rewards[i] += advance(car, road, actions[i])


@noalloc_kernel
def _advance_and_draw(
    state: BatchState,
    actions: Actions,
    moving: Flags,
    rewards: Rewards,
    images: Pixels,
    palettes: Palette,
    renderer: Renderer,
    cars: Integers,
) -> None:
    for i in cars:
        car, road, look_seed = state.cars[i], _road(state, i), state.look_seeds[i]
        if moving[i] and not car.terminated:
            rewards[i] = advance(car, road, actions[i])
        draw_frame(images[i], renderer, road, pose_of(car), palettes[i], car.frame, look_seed)
