"""The vector environments that learners see: images in, shaped rewards out."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from p3o_teleop.sim.batch import Simulator
from p3o_teleop.sim.physics import FRAME_COST
from p3o_teleop.spec import (
    EPISODE_FRAMES,
    TRAINING_SEEDS,
)
from p3o_teleop.utils.processes import usable_cores
from p3o_teleop.variants import Variant
from p3o_teleop.variants.look import CAR, EVEN_KERB, ROAD, Palette
from p3o_trainer.algos.stage import StepResult
from p3o_trainer.nets.agent import Agent
from p3o_trainer.nets.images import stack_onto, to_images


class Cars:
    def __init__(self, variant: Variant, agent: Agent, count: int) -> None:
        threads = usable_cores() if agent.device.type != "cpu" else 1
        self.config, self.device = agent.config, agent.device
        self.simulator = Simulator(
            variant, count, threads=threads, show_score=self.config.sees_score
        )
        self.state = self.simulator.cars
        self._images: Tensor | None = None

    def see(self, palettes: Palette | None = None) -> Tensor:
        """Once for each decision."""
        images = to_images(self.simulator.observe(palettes), self.config)
        first = torch.from_numpy(self.state["frame"] == 0)
        self._images = stack_onto(self._images, images, first, self.config.stack)
        return self._images.to(self.device)

    def redraw_in(self, variant: Variant) -> Tensor:
        return to_images(self.simulator.observe_in(variant), self.config).to(self.device)

    def drive(self, actions: Tensor, frames: int) -> NDArray[np.float64]:
        return self.simulator.step(actions.cpu().numpy(), frames)[0]

    def stalled_for(self, frames: int) -> NDArray[np.bool_]:
        stalled: NDArray[np.bool_] = self.state["frame"] - self.state["last_tile_frame"] > frames
        return stalled


def drive_tracks(
    agent: Agent, variant: Variant, tracks: Sequence[int], give_up_after: int = EPISODE_FRAMES
) -> tuple[NDArray[np.float64], int]:
    """The unshaped score of one standard episode on each track, and the frames that it took.

    A car that finds no new tile for `give_up_after` frames is scored as if it never did again.
    """
    cars = Cars(variant, agent, len(tracks))
    for car, seed in enumerate(tracks):
        cars.simulator.start(car, seed, look_seed=seed)
    scores, state = np.zeros(len(tracks)), cars.state
    for frame in range(0, EPISODE_FRAMES, agent.config.repeat):
        frames = min(agent.config.repeat, EPISODE_FRAMES - frame)
        scores += cars.drive(agent.act(cars.see()), frames)
        stalled = cars.stalled_for(give_up_after) & ~state["terminated"]
        scores -= stalled * FRAME_COST * (EPISODE_FRAMES - state["frame"])
        state["terminated"] |= stalled
        if state["terminated"].all():
            break
    return scores, int(state["frame"].sum())


OFF_ROAD_COST = 0.25
"""For each wheel off the road on each frame. It keeps a margin from where tiles are missed."""
MISTAKE_COST = 60.0
"""For each run of tiles missed, and for stalling, which would otherwise be a refuge from that."""
STALL_FRAMES = 60
"""A training episode ends after this long with no new tile."""
REWARD_SCALE = 1 / 50
RENDER_NOISE = 12
"""The most levels by which the ground, patches and road vary from frame to frame."""


class Arena(Cars):
    """An endless series of training tracks."""

    def __init__(
        self,
        variant: Variant,
        agent: Agent,
        count: int,
        rng: np.random.Generator,
        render_noise: bool = False,
        spend: Callable[[int], None] = lambda frames: None,
    ) -> None:
        super().__init__(variant, agent, count)
        self._rng, self._render_noise, self._spend = rng, render_noise, spend
        self._seen: Tensor | None = None
        self._track_seeds = [0] * count
        self._recent: deque[tuple[float, int]] = deque(maxlen=200)
        for car in range(count):
            self._start(car)

    def observe(self) -> Tensor:
        if self._seen is None:
            self._seen = self.see(self._noisy_palettes() if self._render_noise else None)
        return self._seen

    def step(self, actions: Tensor) -> StepResult:
        state, self._seen = self.state, None
        skips, frames = state["skips"].copy(), state["frame"].sum()
        rewards = self.drive(actions, self.config.repeat)
        self._spend(int(state["frame"].sum() - frames))
        rewards -= MISTAKE_COST * (state["skips"] - skips)
        rewards -= OFF_ROAD_COST * self.config.repeat * (state["on_road"] == 0).sum(axis=1)

        # Nothing in the image shows that a lap is nearly over, so its end must not look like harm.
        share_visited = state["visited_count"] / state["tile_count"]
        out_of_time = state["frame"] >= EPISODE_FRAMES
        ended = state["terminated"] | out_of_time | self.stalled_for(STALL_FRAMES)
        truncated = ended & (out_of_time | (share_visited > 0.95))
        rewards -= MISTAKE_COST * (ended & ~truncated)
        for car in np.flatnonzero(ended).tolist():
            self._recent.append((state["score"][car], self._track_seeds[car]))
            self._start(car)
        columns = (REWARD_SCALE * rewards).astype(np.float32), ended, truncated
        return StepResult(*(torch.from_numpy(column).to(self.device) for column in columns))

    def worst_tracks(self) -> tuple[int, ...]:
        return tuple(seed for _, seed in sorted(self._recent)[:5])

    def _start(self, car: int) -> None:
        seed = int(self._rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop))
        self._track_seeds[car] = seed
        self.simulator.start(car, seed, look_seed=seed)

    def _noisy_palettes(self) -> Palette:
        """Without this a policy can depend on exact levels, which differ between machines."""
        palettes, uniform = self.simulator.palettes.copy(), self._rng.uniform
        count = len(palettes)
        palettes[:, : ROAD + 1] += uniform(-RENDER_NOISE, RENDER_NOISE, (count, ROAD + 1, 3))
        palettes[:, CAR] = uniform(0, 255, (count, 3))
        road = palettes[:, ROAD : ROAD + 1]
        palettes[:, EVEN_KERB:] += uniform(0, 1, (count, 2, 1)) * (road - palettes[:, EVEN_KERB:])
        return palettes.clip(0, 255)
