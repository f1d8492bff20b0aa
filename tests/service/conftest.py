import pytest

from benchmarks.faults.rig import Trainer
from p3o_datasets import create_store
from p3o_recorder.link import open_link


@pytest.fixture(scope="package")
def trainer(tmp_path_factory):
    """One for all the tests, since starting one takes seconds."""
    with Trainer(tmp_path_factory.mktemp("trainer"), "--disk-limit=0.031") as trainer:
        yield trainer
    assert "Traceback" not in trainer.log


@pytest.fixture
def store(tmp_path):
    return create_store(tmp_path / "store")


@pytest.fixture
def connect(trainer):
    """Opens links, and afterwards pauses their jobs, to free the trainer for the next test."""
    links = []

    def connect():
        links.append(open_link(trainer.address))
        return links[-1]

    yield connect
    for link in links:
        link.pause()
        link.close()
