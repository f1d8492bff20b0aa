"""The window with a user's own environment, and with a trainer that learns offline."""

import os
from contextlib import closing

import numpy as np
import pytest

from benchmarks.faults.rig import Trainer, wait_for
from p3o_datasets import Setup, create_store, make_episode
from p3o_recorder.link import open_link
from p3o_teleop.envs.frames import decode_png
from p3o_teleop.envs.target import load_target
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.variants import Variant
from p3o_trainer.experiments.laps import scripted_lap
from p3o_trainer.runs import Run
from tests.recorder.test_views import proofread
from tests.test_own_environment import EXAMPLE, TOY, toy_episode

SIZE = 1280, 720
TRAINERS_HOME = os.environ["P3O_HOME"]


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    with Trainer(tmp_path_factory.mktemp("trainer"), f"--variant={TOY}:short") as trainer:
        yield trainer
    assert "Traceback" not in trainer.log


def test_a_trainer_runs_the_environment_that_it_was_started_with(trainer, tmp_path):
    store, episode = create_store(tmp_path / "laps"), toy_episode()
    store.add(episode)
    with open_link(trainer.address) as link:
        link.train_on(store.path, episode.variant, Plan("zero-shot", seconds=40))
        wait_for(lambda: link.status.state is State.FINISHED and link.curve, "a score")
        assert not link.status.offline
        assert -84 <= link.curve[-1].score <= -42


def test_any_other_is_trained_offline_and_the_window_runs_the_agent(
    trainer, make_rig, tmp_path, monkeypatch
):
    monkeypatch.setenv("P3O_HOME", TRAINERS_HOME)  # It holds the key, and `make_rig` changed it.
    target = load_target(f"{EXAMPLE}:cropped")
    create_store(tmp_path / "store").add(scripted_lap(target, 0, 0, frames=700))
    with closing(open_link(trainer.address)) as link:
        rig = make_rig(link=link, tab="Home")
        rig.app.start_recording(target, None)
        rig.app.open("Watch")
        wait_for(lambda: link.status.state is State.FINISHED, "step 1")
        assert link.status.offline
        assert all(metric.score is None for metric in link.curve)
        assert np.array_equal(
            link.fit_picture, decode_png(Run.open(link.status.run).fit_picture.read_bytes())
        )

        wait_for(lambda: rig.tick() or (link.preview and link.preview.agent.score > 30), "driving")
        assert decode_png(link.preview.picture).shape == (76, 72, 3)
        text = proofread(rig, SIZE)
        assert all(words in text for words in ("held-out frames", "driven path", "The agent now"))
        assert "Best score" not in text

        rig.app.open("Correct")
        wait_for(lambda: rig.session.autopilot.client.ready, "the agent")
        rig.drive(5)
        rig.key("left")
        rig.tick(5)
        assert "Track" in proofread(rig, SIZE)
        assert rig.episodes()[-1].drivers.tolist()[-10:] == ["agent"] * 5 + ["human"] * 5


def test_an_environment_that_only_the_store_names_is_not_run(make_rig, tmp_path):
    setup = Setup(variant=Variant("toy:make", environment="toy.py:make"), driver="human")
    create_store(tmp_path / "store").add(make_episode(setup, "kept", **toy_episode().arrays()))
    rig = make_rig(tab="Home")
    rig.tap("return")
    assert "give it with --variant" in rig.notice
    assert rig.app.recorder is None
    rig.app.open("Replay")
    rig.refresh()
    rig.tick()
    assert "stored pixels" in proofread(rig, SIZE)
