"""Creates a run's files, and saves and restores what it needs to continue after a kill."""

import hashlib
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace
from safetensors import SafetensorError

from p3o_teleop import __version__
from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import RUN_RECORD, atomic_output, write_atomically
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.variants import Variant
from p3o_trainer.algos.stage import Learner
from p3o_trainer.config import RunConfig
from p3o_trainer.methods import Method, describe_stages, method_of
from p3o_trainer.nets.agent import Agent
from p3o_trainer.nets.foreign import ForeignAgent
from p3o_trainer.policy_files import (
    PolicyLike,
    Tensors,
    decode_source,
    encode_policy,
    pack,
    read_policy,
    unpack,
)
from p3o_trainer.runner.budget import TrainState
from p3o_trainer.runner.devices import choose_device
from p3o_trainer.runs import RUN_FORMAT, Run, RunRecord

CHECKPOINT_SECONDS = 5.0


def create_run(
    path: Path, variant: Variant, config: RunConfig, source: PolicyLike | bytes = "source"
) -> Run:
    """Check the options, then write the whole folder or, on any error, nothing."""
    if (path / RUN_RECORD).exists():
        raise BadInputError(f"{path} exists already; choose another --out, or add --resume")
    data = source if isinstance(source, bytes) else read_policy(source)
    origin = "the source" if isinstance(source, bytes) else str(source)
    if is_plugin(origin):
        config = replace(config, source_code=origin)
    frozen = decode_source(data, origin, config.source_code)
    config = replace(config, foreign=isinstance(frozen, ForeignAgent))
    method = method_of(config, on_gpu=choose_device(config.device).type != "cpu")
    agent = untrained_agent(method, frozen, config.seed)
    record = RunRecord(
        variant=variant,
        config=config,
        source_sha256=hashlib.sha256(data).hexdigest(),
        version=__version__,
        stages=describe_stages(method),
    )
    # A link to a folder, such as one on a larger disk, is followed.
    with atomic_output(path.resolve() if path.is_symlink() else path) as draft:
        draft.mkdir()
        run = Run(draft, record)
        write_atomically(run.source, data)
        for file in (run.best, run.latest):
            write_atomically(file, encode_policy(agent, variant))
        Checkpoint(run.checkpoint, agent).save(TrainState(format=RUN_FORMAT))
        run.write(record)
    return Run(path, record)


def untrained_agent(method: Method, source: Agent, seed: int) -> Agent:
    torch.manual_seed(seed)
    return method.agent.around(source) if method.from_source else method.agent(source.config)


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
            self._agent.load_weights(_part("agent", self._loaded))
            return msgspec.json.decode(header, type=TrainState)
        except (SafetensorError, msgspec.DecodeError, KeyError, RuntimeError):
            message = f"{self._path} is damaged; start a new run with another --out"
            raise BadInputError(message) from None

    def restore(self, learner: Learner) -> None:
        """Put a stage that has just been started back where it was."""
        tensors, self._loaded = self._loaded, {}
        self._agent.load_weights(_part("agent", tensors))
        # An older version's stage may have had fewer networks.
        learner.extras.load_state_dict(_part("extras", tensors), strict=False)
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
