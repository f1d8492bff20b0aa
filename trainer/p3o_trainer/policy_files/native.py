"""Policy files: safetensors, with a checksum and what is needed to rebuild the agent."""

import re
import zlib
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import msgspec
import safetensors.torch
import torch
from msgspec import Struct
from safetensors import SafetensorError
from torch import Tensor

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.sources import SB3Checkpoint
from p3o_teleop.utils.files import PathLike, user_path
from p3o_teleop.utils.plugins import is_plugin, load_plugin
from p3o_teleop.variants import Variant, load_variant
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.agent import Agent, CloneAgent
from p3o_trainer.nets.foreign import ForeignAgent, ForeignPolicy
from p3o_trainer.nets.inverse_dynamics import InverseDynamicsAgent
from p3o_trainer.nets.prompts import PromptedAgent, RepaintedAgent
from p3o_trainer.nets.sb3 import SB3Config, SB3Policy
from p3o_trainer.nets.vae import ContentAgent
from p3o_trainer.policy_files.sb3 import read_checkpoint
from p3o_trainer.rounds import round_policy
from p3o_trainer.runs import Run, require_format

Tensors = dict[str, Tensor]


class _Outline(Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__")


class _Checked(Struct):
    crc32: int


def pack(tensors: Tensors, header: Struct) -> bytes:
    plain = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = msgspec.json.encode(msgspec.to_builtins(header) | {"crc32": _checksum(plain)}).decode()
    return safetensors.torch.save(plain, {"p3o": text})


def unpack(data: bytes) -> tuple[Tensors, str]:
    """Return the tensors, and the header as JSON."""
    tensors, text = safetensors.torch.load(data), _header_text(data)
    if msgspec.json.decode(text, type=_Checked).crc32 != _checksum(tensors):
        raise SafetensorError("its weights do not match their checksum")
    return tensors, text


def _header_text(data: bytes) -> str:
    outline = msgspec.json.decode(data[8 : 8 + int.from_bytes(data[:8], "little")], type=_Outline)
    return outline.metadata["p3o"]


def _checksum(tensors: Tensors) -> int:
    rows = (tensors[name].reshape(-1).view(torch.uint8).numpy() for name in sorted(tensors))
    return reduce(lambda crc, row: zlib.crc32(row.data, crc), rows, 0)


POLICY_FORMAT = 2
POLICY_BYTES_LIMIT = 256 * 2**20
SHIPPED_SOURCE = Path(__file__).parents[1] / "source.safetensors"
_BUILT_IN = Agent, CloneAgent, PromptedAgent, RepaintedAgent, ContentAgent, InverseDynamicsAgent
AGENTS = {agent.kind: agent for agent in _BUILT_IN}

PolicyLike = PathLike
"""A run's folder, a policy file, a Stable-Baselines3 zip, or "source". RUN@N is a run's round N."""


class Header(Struct, frozen=True, kw_only=True):
    format: int = POLICY_FORMAT
    kind: str
    config: PolicyConfig
    variant: Variant
    """The variant that it was trained to drive in."""
    score: float | None = None
    """The mean score on the selection tracks."""
    sb3: SB3Config | None = None
    """The network of a source that came from a Stable-Baselines3 checkpoint."""


class Saved(NamedTuple):
    agent: Agent
    header: Header


def kind_of(agent_class: type[Agent]) -> str:
    """A user's subclass never gets a built-in kind, which would load as the built-in class."""
    is_built_in = agent_class in (*AGENTS.values(), ForeignAgent)
    return agent_class.kind if is_built_in else f"plugin:{agent_class.__name__}"


def encode_policy(agent: Agent, variant: Variant, score: float | None = None) -> bytes:
    return pack(agent.state_dict(), _header_of(agent, variant, score))


def _header_of(agent: Agent, variant: Variant, score: float | None = None) -> Header:
    # A user's subclass has code of its own, which the file cannot stand in for.
    sb3 = agent.action_set.config if type(agent.action_set) is SB3Policy else None
    kind = kind_of(type(agent))
    return Header(kind=kind, config=agent.config, variant=variant, score=score, sb3=sb3)


def needs_code(data: bytes) -> bool:
    """Return whether a policy file can be decoded only with the FILE.py:NAME of its source."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError):  # Decoding gives the cause.
        header = msgspec.json.decode(_header_text(data), type=Header)
        return header.kind == ForeignAgent.kind and header.sb3 is None
    return False


def decode_policy(
    data: bytes,
    origin: object = "the policy",
    source: str | None = None,
    agent_class: type[Agent] | None = None,
) -> Saved:
    """Rebuild a frozen agent. Only the caller names code to run, never the file."""
    try:
        tensors, text = unpack(data)
        require_format(text, POLICY_FORMAT, origin)
        header = msgspec.json.decode(text, type=Header)
        agent = _build(header, origin, source, agent_class)
        agent.load_weights(tensors)
    except (SafetensorError, msgspec.DecodeError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise BadInputError(f"{origin} is damaged or not a p3o policy: {cause}") from None
    if not agent.is_finite():
        raise BadInputError(f"{origin} is damaged: a weight is NaN or infinite")
    return Saved(agent.requires_grad_(False), header)


def decode_source(data: bytes, origin: object, code: str | None) -> Agent:
    """Rebuild a policy that is to be a run's source, and so must have no prompt."""
    agent = decode_policy(data, origin, code).agent
    if agent.is_prompted if isinstance(agent, ForeignAgent) else agent.kind != Agent.kind:
        raise BadInputError(f"{origin} has a prompt; give the source that it was trained from")
    return agent


def _build(
    header: Header, origin: object, source: str | None, agent_class: type[Agent] | None
) -> Agent:
    if agent_class is CloneAgent and header.format == 1 and header.kind == Agent.kind:
        return CloneAgent(header.config)
    # 0.1.0 stored a user's subclass under its `kind`, whether its own or an inherited one.
    if agent_class and header.kind not in (kind_of(agent_class), agent_class.kind):
        raise BadInputError(
            f"{origin} holds an agent of the kind {header.kind}, but --method gives a "
            f"{agent_class.__name__}; name the method that trained it"
        )
    if header.kind == ForeignAgent.kind and header.sb3:
        if source is not None and not _is_checkpoint_of(header.sb3, source):
            raise BadInputError(
                f"{origin} holds its own source, which is not {source}; leave out --source"
            )
        return ForeignAgent(SB3Policy(header.sb3))
    if header.kind == ForeignAgent.kind:
        if source is None or not is_plugin(source):
            raise BadInputError(
                f"{origin} prompts a source that was trained elsewhere; "
                "name that source's code with --source FILE.py:NAME"
            )
        return ForeignAgent(load_plugin(source, ForeignPolicy))  # type: ignore[type-abstract]
    if source is not None:
        raise BadInputError(
            f"{origin} does not use a source that was trained elsewhere; leave out --source, "
            f"or score that source with p3o eval {source}"
        )
    if agent_class is None and header.kind not in AGENTS:
        raise BadInputError(
            f"{origin} holds a custom agent ({header.kind}); "
            "name the method that defines it with --method FILE.py:NAME"
        )
    return (agent_class or AGENTS[header.kind])(header.config)


def _is_checkpoint_of(config: SB3Config, source: str) -> bool:
    given = SB3Checkpoint.parse(source)
    return (
        given is not None
        and given.sha256() == config.sha256
        and given.skip in (None, config.skip)
        and given.grey in (None, config.grey)
    )


def wrap_foreign(foreign: ForeignPolicy) -> Saved:
    """Make an agent that drives as the policy does, since its prompt is not yet fitted."""
    agent, variant = ForeignAgent(foreign), load_variant(foreign.variant)
    # Without random weights, the same source always gives the same file and the same hash.
    for weight in (*agent.prompt.parameters(), *agent.road.parameters()):
        weight.detach().zero_()
    return Saved(agent, _header_of(agent, variant))


def read_policy(policy: PolicyLike) -> bytes:
    """Return the bytes of a policy file. FILE.py:NAME must give a `ForeignPolicy`."""
    if (checkpoint := SB3Checkpoint.parse(policy)) or is_plugin(policy):
        agent, header = wrap_foreign(
            read_checkpoint(checkpoint) if checkpoint else load_plugin(str(policy), ForeignPolicy)  # type: ignore[type-abstract]
        )
        return encode_policy(agent, header.variant)
    path = SHIPPED_SOURCE if policy == "source" else user_path(policy)
    if path.is_dir():
        path = Run.open(path).best
    elif not path.exists() and (named := re.fullmatch(r"(.+)@([0-9]{1,9})", str(path))):
        path = round_policy(Run.open(named[1]), int(named[2]))
    if not path.is_file():
        raise BadInputError(f'{path}: no such run or policy file; give one, or "source"')
    if path.stat().st_size > POLICY_BYTES_LIMIT:
        raise BadInputError(f"{path} is not a p3o policy: it is over {POLICY_BYTES_LIMIT:,} bytes")
    return path.read_bytes()


def load_agent(
    policy: PolicyLike, source: str | None = None, agent_class: type[Agent] | None = None
) -> Saved:
    return decode_policy(read_policy(policy), policy, source, agent_class)
