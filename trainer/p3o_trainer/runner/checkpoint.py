"""What it takes to go on with a run after a kill."""

from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import Struct
from safetensors import SafetensorError

from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import write_atomically
from p3o_trainer.algos.stage import Learner
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import Tensors, pack, unpack


class Spent(Struct):
    seconds: float = 0.0
    frames: int = 0


class TrainState(Struct):
    """How far a run has come."""

    spent: Spent = msgspec.field(default_factory=Spent)
    snapshots: int = msgspec.field(default=0, name="lessons")
    """How many of the run's lessons it has taken up."""
    stage: int = -1
    """Counts the method's stages from 0. Before them, the agent is scored as it starts."""
    spent_before_stage: Spent = msgspec.field(default_factory=Spent)
    seconds_renewed_at: float = 0.0
    """When it had last finished, if a lesson has come since. Its seconds count from there."""
    updates: int = 0
    updates_scored: int = 0
    """How many of this stage's updates had been made at its last score."""
    scores: int = 0
    last_gain: int = 0
    """Which of this stage's scores last gained."""


def save_checkpoint(
    path: Path, train_state: TrainState, agent: Agent, learner: Learner | None
) -> None:
    tensors = _named("agent", agent.state_dict())
    if learner:
        tensors |= _named("extras", learner.extras.state_dict())
        for number, optimiser in enumerate(learner.optimisers):
            for weight, state in optimiser.state_dict()["state"].items():
                tensors |= _named(f"optimiser{number}.{weight}", state)
    write_atomically(path, pack(tensors, train_state))


def load_checkpoint(path: Path, agent: Agent) -> tuple[TrainState, Tensors]:
    """Restores the agent. The tensors are for `restore`."""
    try:
        tensors, header = unpack(path.read_bytes())
        agent.load_state_dict(_part("agent", tensors))
        return msgspec.json.decode(header, type=TrainState), tensors
    except (SafetensorError, msgspec.DecodeError, KeyError, RuntimeError):
        raise BadInputError(f"{path} is damaged; start a new run with another --out") from None


def restore(agent: Agent, learner: Learner, tensors: Tensors) -> None:
    """Put a stage that has just been started back where it was."""
    agent.load_state_dict(_part("agent", tensors))
    learner.extras.load_state_dict(_part("extras", tensors))
    for number, optimiser in enumerate(learner.optimisers):
        state: dict[int, Tensors] = defaultdict(dict)
        for name, tensor in _part(f"optimiser{number}", tensors).items():
            weight, key = name.split(".")
            # The fused optimiser needs each moment laid out in memory as its weight is.
            like = optimiser.param_groups[0]["params"][int(weight)].detach()
            is_moment = tensor.shape == like.shape
            state[int(weight)][key] = like.clone().copy_(tensor) if is_moment else tensor
        optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})


def _named(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _part(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}."
    return {name[len(start) :]: each for name, each in tensors.items() if name.startswith(start)}
