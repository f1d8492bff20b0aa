"""The recorder with a real trainer behind it."""

from contextlib import closing

import numpy as np
import pytest

from p3o_datasets import open_store
from p3o_recorder.link import InferenceClient, open_link
from p3o_recorder.recording.session import HAND_BACK_FRAMES, Phase
from p3o_recorder.screens.replay.agent_actions import AgentActions
from p3o_teleop.protocol.messages import State
from tests.recorder.desktop import wait_until


@pytest.fixture
def linked_rig(make_rig, tmp_path):
    with open_link("embedded", tmp_path) as link:
        rig = make_rig(link=link)
        yield rig
        rig.close()


def test_a_takeover_from_the_agent_is_marked_and_only_its_frames_are_usable(linked_rig):
    rig, link = linked_rig, linked_rig.app.link
    rig.app.open("Correct")
    client = rig.session.autopilot.client
    wait_until(lambda: client.ready)

    def let_the_agent_drive(frames):
        for _ in range(frames):
            rig.tick()
            wait_until(lambda: client.answered)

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

    wait_until(lambda: link.status.state is State.TRAINING)
    rig.tap("t")
    wait_until(lambda: link.status.state is State.PAUSED)

    rig.app.screen.start_correction(20_001, 10)
    while rig.session.phase is not Phase.COUNTDOWN:
        rig.tick()
    assert rig.session.seed == 20_001
    assert rig.session.progress.travelled == 10 or rig.session.departures.found
    rig.tap("backspace")

    for key in ("m", "down", "return"):
        rig.tap(key)
    wait_until(lambda: link.status.method == "p3o")

    (episode,) = open_store(rig.store)
    mine = range(60, 61 + HAND_BACK_FRAMES)
    assert np.flatnonzero(episode.drivers == "human").tolist() == list(mine)
    assert np.flatnonzero(episode.usable()).tolist() == list(mine)
    assert episode.actions[60].tolist() == [1, 0, 0]
    assert episode.actions[:60].any()

    with closing(AgentActions(InferenceClient(link))) as compared:
        compared.episode = episode
        wait_until(lambda: len(compared.of(episode)) == episode.frames)
        assert compared.of(episode).any()
