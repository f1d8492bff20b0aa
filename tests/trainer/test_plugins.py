"""Users' own agents and sources. Only the caller names their code, never a run."""

import json
from contextlib import closing
from pathlib import Path

import pytest
import torch

from p3o_teleop.cli import main
from p3o_teleop.errors import BadInputError, TooLowError
from p3o_teleop.utils.plugins import PluginCode, isolated_imports
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import evaluate, load_policy, transfer
from p3o_trainer.config import RunConfig
from p3o_trainer.runner.runner import Runner

BLIND = """
import torch
from p3o_trainer.algos.bc import BC
from p3o_trainer.methods import Method
from p3o_trainer.nets.agent import Agent

open("imported", "w").close()

class Blind(Agent):
    {kind}
    def __init__(self, config):
        super().__init__(config)
        self.guess = torch.nn.Embedding(1, 128)

    def features(self, percepts):
        return self.guess.weight.expand(len(percepts[0]), -1)

def method():
    return Method(agent=Blind, stages=(BC(name="fit", trains="guess", updates=3, score_every=32),))
"""

PARKED = """
import torch
from p3o_trainer.nets.foreign import ForeignPolicy

class Parked(ForeignPolicy):
    repeat = 10

    def forward(self, frames):
        return frames.mean((1, 2, 3)) * 0, None

    def distribution(self, outputs):
        return torch.distributions.Categorical(logits=outputs)

    def to_actions(self, choices):
        return torch.zeros(len(choices), 3)
"""


@pytest.mark.parametrize("kind", ["", 'kind = "blind"'])
def test_a_users_agent_trains_resumes_and_scores_as_itself(store, lap, kind, capsys):
    Path("mine.py").write_text(BLIND.format(kind=kind))
    method, config = "mine.py:method", RunConfig("mine.py:method", frames=5000)
    with closing(Runner.create(Path("run"), BUILT_IN["env6"], config)) as runner:
        runner.set_demonstrations([lap])
        first = runner.agent.guess.weight.clone()
        while not runner.state.updates:
            runner.step()
        assert not torch.equal(runner.agent.guess.weight, first)
        assert not runner.done

    Path("imported").unlink()
    for without_code in (lambda: load_policy("run"), lambda: transfer(store, "run", resume=True)):
        with pytest.raises(BadInputError, match="--method"):
            without_code()
    assert not Path("imported").exists()

    with pytest.raises(TooLowError):
        transfer(store, "run", method=method, resume=True)
    main(f"eval run --method {method} --variant env0 --tracks 1 --engine fast --json".split())
    assert json.loads(capsys.readouterr().out)["mean"] < 100
    if kind:
        with pytest.raises(BadInputError, match="name the method that trained it"):
            load_policy("source", method=method)


def test_a_foreign_policy_is_scored_as_itself_and_its_failed_run_fails(store):
    Path("mine.py").write_text(PARKED)
    source = "mine.py:Parked"
    assert evaluate(source, tracks=1, engine="fast").mean < -90
    for policy in ("source", source, load_policy()):
        with pytest.raises(BadInputError, match="--source"):
            evaluate(policy, source=source)

    settings = {"updates": 0, "FitRoad.updates": 0, "Align.updates": 0}
    with pytest.raises(TooLowError):
        transfer(store, "run", source=source, frames=5000, settings=settings)
    with pytest.raises(BadInputError, match=f"trained with --source {source}"):
        transfer(store, "run", resume=True)
    with pytest.raises(TooLowError):
        transfer(store, "run", source=source, resume=True)


def test_a_library_from_pip_install_target_is_not_taken_for_the_users_code():
    Path("library-1.dist-info").mkdir()
    Path("library-1.dist-info/RECORD").write_text("library.py,,\n")
    Path("main.py").write_text("import library, helper\n")
    for name in "library.py", "helper.py":
        Path(name).touch()
    with isolated_imports():
        assert [each.name for each in PluginCode.read("main.py:x").files] == [
            "main.py",
            "helper.py",
        ]
