import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.faults.rig import VARIANT, kill, lap, wait_for
from p3o_recorder.link import open_link, open_watch
from p3o_teleop.protocol.address import running_trainer
from p3o_teleop.protocol.messages import State
from p3o_trainer.config import PolicyConfig, RunConfig
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import encode_policy
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run

WINDOW = """
import sys, time
from pathlib import Path
from p3o_recorder.link import open_link
from p3o_teleop.protocol.messages import Plan
from p3o_teleop.variants import load_variant

link = open_link("embedded", Path(sys.argv[1]))
link.train_on(Path(sys.argv[2]), load_variant("env6"), Plan(seconds=3600))
assert "torch" not in sys.modules
time.sleep(600)
"""


def test_an_embedded_trainer_can_be_watched_and_ends_with_its_killed_recorder(
    store, tmp_path, monkeypatch
):
    monkeypatch.setenv("P3O_HOME", str(tmp_path / "home"))
    store.add(lap())
    window = subprocess.Popen([sys.executable, "-c", WINDOW, tmp_path / "workspace", store.path])
    try:
        wait_for(running_trainer, "the trainer")
        with open_watch(None) as link:
            wait_for(lambda: link.curve, "training")
            run, curve = link.status.run, link.curve
    finally:
        kill(window, with_children=False)
    assert running_trainer() is None

    # It saved, and let go of the run: resuming drops nothing that a watcher had seen.
    Runner.resume(Path(run)).close()
    assert tuple(Run.open(run).metrics()[: len(curve)]) == curve


def test_with_no_trainer_the_newest_run_is_watched_even_a_demos(tmp_path, monkeypatch):
    monkeypatch.setenv("P3O_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for folder in "p3o-data/runs/older", "p3o-data/demo-1/runs/newer":
        Runner.create(Path(folder), VARIANT, RunConfig()).close()
    with open_watch(None) as link:
        assert Path(wait_for(lambda: link.status.run, "the run")).name == "newer"


def test_a_run_with_a_gaussian_policy_gets_previews(tmp_path):
    source = encode_policy(Agent(PolicyConfig(actions="gaussian")), VARIANT)
    Runner.create(tmp_path / "run", VARIANT, RunConfig(), source).close()
    with open_watch(str(tmp_path / "run")) as link:
        wait_for(lambda: link.previews > 8, "previews")
        assert link.preview.decision.prompted is not None


def test_an_embedded_trainer_that_cannot_start_is_reported_as_failed(tmp_path):
    missing = "mps" if torch.cuda.is_available() else "cuda"
    with open_link("embedded", tmp_path, missing) as link:
        wait_for(lambda: link.status.state is State.FAILED, "the failure")
        assert missing in link.status.detail
