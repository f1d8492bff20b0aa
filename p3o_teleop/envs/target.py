"""The interface through which the rest of the package reaches an environment.

    env = load_target("env1").make_env()
    env.reset(seed=0)
    score = sum(step.reward for step in play(env, lambda env: policy(env.observe())))

The car's pose, the track and the batched simulator are optional, so a caller must handle None.
"""

import inspect
import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from gymnasium import Env
from gymnasium.vector.utils import CloudpickleWrapper
from numpy.typing import ArrayLike, NDArray

from p3o_teleop.envs.external import EnvPool, Hold, Reset
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import DRIVING_SEEDS, EPISODE_FRAMES, Actions, Pixels, Pose, as_actions
from p3o_teleop.utils.plugins import find_plugin, is_plugin, load_plugin
from p3o_teleop.utils.processes import usable_cores
from p3o_teleop.variants import Variant, VariantLike, load_variant

if TYPE_CHECKING:  # These import numba, which a command such as `p3o data list` does not need.
    from p3o_teleop.sim.batch import Flags, Simulator
    from p3o_teleop.sim.track import Track

Engine = Literal["gymnasium", "fast"]
ENGINE_NAMES = {"gymnasium": "Gymnasium's engine", "fast": "the fast simulator"}

_LEFT_FIELD_REWARD = -100


class Step(NamedTuple):
    """One frame of an episode. For its observation, call `observe()` on the environment."""

    action: Actions
    reward: float
    terminated: bool
    truncated: bool = False
    """Whether the environment ended the episode at a time limit of its own."""

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated

    @property
    def left_field(self) -> bool:
        """Whether the episode ended because the car drove off the playfield."""
        return self.terminated and self.reward == _LEFT_FIELD_REWARD


class TargetEnv(ABC):
    """A single environment that draws a frame only when asked, and at most once."""

    seed = look_seed = 0
    frame = 0
    """The number of steps since the last reset."""
    conversion = ""
    """What the frames were before they were converted to 96×96 RGB, such as "64×64 grey"."""
    step_seconds = 0.0
    """How long a step has lately taken, if the environment may be too slow for real time."""
    _observation: Pixels | None = None

    def reset(self, seed: int, look_seed: int | None = None) -> None:
        """Start an episode. `look_seed` (default: `seed`) fixes the variant's random effects."""
        self.seed, self.look_seed = seed, seed if look_seed is None else look_seed
        self.frame = 0
        self._observation = self._reset()

    def advance(self, action: ArrayLike) -> Step:
        """Take one step without drawing."""
        self.frame += 1
        self._observation = None
        return self._advance(as_actions(action))

    def hold(self, action: ArrayLike, frames: int) -> Iterator[Step]:
        """Repeat an action, unless the episode ends. Call `observe` only after the last step."""
        for _ in range(frames):
            yield (step := self.advance(action))
            if step.done:
                return

    def observe(self) -> Pixels:
        """Return the current 96×96 RGB frame."""
        if self._observation is None:
            self._observation = self._draw()
        return self._observation

    def picture(self) -> Pixels:
        """Return the current frame in RGB, at the size that the environment gave it."""
        return self.observe()

    @property
    def pose(self) -> Pose | None:
        """The state of the car, if the environment exposes it."""
        return None

    @property
    def track(self) -> "Track | None":
        """The track of this episode, if the environment exposes it."""
        return None

    @property
    def visited(self) -> "Flags | None":
        """Whether the car has touched each tile of the track, if the environment exposes it."""
        return None

    @abstractmethod
    def _reset(self) -> Pixels | None:
        """Start from `seed` and `look_seed`. Return the first frame if it was drawn anyway."""

    @abstractmethod
    def _advance(self, action: Actions) -> Step: ...

    @abstractmethod
    def _draw(self) -> Pixels: ...


class Box2DEnv(TargetEnv):
    """A variant on Gymnasium's engine. `unwrapped` is the CarRacing environment itself."""

    def __init__(self, variant: Variant) -> None:
        from p3o_teleop.envs.box2d import VariantCarRacing

        self.unwrapped = VariantCarRacing(variant)

    @property
    def pose(self) -> Pose:
        return self.unwrapped.pose

    @property
    def track(self) -> "Track":
        return self.unwrapped.track_layout

    @property
    def visited(self) -> "Flags":
        return self.unwrapped.visited

    def _reset(self) -> Pixels:
        return self.unwrapped.reset(seed=self.seed, options={"look_seed": self.look_seed})[0]

    def _advance(self, action: Actions) -> Step:
        return Step(action, *self.unwrapped.advance(action))

    def _draw(self) -> Pixels:
        return self.unwrapped.observe()


class _FastEnv(TargetEnv):
    """A variant on the fast simulator, as a batch of one car."""

    def __init__(self, simulator: "Simulator") -> None:
        self._simulator = simulator

    @property
    def pose(self) -> Pose:
        return self._simulator.pose(0)

    @property
    def track(self) -> "Track":
        return self._track

    def _reset(self) -> None:
        from p3o_teleop.sim.track import make_track

        self._track = make_track(self.seed)
        self._simulator.start_on(0, self._track, self.look_seed)

    def _advance(self, action: Actions) -> Step:
        rewards, terminated = self._simulator.step(action[None])
        return Step(action, float(rewards[0]), bool(terminated[0]))

    def _draw(self) -> Pixels:
        frame: Pixels = self._simulator.observe()[0]
        return frame


def pose_of(env: Any) -> Pose:
    """Read the pose of the car in an unwrapped CarRacing."""
    hull, wheels = env.car.hull, env.car.wheels
    steer, speed = wheels[0].joint.angle, hull.linearVelocity.length
    spins = [float(wheel.omega) for wheel in wheels]
    return Pose(
        *(*hull.position, hull.angle, steer, speed, hull.angularVelocity, *spins, env.reward)
    )


def visited_tiles(env: Any) -> "Flags":
    return np.array([tile.road_visited for tile in env.road])


class _ExternalEnv(TargetEnv):
    """A user's own environment. It has a pose and a track if it is built on CarRacing."""

    def __init__(self, pool: EnvPool, index: int = 0) -> None:
        self._pool, self._index = pool, index
        self._track: Track | None = None
        self._track_rows: NDArray[np.float64] | None = None

    def hold(self, action: ArrayLike, frames: int) -> Iterator[Step]:
        """Ask for all the steps at once, since a message costs about as much as a fast step."""
        command = Hold(as_actions(action), frames)
        (self._reading,) = (reading,) = self._pool.run({self._index: command})
        self._observation = None
        for left, reward in enumerate(reading.rewards, 1 - len(reading.rewards)):
            self.frame += 1
            ends = (False, False) if left else (reading.terminated, reading.truncated)
            yield Step(command.action, reward, *ends)

    def picture(self) -> Pixels:
        return self._reading.picture

    @property
    def pose(self) -> Pose | None:
        return self._reading.pose

    @property
    def track(self) -> "Track | None":
        from p3o_teleop.sim.track import track_from

        if self._track is None and self._track_rows is not None:
            self._track = track_from(self._track_rows)
        return self._track

    @property
    def visited(self) -> "Flags | None":
        return self._reading.visited

    def _reset(self) -> None:
        (self._reading,) = self._pool.run({self._index: Reset(self.seed)})
        self.conversion, self._track_rows = self._reading.conversion, self._reading.track
        self._track = None

    def _advance(self, action: Actions) -> Step:
        started = time.perf_counter()
        (self._reading,) = (reading,) = self._pool.run({self._index: Hold(action)})
        # One long pause must not slow the following steps down.
        seconds = min(time.perf_counter() - started, 2 * self.step_seconds + 0.02)
        self.step_seconds += 0.05 * (seconds - self.step_seconds)
        return Step(action, reading.rewards[0], reading.terminated, reading.truncated)

    def _draw(self) -> Pixels:
        return self._reading.frame


@dataclass(frozen=True)
class Target(ABC):
    """An environment to drive in, adapt to or evaluate on. It can be sent to a worker process."""

    variant: Variant
    """The plain data that identify the target in stores, runs and messages."""

    @abstractmethod
    def make_env(self, engine: Engine = "gymnasium", *, timed: bool = True) -> TargetEnv:
        """Make a single environment. Call `reset` before anything else.

        Unless `timed`, a CarRacing loses any time limit, so that a slow lap can be finished.
        """

    def make_envs(self, count: int, engine: Engine = "gymnasium") -> list[TargetEnv]:
        """Make several environments for one core to step in turn."""
        return [self.make_env(engine) for _ in range(count)]

    def make_simulator(
        self, num_envs: int, *, threads: int = 1, show_score: bool = True
    ) -> "Simulator | None":
        """Make a fast batched equivalent, if the target has one."""
        return None

    def check(self) -> None:
        """Raise now if the target is a user's own environment that cannot start an episode."""
        if self.variant.environment:
            self.make_env().reset(DRIVING_SEEDS.start)


class VariantTarget(Target):
    """CarRacing in a built-in or TOML variant."""

    def make_env(self, engine: Engine = "gymnasium", *, timed: bool = True) -> TargetEnv:
        return _FastEnv(self.make_simulator(1)) if engine == "fast" else Box2DEnv(self.variant)

    def make_simulator(
        self, num_envs: int, *, threads: int = 1, show_score: bool = True
    ) -> "Simulator":
        from p3o_teleop.sim.batch import Simulator

        return Simulator(self.variant, num_envs, threads=threads, show_score=show_score)


@dataclass(frozen=True)
class ExternalTarget(Target):
    """A user's own Gymnasium environment."""

    factory: bytes | None = None
    """The pickled function that makes it. It is None if only stored data named the target."""
    cores: int | None = None
    """The most processes that a pool may use. By default there is one for each core."""

    def make_env(self, engine: Engine = "gymnasium", *, timed: bool = True) -> TargetEnv:
        self.require_runnable(engine)
        return _ExternalEnv(self.make_pool(1, timed=timed))

    def make_envs(self, count: int, engine: Engine = "gymnasium") -> list[TargetEnv]:
        self.require_runnable(engine)
        pool = self.make_pool(1)
        return [_ExternalEnv(pool, index) for index in range(count)]

    def make_pool(self, num_envs: int, *, timed: bool = True) -> EnvPool:
        processes = min(num_envs, self.cores or usable_cores())
        return EnvPool(self.variant.environment, self.require_code(), processes, timed=timed)

    def require_code(self) -> bytes:
        if self.factory is None:
            raise BadInputError(
                f"this needs the environment {self.variant.environment}, and stores and runs never "
                "load code; give it with --variant if you trust the file"
            )
        return self.factory

    def require_runnable(self, engine: Engine) -> None:
        self.require_code()
        if engine == "fast":
            raise BadInputError(
                f"{self.variant.environment} has no fast simulator; leave out --engine"
            )


TargetLike = Target | VariantLike | Callable[[], Env[Any, Any]]


def load_target(target: TargetLike, given: Iterable[Target] = ()) -> Target:
    """Accept a target, FILE.py:NAME, a function that makes an environment, or a variant.

    A `Variant` may come from a store, a run or a message, so it never loads code. If it stands for
    an environment, the result can run only if it is among the targets that the user has `given`.
    """
    if isinstance(target, Target):
        return target
    if callable(target):
        return _external(*_origin(target), target)
    if isinstance(target, str | Path) and is_plugin(target):
        file, name = find_plugin(str(target))
        return _external(file, name, partial(load_plugin, f"{file.absolute()}:{name}", object))
    if isinstance(target, Env):
        raise BadInputError("give a function that makes the environment, not the environment")
    variant = load_variant(target)
    if not variant.environment:
        return VariantTarget(variant)
    return next((each for each in given if each.variant == variant), ExternalTarget(variant))


def _origin(function: Callable[..., object]) -> tuple[Path, str]:
    """Return the file and the name of a function, so that it matches its FILE.py:NAME."""
    if isinstance(function, partial):
        return _origin(function.func)
    named = function if hasattr(function, "__name__") else type(function)
    with suppress(TypeError, OSError):  # A class that was typed at a prompt has no file.
        return Path(inspect.getfile(named)), named.__name__
    return Path("__main__.py"), named.__name__


def _external(file: Path, name: str, factory: Callable[[], object]) -> ExternalTarget:
    # The variant's name has no ".py", so it can never be taken for code to run.
    variant = Variant(f"{file.stem}:{name}"[-100:], environment=f"{file.name}:{name}"[-100:])
    try:
        return ExternalTarget(variant, pickle.dumps(CloudpickleWrapper(factory)))
    except (pickle.PicklingError, TypeError) as error:
        raise BadInputError(
            f"{name} cannot be sent to another process ({error}); "
            "make the environment inside the function"
        ) from None


Driver = Callable[[TargetEnv], ArrayLike | None]
"""Returns the next action, or None to stop. It calls `observe()` if it needs the frame."""


def play(env: TargetEnv, driver: Driver, max_frames: int | None = EPISODE_FRAMES) -> Iterator[Step]:
    """Yield each step of a reset environment until the episode ends or the driver stops."""
    while (max_frames is None or env.frame < max_frames) and (action := driver(env)) is not None:
        yield (step := env.advance(action))
        if step.done:
            return


def replay(env: TargetEnv, actions: Iterable[ArrayLike]) -> Iterator[Step]:
    """Play recorded actions, with no time limit. It stops early if the episode ends."""
    remaining = iter(actions)
    return play(env, lambda _: next(remaining, None), max_frames=None)
