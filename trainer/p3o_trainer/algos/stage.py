"""The interface between a stage of learning and the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from typing import Annotated, NamedTuple, Protocol

import numpy as np
import torch
from msgspec import Meta, Struct
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from p3o_teleop.errors import P3OError
from p3o_trainer.algos.optimisers import Adam
from p3o_trainer.nets.agent import Agent
from p3o_trainer.nets.painter import Painter

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]


class StepResult(NamedTuple):
    """The result of one decision, with one row per environment."""

    rewards: Tensor
    done: Tensor
    """The episode is over, and the next images are from a new one."""
    truncated: Tensor
    """The episode was ended by a time limit or a finished lap, so its value is bootstrapped."""
    final_observations: Tensor | None = None
    """The last image of each truncated episode, in order, or None if there is none."""


class Environment(Protocol):
    """A vector environment that resets itself. Target frames count against the run's budget."""

    def observe(self) -> Tensor:
        """Return uint8 images of shape (num_envs, size, size, 3)."""

    def step(self, actions: Tensor) -> StepResult:
        """Hold (steer, gas, brake) for one decision."""


class EnvironmentMaker(Protocol):
    def __call__(self, num_envs: int, render_noise: bool = False) -> Environment: ...


class DemoEpisode(NamedTuple):
    """One demonstration in order, with a row for each of its T stored frames. It is on the CPU."""

    actions: Tensor
    """The recorded float32 (steer, gas, brake), shape (T, 3), with idle, bad and agent frames."""
    drivers: NDArray[np.str_]
    """Who drove each frame: "human", "scripted", "agent" or "unknown"."""
    usable: Tensor
    """Which frames may be imitated. It excludes idle starts, and bad, trimmed or agent frames."""
    stride: int
    """Simulated frames from one row to the next."""
    frames: Callable[[ArrayLike], Tensor]
    """Decodes the given rows to uint8 frames of shape (len(rows), 96, 96, 3)."""


class Demonstrations:
    """The demonstrations as ordered `episodes`, and as flat tensors of their usable frames.

    The flat tensors are on the agent's device, and are decoded when one of them is first used.
    """

    def __init__(
        self, episodes: tuple[DemoEpisode, ...], flatten: Callable[[], tuple[Tensor, ...]]
    ) -> None:
        self.episodes, self._flat = episodes, cache(flatten)

    @property
    def images(self) -> Tensor:
        """The frames as the agent sees them, uint8 of shape (N, size, size, 3)."""
        return self._flat()[0]

    @property
    def actions(self) -> Tensor:
        """The mean action over the frames that a decision taken at each image would last."""
        return self._flat()[1]

    @property
    def on_road(self) -> Tensor:
        """Which images follow the opening zoom and, if there are rewards, are near a new tile."""
        return self._flat()[2]

    @property
    def takeovers(self) -> Tensor:
        """Which images come from an episode in which the driver took over from the agent."""
        return self._flat()[3]

    @property
    def bearings(self) -> Tensor:
        """The direction of the driven path at four distances ahead, or NaN where it is unknown."""
        return self._flat()[4]


class Materials(NamedTuple):
    agent: Agent
    demonstrations: Demonstrations
    target: EnvironmentMaker
    source: EnvironmentMaker
    randomised: EnvironmentMaker
    """The source's simulator, with a new random variant for each episode."""
    source_images: Callable[[int], Tensor]
    """Returns about that many images of the source policy driving in its own variant."""
    lusr_images: Callable[[int], list[Tensor]]
    """The same, in each of the variants env0 to env4, whatever the target is."""
    open_loop: Callable[[Tensor], Tensor]
    """From (T, 3) actions to the T + 1 rows of `Pose` that they drive, from rest, on open road."""
    painter: Callable[[], Painter]
    """Returns the module that paints a road map in the source's variant."""


class NoDataError(P3OError):
    """Raised by `Stage.start` if the demonstrations lack what it needs. The stage is skipped."""


class Fit(NamedTuple):
    """How well a stage fits demonstration frames that it did not train on."""

    value: float
    """1 is perfect, and 0 is no better than ignoring the frame."""
    problem: str | None
    """If the fit is too poor to drive on, its likely cause and what to do about it."""


def correlation(rows: Tensor, others: Tensor) -> float:
    """Return how alike two tensors are, apart from what is the same in all of their rows."""
    ours, theirs = ((each - each.mean(0)).flatten() for each in (rows, others))
    return float(nn.functional.cosine_similarity(ours, theirs, dim=0))


class Learner(ABC):
    """A running stage. A checkpoint keeps only its agent, `extras` and `optimisers`."""

    def __init__(self) -> None:
        self.extras = nn.ModuleDict()
        """Networks that only this stage needs."""
        self.optimisers: list[torch.optim.Optimizer] = []
        self.stats: dict[str, float] = {}
        """Diagnostics of the last update, which the runner logs."""
        self._rates: list[float] = []

    @abstractmethod
    def update(self, progress: float) -> float:
        """Do a fraction of a second's learning and return the loss. `progress` runs from 0 to 1."""

    def assess(self) -> Fit | None:
        """Measure the fit when the stage ends, if it can be measured without the target."""
        return None

    def picture(self) -> Tensor | None:
        """Return an RGB image of the stage's progress for the window, if it has one."""
        return None

    def optimise(self, parameters: Iterable[nn.Parameter], rate: float, muon: float = 0) -> None:
        """Train these with Adam, at a rate that falls to zero as the stage ends."""
        trained = [parameter.requires_grad_() for parameter in parameters]
        self.optimisers.append(Adam(trained, rate, muon))
        self._rates.append(rate)

    def descend(self, loss: Tensor, progress: float, max_norm: float | None = None) -> float:
        """Take one gradient step on everything that was given to `optimise`."""
        optimisers = self.optimisers[: len(self._rates)]
        for optimiser in optimisers:
            optimiser.zero_grad()
        torch.autograd.backward(loss)
        if max_norm is not None:
            trained = [each for adam in optimisers for each in adam.param_groups[0]["params"]]
            nn.utils.clip_grad_norm_(trained, max_norm)
        for optimiser, rate in zip(optimisers, self._rates, strict=True):
            optimiser.param_groups[0]["lr"] = rate * (1 - progress)
            optimiser.step()
        return loss.item()


class Stage(Struct, frozen=True, kw_only=True):
    """One step of a method. All weights are frozen but those that its learner optimises."""

    name: str
    updates: Annotated[int, Meta(ge=0)]
    """The maximum number of updates. A budget of frames or seconds can end it sooner."""
    score_every: Count | None = None
    """Updates between scores on the selection tracks. There is always one at the end."""
    patience: Count | None = None
    """End after this many scores with no gain, or half of all so far if that is more."""
    patience_from: float = float("-inf")
    """`patience` applies only once the best score is this high."""
    needed_below: float = float("inf")
    """Skip the stage if the best score is already this high."""
    needed_below_fit: float = float("inf")
    """Offline, skip the stage if the fit is already this good, and never keep a worse fit."""

    @property
    def resumable(self) -> bool:
        """Whether a checkpoint holds all of its learner's state. If not, it starts again."""
        return True

    @property
    def decisions_per_update(self) -> int:
        """Number of decisions that one update simulates."""
        return 0

    @property
    def drives_in_target(self) -> bool:
        return False

    def start(self, materials: Materials) -> Learner:
        raise NotImplementedError
