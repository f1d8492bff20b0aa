"""A trainer that was started with a source from elsewhere."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from benchmarks.faults.rig import VARIANT, lap, wait_for
from p3o_recorder.link import InferenceClient, open_link, open_watch
from p3o_recorder.options import DriveOptions
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.spec import FRAME_SHAPE
from p3o_trainer.service.jobs import Job
from p3o_trainer.service.scheduler import RunViewer
from p3o_trainer.service.source import ServedSource

CREEPING = """
import torch
from p3o_trainer.nets.foreign import ForeignPolicy

class Creeping(ForeignPolicy):
    repeat = 10

    def forward(self, frames):
        return frames[:, 0, 0, 0] * 0, None

    def distribution(self, outputs):
        return torch.distributions.Categorical(logits=outputs)

    def to_actions(self, choices):
        return torch.tensor([[0, 0.125, 0]]).repeat(len(choices), 1)
"""
SOURCE = "mine.py:Creeping"


@pytest.fixture(autouse=True)
def _beside_the_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CREEPING)


def test_a_foreign_policy_is_served_previewed_and_driven_in_the_window(store, tmp_path):
    store.add(lap())
    with open_link("embedded", tmp_path, source=SOURCE) as link:
        link.train_on(store.path, VARIANT, Plan("zero-shot", frames=5000))
        with closing(InferenceClient(link)) as agent:
            wait_for(lambda: link.status.state is State.FINISHED, "the run")
            wait_for(lambda: link.previews and agent.ready, "previews and the agent")
            agent.show(np.zeros(FRAME_SHAPE, np.uint8))
            wait_for(lambda: agent.answered, "an action")
            assert agent.action().tolist() == [0, 0.125, 0]
        assert link.status.methods == ("p3o-repaint", "ppo-ft", "zero-shot")
        run = Path(link.status.run)

    assert RunViewer(run, source=SOURCE).code == SOURCE
    with pytest.raises(BadInputError, match="never loads code"):
        RunViewer(run)
    with pytest.raises(BadInputError, match="never loads code"):
        open_watch(str(run), source="other.py:Creeping")


def test_a_window_cannot_choose_another_source_or_a_method_that_does_not_fit(tmp_path):
    served = ServedSource.load(str(tmp_path / SOURCE), tmp_path)
    assert served.accept(Plan(source=SOURCE)) == served.accept(Plan()) != Plan()
    with pytest.raises(BadInputError, match="was started with --source source, not mine"):
        ServedSource().accept(Plan(source=SOURCE))
    for refuse in lambda: served.accept(Plan("bc")), DriveOptions(source=SOURCE, method="bc").check:
        with pytest.raises(BadInputError, match="trained elsewhere"):
            refuse()


def test_a_job_has_separate_runs_for_each_source(tmp_path):
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan("bc"))
        first = job.run
        job.follow(Plan(source="digest"))
        assert (job.plan.method, job.other_runs) == ("p3o-repaint", [])
        job.follow(Plan())
        assert job.run == first
