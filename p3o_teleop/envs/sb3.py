"""The fast simulator as a Stable-Baselines3 `VecEnv`. Nothing else imports this module."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from p3o_teleop.envs.fast import FastCarRacingVector
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import Pixels


def make_vec_env(n_envs: int = 1, seed: int | None = None, **keywords: Any) -> VecEnv:
    """Return a batched replacement for Stable-Baselines3's `make_vec_env("CarRacing-v3", ...)`.

    `keywords` are those of the Gymnasium vector environment, such as `variant` or `continuous`.
    """
    env = FastCarRacingVecEnv(n_envs, **keywords)
    env.seed(seed)
    return VecMonitor(env)


class FastCarRacingVecEnv(VecEnv):  # type: ignore[misc]
    """Steps and draws all its cars in one call. The cars share one set of attributes."""

    def __init__(
        self, n_envs: int = 1, render_mode: str | None = "rgb_array", **keywords: Any
    ) -> None:
        self._env = env = FastCarRacingVector(
            n_envs, render_mode=render_mode, autoreset_mode=AutoresetMode.SAME_STEP, **keywords
        )
        super().__init__(n_envs, env.single_observation_space, env.single_action_space)
        self.metadata |= {"render_fps": env.metadata["render_fps"]}

    def reset(self) -> Pixels:
        frames, _ = self._env.reset(seed=self._seeds, options=self._options)
        self._reset_seeds()
        self._reset_options()
        return frames

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        frames, rewards, terminated, truncated, batched = self._env.step(self._actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [
            {"TimeLimit.truncated": timed_out} for timed_out in (truncated & ~terminated).tolist()
        ]
        for car in np.flatnonzero(dones):
            infos[car]["terminal_observation"] = batched["final_obs"][car]
            if terminated[car]:
                infos[car]["lap_finished"] = bool(batched["final_info"]["lap_finished"][car])
        return frames, rewards.astype(np.float32), dones, infos

    def get_images(self) -> list[Pixels | None]:
        return list(self._env.render() or [None] * self.num_envs)

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        name = f"single_{attr_name}" if attr_name.endswith("_space") else attr_name
        return [getattr(self._env, name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise BadInputError(f"cannot set {attr_name} on a batch of cars; pass it to make_vec_env")

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        raise BadInputError(
            f"cannot call {method_name} on one car of a batch; for separate environments, give"
            ' "p3o_teleop:P3O/CarRacingFast-v0" to Stable-Baselines3\'s own make_vec_env'
        )

    def env_is_wrapped(
        self,
        wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]],
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
