"""An agent's cars on the fast simulator: what it sees of them, and what they score."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from p3o_teleop.cores import usable_cores
from p3o_teleop.observation import EPISODE_FRAMES
from p3o_teleop.sim.batch import Simulator
from p3o_teleop.sim.physics import FRAME_COST
from p3o_teleop.variants import Variant
from p3o_teleop.variants.look import Palette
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
