import pytest

from tests.recorder.rig import Rig


@pytest.fixture
def make_rig(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("P3O_HOME", str(tmp_path))
    # The dummy display never has the focus.
    monkeypatch.setenv("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    rigs = []

    def make(**options):
        rigs.append(Rig(tmp_path / "store", **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()
