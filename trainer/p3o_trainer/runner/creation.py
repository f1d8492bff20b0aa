"""Makes a run's folder, once everything that it was given has been checked."""

import hashlib
from pathlib import Path

import torch
from msgspec.structs import replace

from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import write_atomically
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.variants import Variant
from p3o_trainer.config import RunConfig
from p3o_trainer.methods import method_of
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import PolicyLike, decode_policy, encode_policy, read_policy
from p3o_trainer.runner.budget import TrainState
from p3o_trainer.runner.checkpoint import Checkpoint
from p3o_trainer.runner.devices import choose_device
from p3o_trainer.runs import Run, RunRecord


def create_run(
    path: Path, variant: Variant, config: RunConfig, source: PolicyLike | bytes = "source"
) -> Run:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise BadInputError(f"{path} exists already; choose another --out, or add --resume")
    data = source if isinstance(source, bytes) else read_policy(source)
    origin = "the source" if isinstance(source, bytes) else str(source)
    if is_plugin(origin):
        config = replace(config, source_code=origin)
    method = method_of(config)
    choose_device(config.device)
    frozen = decode_policy(data, origin, config.source_code).agent
    if frozen.kind != Agent.kind and not config.source_code:
        raise BadInputError(f"{origin} has a prompt; a source comes from p3o pretrain")
    torch.manual_seed(config.seed)
    agent = method.agent.around(frozen) if method.from_source else method.agent(frozen.config)

    digest = hashlib.sha256(data).hexdigest()
    run = Run(path, RunRecord(variant=variant, config=config, source_sha256=digest))
    path.mkdir(parents=True, exist_ok=True)
    write_atomically(run.source, data)
    for file in (run.best, run.latest):
        write_atomically(file, encode_policy(agent, variant))
    Checkpoint(run.checkpoint, agent).save(TrainState())
    run.write(run.record)  # last, as this is what makes the folder a run
    return run
