"""Trains the gauge estimator that ships with the package.

    python scripts/train_gauges.py trainer/p3o_trainer/gauges.safetensors

It learns from rough paintings of the source's own variant, with the faults that a prompt fitted
to one lap has. It sees no other variant.
"""

import sys
from itertools import count

import numpy as np
import safetensors.torch
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad, smooth_l1_loss

from p3o_teleop.envs.target import load_target
from p3o_teleop.spec import TRAINING_SEEDS, Pixels
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.config import PolicyConfig
from p3o_trainer.envs.source import painter_for
from p3o_trainer.envs.vector import VecEnv
from p3o_trainer.nets.agent import Agent
from p3o_trainer.nets.painter import GAUGE_RANGES, GAUGES, GaugeEstimator, coarse
from p3o_trainer.nets.road import OVERHEAD, OVERHEAD_CAMERA, project, with_straight_start
from p3o_trainer.policy_files import load_agent

SOURCE = BUILT_IN["env0"]
FAULTS = 11
"""An episode's random numbers: whether it is painted, its severity, 6 for the camera, 3 more."""


class RoughAgent(Agent):
    """Sees the real frames in some episodes, and faulty paintings of them in the others."""

    state_size = 1 + FAULTS + GaugeEstimator.state_size
    painted_share = 0.0

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.painter = painter_for(SOURCE, config)

    def preprocess(self, frames: Pixels, actions: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        images, state = super().preprocess(frames, actions, state)
        elapsed, faults, memory = state.split_with_sizes([1, FAULTS, GaugeEstimator.state_size], 1)
        faults = torch.where(elapsed == 0, torch.rand_like(faults), faults)
        road = with_straight_start(spoiled(road_in(images), faults), OVERHEAD, elapsed)
        gauges, memory = self.painter.gauges.step(road, actions, self.config.repeat, memory)
        self.latest_maps = coarse(road)
        painted = self.painter(pad(road, (0, 0, 0, 6)), gauges)
        images = torch.where(faults[:, 0, None, None, None] < self.painted_share, painted, images)
        return images, torch.cat([elapsed + self.config.repeat, faults, memory], 1)


def road_in(images: Tensor) -> Tensor:
    """In the source's variant, only the road and the car have little red."""
    red = images[:, : len(OVERHEAD), :, 0].float()
    road = ((SOURCE.ground[0] - 14 - red) / (SOURCE.ground[0] - SOURCE.road[0] - 28)).clamp(0, 1)
    under_car = road[:, 33:39, 21:22].minimum(road[:, 33:39, 26:27])
    road[:, 33:39, 22:26] = road[:, 33:39, 22:26].maximum(under_car)
    return road


def spoiled(road: Tensor, faults: Tensor) -> Tensor:
    """Add a camera error, a wrong width, blur, and blotches that change from frame to frame."""
    severity, signed = faults[:, 1, None, None], 2 * faults[:, 2:] - 1
    error = signed[:, :6].view(-1, 3, 2) * severity * torch.tensor([[0.09], [0.09], [1.6]])
    points = OVERHEAD + (pad(OVERHEAD, (0, 1), value=1.0).flatten(0, 1) @ error).view(-1, 42, 48, 2)
    pixels = project(OVERHEAD_CAMERA, points)
    road = grid_sample(road[:, None], pixels, padding_mode="border", align_corners=False)
    blurred = avg_pool2d(road, 9, 1, 4, count_include_pad=False)[:, 0]
    blotches = interpolate(torch.randn(len(road), 1, 7, 8), scale_factor=6, mode="bilinear")[:, 0]
    width, blur, noise = signed[:, 6:, None, None].unbind(1)
    level = torch.lerp(road[:, 0], blurred, 0.55 + 0.45 * blur) - 0.5
    level += severity * (0.25 * width + 0.55 * noise.relu() * blotches)
    return (9 * level).sigmoid()


def collect(agent: RoughAgent, cars: int, rng: np.random.Generator) -> list[Tensor]:
    """Drive with slips, speed limits and shaky controls, as people and other policies do.

    Returns the estimator's inputs, the true gauges, and which cars are still running.
    """
    seeds = (int(rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop)) for _ in count())
    env, repeat = VecEnv(load_target(SOURCE), agent, cars, seeds), agent.config.repeat
    slip_rate = rng.choice([0, 0.002, 0.008, 0.015], cars) * repeat
    limit = np.where(rng.random(cars) < 0.6, np.inf, rng.uniform(25, 100, cars))
    shake = (rng.random(cars) * (rng.random(cars) < 0.3))[:, None] * [0.1, 0.4, 0.05]
    actions, slips, slip_frames = torch.zeros(cars, 3), np.zeros((cars, 3)), np.zeros(cars)
    rows = []
    for _ in range(160):
        chosen = agent.act(env.observe()).numpy()
        true = torch.tensor([env.simulator.pose(car) for car in range(cars)])[:, GAUGES]
        running = torch.tensor(~env.state["terminated"])
        maps = agent.latest_maps
        rows.append((maps, actions, torch.full((cars, 1), float(repeat)), true, running))

        chosen[true[:, 0].numpy() > limit, 1] = 0
        starts = rng.random(cars) < slip_rate
        slip_frames = np.where(starts, rng.integers(2, 20, cars), slip_frames - repeat)
        controls = (-1, -0.2, 0, 0.2, 1), (0, 0.2, 1), (0, 0, 0, 0.8, 1)
        slips[starts] = np.column_stack([rng.choice(each, cars) for each in controls])[starts]
        chosen = np.where(slip_frames[:, None] > 0, slips, rng.normal(chosen, shake))
        actions = torch.tensor(chosen.clip([-1, 0, 0], 1)).float()
        env.advance(actions, repeat)
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def train_gauges(out: str) -> None:
    """After the first round the policy drives by the estimates, so they meet their own errors."""
    rng, estimator, batches = np.random.default_rng(0), GaugeEstimator(), []
    weights, ranges = torch.tensor([2.0, 1, 1, 1, 1, 1, 3]), torch.tensor(GAUGE_RANGES)
    policy = load_agent("source").agent
    for number, steps in enumerate((600, 800, 800, 1800)):
        for repeat, cars in ((4, 256), (4, 256), (4, 256), (2, 96), (1, 32)):
            agent = RoughAgent(replace(policy.config, repeat=repeat))
            agent.policy, agent.painter.gauges = policy.policy, estimator
            agent.painted_share = 1.0 if number else 0.0
            batches.append(collect(agent, cars, rng))
        maps, actions, repeats, true, running = (
            torch.cat(c, 1) for c in zip(*batches, strict=True)
        )
        adam = torch.optim.Adam(estimator.parameters(), fused=True)
        for step in range(steps):
            adam.param_groups[0]["lr"] = 5e-3 * min(2 * (1 - step / steps), 1)
            cars = torch.randint(maps.shape[1], (48,))
            start = torch.zeros(len(cars), estimator.state_size)
            gauges, _ = estimator(maps[:, cars], actions[:, cars], repeats[:, cars], start)
            errors = smooth_l1_loss(
                gauges / ranges, true[:, cars] / ranges, reduction="none", beta=0.05
            )
            adam.zero_grad()
            (errors * weights * running[:, cars, None]).mean().backward()
            nn.utils.clip_grad_norm_(estimator.parameters(), 0.5)
            adam.step()
        print(f"round {number}: mean errors {(gauges - true[:, cars]).abs().mean((0, 1)).tolist()}")
    safetensors.torch.save_file(estimator.state_dict(), out)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    train_gauges(sys.argv[1])
