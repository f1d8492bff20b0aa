import subprocess

import pytest

from p3o_datasets import create_store
from p3o_teleop.utils.processes import P3O
from tests.commands import refusal
from tests.datasets.laps import made_up
from tests.recorder.desktop import AVAILABLE, Desktop, wait_until


def test_an_empty_store_and_no_display_each_get_one_line(tmp_path):
    store = create_store(tmp_path)
    assert "no episodes" in refusal("replay", tmp_path)
    store.add(made_up())
    assert "no display" in refusal("replay", tmp_path)


@pytest.mark.skipif(not AVAILABLE, reason="needs X tools")
def test_real_keys_label_an_episode_of_the_default_store(tmp_path):
    store = create_store(tmp_path / "p3o-data" / "store")
    store.add(episode := made_up())
    with Desktop() as desktop:
        window = subprocess.Popen([*P3O, "replay"], env=desktop.environment, cwd=tmp_path)
        try:
            desktop.focus_window()
            wait_until(
                lambda: desktop.xdotool("key", "g", "sleep", "0.2") or store[episode.id].labels.tags
            )
            desktop.xdotool(
                "key", "Right", "Right", "i", "Right", "o", "t", "w", "e", "t", "Return"
            )
            wait_until(lambda: store[episode.id].labels.ranges)
            desktop.xdotool("sleep", "0.5", "key", "Escape", "Escape", "Return")
            assert window.wait(30) == 0
        finally:
            window.kill()
    assert store[episode.id].labels.summary() == "good, wet 2:4"
