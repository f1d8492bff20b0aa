"""The child process of an `EnvPool`. It assumes only Gymnasium's API, and checks what it gets."""

import math
import pickle
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.box2d.car_racing import CarRacing
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from p3o_teleop.envs.external import Hold, Reading, Reset
from p3o_teleop.envs.frames import as_rgb, convert_frame
from p3o_teleop.envs.target import pose_of, visited_tiles
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import FPS, HIGH, LOW
from p3o_teleop.utils.processes import Parent, Pickled

Env = gymnasium.Env[Any, Any]


def _prepare(env: object, *, timed: bool) -> Env:
    if not isinstance(env, gymnasium.Env):
        raise BadInputError(f"it returned a {type(env).__name__}; return one gymnasium.Env")
    space = env.action_space
    if not (isinstance(space, Box) and space.shape == (3,)) or (
        space.is_bounded() and not np.allclose([space.low, space.high], [LOW, HIGH])
    ):
        raise BadInputError(
            f"its action space is {space}; it must be CarRacing's continuous one, "
            "with steer from -1 to 1, and gas and brake from 0 to 1"
        )
    return env if timed or not isinstance(env.unwrapped, CarRacing) else _without_time_limit(env)


def _without_time_limit(env: Env) -> Env:
    if isinstance(env, gymnasium.Wrapper):
        env.env = _without_time_limit(env.env)
    return env.env if isinstance(env, TimeLimit) else env


def _follow(env: Env, command: Reset | Hold) -> Reading:
    base = env.unwrapped if isinstance(env.unwrapped, CarRacing) else None
    rewards: list[float] = []
    terminated = truncated = False
    if isinstance(command, Reset):
        observation, _ = _unpack(env.reset(seed=command.seed), "reset", "observation", "info")
    else:
        started = base.t if base else 0
        while len(rewards) < command.frames and not (terminated or truncated):
            names = "observation", "reward", "terminated", "truncated", "info"
            step = _unpack(env.step(command.action.copy()), "step", *names)
            observation, reward, terminated, truncated, _ = step
            rewards.append(np.asarray(reward, float).item())
            if not math.isfinite(rewards[-1]):
                raise BadInputError(f"step() returned the reward {reward}; give finite rewards")
        if base and (skip := round((base.t - started) * FPS / len(rewards))) > 1:
            raise BadInputError(f"each step takes {skip} frames; remove the frame skip")
    picture, (frame, conversion) = as_rgb(observation)[0], convert_frame(observation)
    reading = Reading(picture, frame, conversion, rewards, bool(terminated), bool(truncated))
    if base is None:
        return reading
    track = np.array(base.track) if isinstance(command, Reset) else None
    return reading._replace(pose=pose_of(base), visited=visited_tiles(base), track=track)


def _unpack(result: object, call: str, *names: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or len(result) != len(names):
        raise BadInputError(f"{call}() must return ({', '.join(names)}), as in Gymnasium")
    return result


def _one_line(name: str, error: Exception) -> P3OError:
    if isinstance(error, P3OError):
        return (BadInputError if isinstance(error, BadInputError) else P3OError)(f"{name}: {error}")
    calls = traceback.extract_tb(error.__traceback__)
    own = [each for each in calls if Path(each.filename).name == name.rpartition(":")[0]]
    last, cause = (own or calls)[-1], " ".join(str(error).split())
    place = f"line {last.lineno} of {Path(last.filename).name}"
    return P3OError(f"{name} raised {type(error).__name__} at {place}: {cause}")


def main() -> None:
    parent = Parent(Pickled)
    sys.stdout = sys.stderr
    batches = iter(lambda: parent.receive(wait=True), [])
    messages = (pickle.loads(message.data) for batch in batches for message in batch)
    name, sys.path[:], factory, timed = next(messages)
    envs: dict[int, Env] = {}
    for index, command in messages:
        # An idle process closes its environments when its parent goes. A busy one may be hung.
        parent.saves_on_exit = False
        try:
            if parent.gone.is_set():
                break
            if index not in envs:
                envs[index] = _prepare(pickle.loads(factory)(), timed=timed)
            reply: Reading | P3OError = _follow(envs[index], command)
        except Exception as error:
            reply = _one_line(name, error)
        parent.saves_on_exit = True
        parent.send(Pickled.of(reply))
    for env in envs.values():
        with suppress(Exception):
            env.close()


if __name__ == "__main__":
    main()
