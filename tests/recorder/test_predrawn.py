"""Frames that other processes drew ahead are the ones that the recorder would draw."""

import numpy as np

from p3o_recorder.recording import predrawn
from p3o_recorder.recording.autopilots import ScriptedAutopilot
from p3o_teleop.envs.target import load_target


def test_predrawn_frames_are_used_until_an_action_differs(monkeypatch):
    monkeypatch.setattr(predrawn, "usable_cores", lambda: 2)
    monkeypatch.setattr(predrawn, "_LAPS_PER_PROCESS", 0.5)
    seed, plain, autopilot = 1_000_000, load_target("noise"), ScriptedAutopilot()
    with predrawn.predrawn(plain, range(seed, seed + 1), analog=False) as target:
        ours, usual, drawn = target.make_env(), plain.make_env(), []
        observe = ours.unwrapped.observe
        ours.reset(seed)
        usual.reset(seed)
        autopilot.begin(seed)
        ours.unwrapped.observe = lambda: drawn.append(ours.frame) or observe()
        for frame in range(1, 101):
            action = [0.3, 1, 0] if frame == 90 else autopilot.act(usual)
            assert ours.advance(action)[1:] == usual.advance(action)[1:]
            assert np.array_equal(ours.observe(), usual.observe())
    assert drawn == list(range(90, 101))
