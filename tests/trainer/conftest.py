import pytest
import torch

from p3o_datasets import create_store
from p3o_teleop.variants import BUILT_IN
from p3o_trainer.experiments.laps import scripted_lap

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def lap():
    return scripted_lap(BUILT_IN["env6"], seed=0, lap=0, driving="quarter")


@pytest.fixture
def store(tmp_path, lap):
    create_store(tmp_path / "laps").add(lap)
    return tmp_path / "laps"
