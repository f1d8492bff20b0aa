"""The recorder with a real trainer behind it."""

import numpy as np
import pytest

from p3o_datasets import open_store
from p3o_recorder.link import open_link
from p3o_recorder.recording.session import HAND_BACK_FRAMES
from p3o_recorder.screens.drive import View
from p3o_teleop.protocol.messages import State
from tests.recorder.desktop import wait_until


@pytest.fixture
def linked_rig(make_rig, tmp_path):
    with open_link("embedded", tmp_path) as link:
        rig = make_rig(link=link)
        yield rig
        rig.close()


def test_a_takeover_from_the_agent_is_marked_and_only_its_frames_teach(linked_rig):
    rig, link = linked_rig, linked_rig.recorder.link
    rig.screen.show(View.CORRECT)
    pilot = rig.session.autopilot.pilot
    wait_until(lambda: pilot.ready)

    def let_the_agent_drive(frames):
        for _ in range(frames):
            rig.tick()
            wait_until(lambda: pilot.answered)

    rig.drive(0)
    let_the_agent_drive(20)
    rig.tap("r")
    assert rig.session.kept == []
    rig.count_down()
    let_the_agent_drive(60)
    rig.tap("right")
    let_the_agent_drive(HAND_BACK_FRAMES + 9)
    rig.tap("return")
    wait_until(lambda: link.status.episodes == 1)

    rig.tap("t")
    wait_until(lambda: link.status.state is State.PAUSED)
    rig.tap("m")
    wait_until(lambda: link.status.method == "p3o")

    (episode,) = open_store(rig.store)
    mine = range(60, 61 + HAND_BACK_FRAMES)
    assert np.flatnonzero(episode.drivers == "human").tolist() == list(mine)
    assert np.flatnonzero(episode.usable()).tolist() == list(mine)
    assert episode.actions[60].tolist() == [1, 0, 0]
    assert episode.actions[:60].any()
