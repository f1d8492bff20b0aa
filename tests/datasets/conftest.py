import shutil

import pytest

from p3o_datasets import create_store, open_store
from tests.datasets.laps import record


@pytest.fixture
def store(tmp_path):
    return create_store(tmp_path / "laps")


@pytest.fixture(scope="session")
def _recorded(tmp_path_factory):
    store = create_store(tmp_path_factory.mktemp("recorded") / "laps")
    record(store, 110, name="Zoë")
    record(store, 30, seed=1_000_001, name="Ravi")
    return store.path


@pytest.fixture
def recorded(_recorded, tmp_path):
    """Two short scripted episodes in env6, of 110 and 30 frames."""
    return open_store(shutil.copytree(_recorded, tmp_path / "recorded"))
