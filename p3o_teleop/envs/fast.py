"""The fast simulator behind Gymnasium's interfaces, for one car and for many."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import InvalidAction, ResetNeeded
from gymnasium.spaces import Box, Discrete, Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from p3o_teleop.errors import BadInputError, suggest
from p3o_teleop.sim.batch import Flags, Rewards, Simulator
from p3o_teleop.sim.track import Floats, draw_track
from p3o_teleop.spec import (
    DISCRETE_ACTIONS,
    EPISODE_FRAMES,
    FPS,
    FRAME_SHAPE,
    HIGH,
    LOW,
    Actions,
    Pixels,
    as_actions,
)
from p3o_teleop.utils.processes import usable_cores
from p3o_teleop.variants import VariantLike, load_variant
from p3o_teleop.variants.effects import look_seed_for

Info = dict[str, Any]

_METADATA = {"render_modes": ["rgb_array", "state_pixels"], "render_fps": FPS}
_RENDER_SIZES = {"rgb_array": (600, 400), "state_pixels": FRAME_SHAPE[:2]}


class _Episodes:
    """A simulator with the behaviour of `CarRacing-v3`'s keywords, for both environments."""

    def __init__(
        self,
        simulator: Simulator,
        render_mode: str | None,
        *,
        verbose: bool = False,
        lap_complete_percent: float = 0.95,
        domain_randomize: bool = False,
        continuous: bool = True,
    ) -> None:
        if render_mode and render_mode not in _RENDER_SIZES:
            raise BadInputError(
                f'render_mode is "{render_mode}"; {suggest(render_mode, _RENDER_SIZES)}'
            )
        count = len(simulator.cars)
        self.simulator, self._render_mode, self._verbose = simulator, render_mode, verbose
        self._lap_share, self._continuous = lap_complete_percent, continuous
        self.action_space: Space[Any] = Box(LOW, HIGH) if continuous else Discrete(5)
        self.look_seeds = list(range(count))
        self._lap_at_start = np.zeros(count, np.bool_)
        self._surfaces = [
            _random_surfaces(np.random.default_rng()) if domain_randomize else None
            for _ in range(count)
        ]

    def start(
        self, car: int, rng: np.random.Generator, seed: int | None, options: Info | None
    ) -> None:
        self.look_seeds[car] = look_seed_for(seed, options, self.look_seeds[car])
        if self._surfaces[car] is not None and (options or {}).get("randomize", True):
            self._surfaces[car] = _random_surfaces(rng)
        track = draw_track(rng)
        if self._verbose:
            print(f"Track generation: {len(track.centres)}-tiles track")
        self.simulator.start_on(car, track, self.look_seeds[car], self._surfaces[car])
        # Gymnasium tests `lap_complete_percent` only when the first tile is first touched, and the
        # car starts on that tile.
        visited = self.simulator.cars["visited_count"][car]
        self._lap_at_start[car] = visited / len(track.centres) > self._lap_share

    def controls(self, actions: ArrayLike, shape: tuple[int, ...]) -> Actions:
        """Return (steer, gas, brake) for actions of the action space, in a batch of `shape`."""
        if self._continuous:
            return as_actions(actions, (*shape, 3))
        chosen = np.asarray(actions)
        valid = chosen.shape == shape and chosen.dtype.kind in "iu"
        if not (valid and chosen.min() >= 0 and chosen.max() < len(DISCRETE_ACTIONS)):
            raise InvalidAction(f"the action is {chosen}; give each car an integer from 0 to 4")
        controls: Actions = DISCRETE_ACTIONS[chosen]
        return controls

    def terminated(self) -> Flags:
        cars = self.simulator.cars
        terminated: Flags = cars["terminated"] | self._lap_at_start & (cars["frame"] > 0)
        return terminated

    def info(self, car: int) -> Info:
        """Return the info of a car whose episode has terminated."""
        state = self.simulator.cars[car]
        finished = state["visited_count"] == state["tile_count"] or self._lap_at_start[car]
        return {"lap_finished": bool(finished)}

    def render(self, car: int) -> Pixels | None:
        mode = self._render_mode
        return self.simulator.render(car, _RENDER_SIZES[mode]) if mode else None


def _random_surfaces(rng: np.random.Generator) -> Floats:
    """Return the ground, patch and road colours that `domain_randomize` takes from a generator."""
    road, ground = rng.uniform(0, 210, (2, 3))
    return np.array([ground, ground + 20 * (np.arange(3) == rng.integers(3)), road])


class FastCarRacing(gymnasium.Env[Pixels, Any]):
    """One car. It takes `CarRacing-v3`'s keywords."""

    metadata = _METADATA

    def __init__(
        self, variant: VariantLike = "env1", render_mode: str | None = None, **keywords: Any
    ) -> None:
        self._simulator = Simulator(load_variant(variant), 1)
        self._episodes = _Episodes(self._simulator, render_mode, **keywords)
        self.observation_space = Box(0, 255, FRAME_SHAPE, np.uint8)
        self.action_space, self.render_mode = self._episodes.action_space, render_mode

    @property
    def look_seed(self) -> int:
        return self._episodes.look_seeds[0]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Pixels, Info]:
        super().reset(seed=seed)
        self._episodes.start(0, self.np_random, seed, options)
        return self.observe(), {}

    def step(self, action: ArrayLike) -> tuple[Pixels, float, bool, bool, Info]:
        controls = self._episodes.controls(action, ())[None]
        frames, rewards, _ = self._simulator.step_and_observe(controls, np.ones(1, np.bool_))
        terminated = bool(self._episodes.terminated()[0])
        info = self._episodes.info(0) if terminated else {}
        return frames[0], float(rewards[0]), terminated, False, info

    def advance(self, action: ArrayLike) -> tuple[float, bool]:
        """Step without drawing. Return the reward and whether the episode has terminated."""
        rewards, _ = self._simulator.step(self._episodes.controls(action, ())[None])
        return float(rewards[0]), bool(self._episodes.terminated()[0])

    def observe(self) -> Pixels:
        frame: Pixels = self._simulator.observe()[0]
        return frame

    def render(self) -> Any:
        return self._episodes.render(0)


class FastCarRacingVector(VectorEnv[Pixels, NDArray[Any], NDArray[Any]]):
    """Many cars. Car i gets the episodes that `CarRacing-v3` would with `seed + i`."""

    def __init__(
        self,
        num_envs: int = 1,
        variant: VariantLike | Sequence[VariantLike] = "env1",
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        threads: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Any,
    ) -> None:
        """Make the environments.

        Args:
            num_envs: The number of cars.
            variant: One variant for all the cars, or a list with one for each.
            max_episode_steps: As in `gymnasium.make`: None means 1,000, and -1 means no limit.
            render_mode: "rgb_array" or "state_pixels".
            threads: The default is the number of cores that the process may use.
            autoreset_mode: When a car whose episode has ended starts the next one.
            keywords: `CarRacing-v3`'s keywords.
        """
        limit = EPISODE_FRAMES if max_episode_steps is None else max_episode_steps
        if num_envs < 1:
            raise BadInputError(f"num_envs is {num_envs}; give 1 or more")
        if limit < 1 and limit != -1:
            raise BadInputError(f"max_episode_steps is {limit}; give 1 or more, or -1 for no limit")
        if threads is not None and threads < 1:
            raise BadInputError(f"threads is {threads}; give 1 or more")
        modes = {mode.value: mode for mode in AutoresetMode}
        name = getattr(autoreset_mode, "value", autoreset_mode)
        if name not in modes:
            raise BadInputError(f'autoreset_mode is "{name}"; {suggest(str(name), modes)}')
        self.autoreset_mode = modes[name]
        self.metadata = _METADATA | {"autoreset_mode": self.autoreset_mode}
        self.num_envs, self.render_mode = num_envs, render_mode
        self._limit = np.inf if limit == -1 else limit

        if isinstance(variant, Sequence) and not isinstance(variant, str):
            variants = [load_variant(each) for each in variant]
        else:
            variants = [load_variant(variant)] * num_envs
        self._simulator = Simulator(variants, num_envs, threads=threads or usable_cores())
        self._episodes = _Episodes(self._simulator, render_mode, **keywords)
        self.single_observation_space = Box(0, 255, FRAME_SHAPE, np.uint8)
        self.single_action_space = self._episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._ended: Flags | None = None

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: Info | Sequence[Info | None] | None = None,
    ) -> tuple[Pixels, Info]:
        """Restart the cars, or only those that `options["reset_mask"]` marks.

        `seed` and `options` may each be a list with one entry for each car.
        """
        cars, chosen = range(self.num_envs), np.ones(self.num_envs, np.bool_)
        if seed is None or isinstance(seed, int | np.integer):
            super().reset(seed=None if seed is None else int(seed))
            seed = [None if seed is None else int(seed) + car for car in cars]
        if options is None or isinstance(options, dict):
            chosen = np.asarray((options or {}).get("reset_mask", chosen), np.bool_)
            options = [options] * self.num_envs
        for what, values in (("seeds", seed), ("options", options), ("mask entries", chosen)):
            if len(values) != self.num_envs:
                raise BadInputError(f"{len(values)} {what} for {self.num_envs} cars; give one each")
        for car in np.flatnonzero(chosen).tolist():
            if seed[car] is not None:
                self._rngs[car] = np.random.default_rng(seed[car])
            self._episodes.start(car, self._rngs[car], seed[car], options[car])
        self._ended = ~chosen & (True if self._ended is None else self._ended)
        return self._simulator.observe(), {}

    def step(self, actions: ArrayLike) -> tuple[Pixels, Rewards, Flags, Flags, Info]:
        if self._ended is None:
            raise ResetNeeded("call reset before step")
        controls = self._episodes.controls(actions, (self.num_envs,))
        for car in self._ended.nonzero()[0].tolist():
            if self.autoreset_mode is AutoresetMode.DISABLED:
                raise ResetNeeded(f"car {car} has ended its episode; reset it with reset_mask")
            self._episodes.start(car, self._rngs[car], None, None)
        frames, rewards, _ = self._simulator.step_and_observe(controls, ~self._ended)
        terminated = self._episodes.terminated()
        truncated = self._simulator.cars["frame"] >= self._limit
        self._ended = terminated | truncated
        infos: Info = {}
        for car in self._ended.nonzero()[0].tolist():
            info = self._episodes.info(car) if terminated[car] else {}
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                info = {"final_obs": frames[car].copy(), "final_info": info}
                self._episodes.start(car, self._rngs[car], None, None)
                frames[car], self._ended[car] = self._simulator.render(car), False
            infos = self._add_info(infos, info, car)
        return frames, rewards, terminated, truncated, infos

    def render(self) -> Any:
        return tuple(map(self._episodes.render, range(self.num_envs))) if self.render_mode else None
