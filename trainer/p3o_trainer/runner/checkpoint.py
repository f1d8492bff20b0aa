"""Saves and restores what a run needs to continue after it is killed."""

import time
from collections import defaultdict
from pathlib import Path

import msgspec
from safetensors import SafetensorError

from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import write_atomically
from p3o_trainer.algos.stage import Learner
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import Tensors, pack, unpack
from p3o_trainer.runner.budget import TrainState

CHECKPOINT_SECONDS = 5.0


class Checkpoint:
    def __init__(self, path: Path, agent: Agent) -> None:
        self._path, self._agent = path, agent
        self._loaded: Tensors = {}
        self._saved_at = time.perf_counter()

    @property
    def is_due(self) -> bool:
        return time.perf_counter() - self._saved_at > CHECKPOINT_SECONDS

    def save(self, state: TrainState, learner: Learner | None = None) -> None:
        self._saved_at = time.perf_counter()
        # Until a resumed stage starts, only the old checkpoint has its optimiser.
        if not self._agent.is_finite() or (state.updates and learner is None):
            return
        tensors = _named("agent", self._agent.state_dict())
        if learner:
            tensors |= _named("extras", learner.extras.state_dict())
            for number, optimiser in enumerate(learner.optimisers):
                for weight, moments in optimiser.state_dict()["state"].items():
                    tensors |= _named(f"optimiser{number}.{weight}", moments)
        write_atomically(self._path, pack(tensors, state))

    def load(self) -> TrainState:
        """Restore the agent. Call `restore` once the stage's learner exists."""
        try:
            self._loaded, header = unpack(self._path.read_bytes())
            self._agent.load_state_dict(_part("agent", self._loaded))
            return msgspec.json.decode(header, type=TrainState)
        except (SafetensorError, msgspec.DecodeError, KeyError, RuntimeError):
            message = f"{self._path} is damaged; start a new run with another --out"
            raise BadInputError(message) from None

    def restore(self, learner: Learner) -> None:
        """Put a stage that has just been started back where it was."""
        tensors, self._loaded = self._loaded, {}
        self._agent.load_state_dict(_part("agent", tensors))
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
