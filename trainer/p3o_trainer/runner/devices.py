"""Chooses between the CPU and a GPU."""

import time
from functools import cache

import torch
from msgspec.structs import replace

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import Device
from p3o_trainer.algos.ppo import PPO
from p3o_trainer.config import PolicyConfig, RunConfig
from p3o_trainer.methods import Method
from p3o_trainer.nets.agent import Agent

_GPU_WIDTH = 4


@cache
def choose_device(wanted: Device) -> torch.device:
    """With "auto", whichever device does a sample of PPO's work soonest."""
    present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
    candidates = [name for name, found in present.items() if found and wanted in (name, "auto")]
    if not candidates:
        raise BadInputError(f"torch finds no {wanted} device here; use --device auto")
    return torch.device(min(candidates, key=_seconds_on) if candidates[1:] else candidates[0])


def suited_to(device: torch.device, method: Method, config: RunConfig) -> Method:
    """A GPU takes no longer over larger batches, so PPO gets them where frames are not counted."""
    if device.type == "cpu" or config.frames or config.settings:
        return method
    stages = (
        replace(
            each,
            num_envs=_GPU_WIDTH * each.num_envs,
            minibatch_size=_GPU_WIDTH * each.minibatch_size,
        )
        if isinstance(each, PPO)
        else each
        for each in method.stages
    )
    return replace(method, stages=tuple(stages))


def _seconds_on(device: str) -> float:
    config = PolicyConfig()
    agent = Agent(config).to(device)
    images = torch.zeros((256, config.size, config.size, 3), dtype=torch.uint8)
    times = []
    for _ in range(4):
        started = time.perf_counter()
        for _ in range(2):
            agent.act(images[:64].to(device)).cpu()
        loss = agent.forward((images.to(device),))[1].sum()
        torch.autograd.backward(loss)
        loss.item()
        times.append(time.perf_counter() - started)
    return min(times)
