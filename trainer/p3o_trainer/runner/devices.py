"""Chooses between the CPU and a GPU."""

import time
from functools import cache

import torch

from p3o_teleop.envs.target import load_target
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.options import Device
from p3o_teleop.utils.console import say
from p3o_trainer.algos.ppo import PPO
from p3o_trainer.algos.stage import Demonstrations
from p3o_trainer.envs.vector import Monitor, make_materials
from p3o_trainer.policy_files import load_agent

_PROBE = PPO(name="probe", trains="policy", updates=3, in_source=True, num_steps=8)


@cache
def choose_device(wanted: Device) -> torch.device:
    """With "auto", choose the device that makes a PPO update soonest, of those that can."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
    if wanted in present and not present[wanted]:
        raise BadInputError(f"torch finds no {wanted} device here; use --device auto")
    seconds = {}
    for name in (name for name, found in present.items() if found and wanted in (name, "auto")):
        try:
            seconds[name] = seconds_per_update(name)
        except Exception as error:  # Each backend has its own types of error.
            cause = f"the {name} device cannot train: {' '.join(str(error).split())[:200]}"
            if wanted == name:
                raise BadInputError(f"{cause}; use --device cpu") from None
            say(f"{cause}; it is not used")
    if seconds and wanted == "auto":
        seconds["cpu"] = seconds_per_update("cpu")
    return torch.device(min(seconds, key=seconds.__getitem__, default="cpu"))


def seconds_per_update(device: str) -> float:
    """Time real updates of a copy of the shipped source."""
    source, no_data = load_agent("source"), Demonstrations((), tuple)
    agent, target = source.agent.to(device), load_target(source.header.variant)
    learner = _PROBE.start(make_materials(agent, no_data, target, source, Monitor(), [0]))
    times = []
    for _ in range(_PROBE.updates):
        started = time.perf_counter()
        learner.update(0)
        times.append(time.perf_counter() - started)
    if not agent.is_finite():
        raise RuntimeError("an update gave NaN")
    return min(times)
