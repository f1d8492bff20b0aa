"""Exports an agent as one ONNX graph, which is called on every frame."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FRAME_SHAPE
from p3o_teleop.utils.files import PathLike, atomic_output, user_path
from p3o_teleop.utils.plugins import is_plugin
from p3o_trainer.evaluation.policy import load_policy
from p3o_trainer.nets.agent import Agent, Observation
from p3o_trainer.policy_files.native import PolicyLike

OPSET = 18


class _EveryFrame(nn.Module):
    """An agent whose memory is one vector.

    The vector holds the count of frames, the held action, the agent's state and, if it stacks
    images, its last images. Between decisions only the count changes.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent, blank = agent, torch.zeros(1, *FRAME_SHAPE, dtype=torch.uint8)
        images = agent.observe(blank, torch.zeros(1, 3), torch.tensor([True]), None).images
        self.stack_shape = images.shape if agent.config.stack > 1 else None
        self.sizes = [1, 3, agent.state_size, images.numel() if self.stack_shape else 0]

    def forward(self, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        count, action, recurrent, images = state[None].split_with_sizes(self.sizes, 1)
        last = Observation(images.view(self.stack_shape or (1, 0)).byte(), recurrent)
        seen = self.agent.observe(frame[None], action, count[0] == 0, last)
        parts = [self.agent.act(seen.images).float(), seen.state]
        parts += [seen.images.float().flatten(1)] if self.stack_shape else []
        decides = count[0] % self.agent.config.repeat == 0
        kept = torch.where(decides, torch.cat(parts, 1)[0], state[1:])
        return kept[:3], torch.cat([count[0] + 1, kept])


def export(
    policy: PolicyLike, out: PathLike, *, source: str | None = None, method: str | None = None
) -> int:
    """Write a policy as ONNX, as `p3o export` does, and return the length of its `state`."""
    if not find_spec("onnxscript"):
        raise BadInputError("exporting needs ONNX Script; run `pip install onnxscript`")
    if is_plugin(policy):
        source = source or str(policy)
    with atomic_output(user_path(out)) as draft:
        module = _EveryFrame(load_policy(policy, source, method).agent).eval()
        _fix_flags(module)
        inputs = torch.zeros(FRAME_SHAPE, dtype=torch.uint8), torch.zeros(sum(module.sizes))
        try:
            with _tracing():
                program = torch.onnx.export(
                    module,
                    inputs,
                    input_names=["frame", "state"],
                    output_names=["action", "next_state"],
                    opset_version=OPSET,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
            raise BadInputError(
                f"{policy} cannot be exported ({cause}); write its code in plain torch "
                "operations, with no numpy and no branch on a tensor's value"
            ) from None
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # They hold stack traces, with this user's paths.
        program.save(draft, external_data=False)
    return len(inputs[1])


def _fix_flags(module: nn.Module) -> None:
    """Turn buffers such as `fitted` into plain booleans, since a graph cannot branch on them."""
    for part in module.modules():
        for name, buffer in list(part.named_buffers(recurse=False)):
            if buffer.dtype == torch.bool and buffer.dim() == 0:
                delattr(part, name)
                setattr(part, name, bool(buffer))


@contextmanager
def _tracing() -> Iterator[None]:
    """Silence the exporter, and stop distributions from branching on their arguments' values."""
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
        Distribution.set_default_validate_args(validates)
