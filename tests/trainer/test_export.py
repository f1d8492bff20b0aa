"""Exported graphs, run by onnxruntime, against the agents that they came from."""

import runpy
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

from p3o_teleop.errors import BadInputError
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import evaluate, export, load_policy
from p3o_trainer.config import PolicyConfig
from p3o_trainer.envs.source import painter_for
from p3o_trainer.methods import METHODS
from p3o_trainer.nets.agent import Agent, CloneAgent
from p3o_trainer.nets.inverse_dynamics import InverseDynamicsAgent
from p3o_trainer.nets.prompts import PromptedAgent, RepaintedAgent
from p3o_trainer.nets.vae import ContentAgent
from p3o_trainer.policy_files import encode_policy

GAUSSIAN = PolicyConfig(actions="gaussian", repeat=3)
"""Its action follows the image smoothly, so any difference in the graph shows."""

BRANCHING = """
import torch
from p3o_trainer.nets.foreign import ForeignPolicy

class Branching(ForeignPolicy):
    def forward(self, frames):
        return frames.mean((1, 2, 3)) * (1 if frames.mean() > 9 else 2), None

    def distribution(self, outputs):
        return torch.distributions.Categorical(logits=outputs)

    def to_actions(self, choices):
        return torch.zeros(len(choices), 3)
"""


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def clone():
    agent = CloneAgent(PolicyConfig())
    agent.gas.fill_(0.5)
    return agent


def with_colour_prompt():
    agent = RepaintedAgent(GAUSSIAN)
    agent.repaint.fitted.fill_(True)
    agent.repaint.relative.fill_(True)
    return agent


def with_road_prompt_in_unfamiliar_colours():
    agent = RepaintedAgent(GAUSSIAN)
    agent.road.fitted.fill_(True)
    agent.road.tolerance.fill_(1)
    agent.road.use_painter(painter_for(BUILT_IN["env0"], GAUSSIAN))
    return agent


AGENTS = {
    "clone": clone,
    "paper": lambda: PromptedAgent(PolicyConfig(96, actions="gaussian")),
    "lusr": lambda: ContentAgent(GAUSSIAN),
    "pad": lambda: InverseDynamicsAgent(GAUSSIAN),
    "colour": with_colour_prompt,
    "road": with_road_prompt_in_unfamiliar_colours,
}


def test_every_built_in_method_has_one_of_the_agents_that_are_exported_here():
    tested = {Agent, CloneAgent, PromptedAgent, ContentAgent, RepaintedAgent, InverseDynamicsAgent}
    assert {method.agent for method in METHODS.values()} <= tested


@pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)
def test_the_graph_acts_as_the_agent_does_on_every_frame(make, lap):
    Path("policy.safetensors").write_bytes(encode_policy(make(), lap.variant))
    size = export("policy.safetensors", "policy.onnx")
    assert sorted(each.name for each in Path().iterdir()) == ["policy.onnx", "policy.safetensors"]
    assert str(Path(__file__).parents[2]).encode() not in Path("policy.onnx").read_bytes()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("policy.onnx", options)
    assert [(each.name, each.type, each.shape) for each in session.get_inputs()] == [
        ("frame", "tensor(uint8)", [96, 96, 3]),
        ("state", "tensor(float)", [size]),
    ]
    policy, state = load_policy("policy.safetensors"), np.zeros(size, np.float32)
    ours, theirs = [], []
    for frame in lap.observations[:150]:
        action, state = session.run(["action", "next_state"], {"frame": frame, "state": state})
        ours.append(action)
        theirs.append(policy(frame))
    assert np.abs(np.subtract(ours, theirs)).max() < 0.02 * np.std(theirs, 0).max()


def test_the_example_scores_an_exported_policy_as_evaluate_does(monkeypatch):
    export("source", "policy.onnx")
    env = gymnasium.make("p3o_teleop:P3O/CarRacing-v0", variant="env0")
    monkeypatch.setattr(gymnasium, "make", lambda _: env)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "onnx_drive.py"))
    (score,) = example["main"](["policy.onnx", "--tracks=1"])
    assert score == pytest.approx(evaluate("source", tracks=1).mean, abs=5)


def test_code_that_cannot_be_traced_gets_one_line_and_no_file():
    Path("mine.py").write_text(BRANCHING)
    with pytest.raises(BadInputError, match="cannot be exported"):
        export("mine.py:Branching", "policy.onnx")
    assert not Path("policy.onnx").exists()


def test_an_existing_file_is_kept():
    Path("policy.onnx").write_text("earlier")
    with pytest.raises(BadInputError, match="exists already"):
        export("source", "policy.onnx")
    assert Path("policy.onnx").read_text() == "earlier"
