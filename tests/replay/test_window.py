import os
import shutil
import subprocess
import time

import pytest

from p3o_datasets import create_store
from p3o_teleop.utils.processes import P3O
from tests.commands import refusal
from tests.datasets.laps import made_up


def test_an_empty_store_and_no_display_each_get_one_line(tmp_path):
    store = create_store(tmp_path)
    assert "no episodes" in refusal("replay", tmp_path)
    store.add(made_up())
    assert "no display" in refusal("replay", tmp_path)


@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs X tools")
def test_real_keys_label_an_episode(tmp_path):
    store = create_store(tmp_path)
    store.add(episode := made_up())
    server = subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x720x24"], stdout=subprocess.PIPE
    )
    env = os.environ | {"DISPLAY": f":{int(server.stdout.readline())}", "SDL_VIDEODRIVER": "x11"}
    window = subprocess.Popen([*P3O, "replay", tmp_path], env=env)

    def xdotool(words):
        subprocess.run(["xdotool", *words.split()], env=env, check=True)

    try:
        deadline = time.monotonic() + 60
        while not store[episode.id].labels.tags:
            assert time.monotonic() < deadline and window.poll() is None
            xdotool("mousemove 600 20 key g sleep 0.2")
        xdotool("key Right Right i Right o t w e t Return Escape")
        assert window.wait(30) == 0
    finally:
        window.kill()
        server.terminate()
        server.communicate()
    assert store[episode.id].labels.summary() == "good, wet 2:4"
