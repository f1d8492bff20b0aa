"""The fast simulator behind Gymnasium's interfaces, for one car and for many."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from p3o_teleop.errors import BadInputError
from p3o_teleop.sim.batch import Flags, Rewards, Simulator
from p3o_teleop.sim.track import draw_track
from p3o_teleop.spec import EPISODE_FRAMES, FPS, FRAME_SHAPE, HIGH, LOW, Actions, Pixels, as_actions
from p3o_teleop.utils.processes import usable_cores
from p3o_teleop.variants import VariantLike, load_variant
from p3o_teleop.variants.effects import look_seed_for

Info = dict[str, Any]
_METADATA = {"render_modes": ["rgb_array"], "render_fps": FPS}


def _spaces() -> tuple[Any, Any]:
    return Box(0, 255, FRAME_SHAPE, np.uint8), Box(LOW, HIGH)


def _laps_finished(simulator: Simulator) -> Flags:
    finished: Flags = simulator.cars["visited_count"] == simulator.cars["tile_count"]
    return finished


class FastCarRacing(gymnasium.Env[Pixels, Actions]):
    metadata = _METADATA

    def __init__(self, variant: VariantLike = "env1", render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = _spaces()
        self.render_mode, self.look_seed = render_mode, 0
        self._simulator = Simulator(load_variant(variant), 1)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Pixels, Info]:
        super().reset(seed=seed)
        self.look_seed = look_seed_for(seed, options, self.look_seed)
        self._simulator.start_on(0, draw_track(self.np_random), self.look_seed)
        return self.observe(), {}

    def step(self, action: ArrayLike) -> tuple[Pixels, float, bool, bool, Info]:
        reward, terminated = self.advance(action)
        info = {"lap_finished": bool(_laps_finished(self._simulator)[0])} if terminated else {}
        return self.observe(), reward, terminated, False, info

    def advance(self, action: ArrayLike) -> tuple[float, bool]:
        """Step without drawing; the reward, and whether the episode has terminated."""
        rewards, terminated = self._simulator.step(as_actions(action)[None])
        return float(rewards[0]), bool(terminated[0])

    def observe(self) -> Pixels:
        frame: Pixels = self._simulator.observe()[0]
        return frame

    def render(self) -> Any:
        return self.observe() if self.render_mode else None


class FastCarRacingVector(VectorEnv[Pixels, Actions, NDArray[Any]]):
    """Car i gets the tracks that `CarRacing-v3` would with seed + i, episode after episode."""

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        variant: VariantLike = "env1",
        max_episode_steps: int = EPISODE_FRAMES,
        render_mode: str | None = None,
        threads: int | None = None,
    ) -> None:
        """`threads` defaults to the cores that the process may use."""
        if num_envs < 1:
            raise BadInputError(f"num_envs is {num_envs}; give 1 or more")
        self.num_envs, self.render_mode, self._limit = num_envs, render_mode, max_episode_steps
        self.single_observation_space, self.single_action_space = _spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        threads = threads or usable_cores()
        self._simulator = Simulator(load_variant(variant), num_envs, threads=threads)
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._look_seeds = list(range(num_envs))
        self._ended: Flags | None = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Pixels, Info]:
        """`options["reset_mask"]` restarts only some of the cars."""
        cars = range(self.num_envs)
        if seed is None or isinstance(seed, int | np.integer):
            super().reset(seed=seed)
            seed = [None if seed is None else int(seed) + car for car in cars]
        if len(seed) != self.num_envs:
            raise BadInputError(f"{len(seed)} seeds for {self.num_envs} cars; give one each")
        chosen = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        for car in np.flatnonzero(chosen).tolist():
            self._start(car, seed[car], options)
        self._ended = ~chosen & (True if self._ended is None else self._ended)
        return self._simulator.observe(), {}

    def step(self, actions: Actions) -> tuple[Pixels, Rewards, Flags, Flags, Info]:
        if self._ended is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        for car in np.flatnonzero(self._ended).tolist():
            self._start(car)
        frames, rewards, terminated = self._simulator.step_and_observe(actions, ~self._ended)
        truncated = self._simulator.cars["frame"] >= self._limit
        self._ended = terminated | truncated
        info: Info = {}
        if terminated.any():
            finished = _laps_finished(self._simulator)
            info = {"lap_finished": finished, "_lap_finished": terminated.copy()}
        return frames, rewards, terminated, truncated, info

    def render(self) -> Any:
        return tuple(self._simulator.observe()) if self.render_mode else None

    def _start(self, car: int, seed: int | None = None, options: Info | None = None) -> None:
        if seed is not None:
            self._rngs[car] = np.random.default_rng(seed)
        self._look_seeds[car] = look_seed_for(seed, options, self._look_seeds[car])
        self._simulator.start_on(car, draw_track(self._rngs[car]), self._look_seeds[car])
