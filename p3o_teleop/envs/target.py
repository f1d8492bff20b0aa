"""The interface through which the rest of the package reaches an environment.

    env = load_target("env1").make_env()
    env.reset(seed=0)
    score = sum(step.reward for step in play(env, lambda env: policy(env.observe())))

The car's pose, the track and the batched simulator are optional, so a caller must handle None.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from numpy.typing import ArrayLike

from p3o_teleop.spec import EPISODE_FRAMES, Actions, Pixels, Pose, as_actions
from p3o_teleop.variants import Variant, VariantLike, load_variant

if TYPE_CHECKING:  # These import numba, which a command such as `p3o data list` does not need.
    from p3o_teleop.sim.batch import Flags, Simulator
    from p3o_teleop.sim.track import Track

Engine = Literal["gymnasium", "fast"]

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

    def observe(self) -> Pixels:
        """Return the current 96×96 RGB frame."""
        if self._observation is None:
            self._observation = self._draw()
        return self._observation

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


@dataclass(frozen=True)
class Target(ABC):
    """An environment to drive in, adapt to or evaluate on. It can be sent to a worker process."""

    variant: Variant
    """The plain data that identify the target in stores, runs and messages."""

    @abstractmethod
    def make_env(self, engine: Engine = "gymnasium") -> TargetEnv:
        """Make a single environment. Call `reset` before anything else."""

    def make_simulator(
        self, num_envs: int, *, threads: int = 1, show_score: bool = True
    ) -> "Simulator | None":
        """Make a fast batched equivalent, if the target has one."""
        return None


class VariantTarget(Target):
    """CarRacing in a built-in or TOML variant."""

    def make_env(self, engine: Engine = "gymnasium") -> TargetEnv:
        return _FastEnv(self.make_simulator(1)) if engine == "fast" else Box2DEnv(self.variant)

    def make_simulator(
        self, num_envs: int, *, threads: int = 1, show_score: bool = True
    ) -> "Simulator":
        from p3o_teleop.sim.batch import Simulator

        return Simulator(self.variant, num_envs, threads=threads, show_score=show_score)


TargetLike = Target | VariantLike


def load_target(target: TargetLike) -> Target:
    """Accept a target, or anything that `load_variant` accepts."""
    return target if isinstance(target, Target) else VariantTarget(load_variant(target))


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
