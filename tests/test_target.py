import pickle

import gymnasium
import numpy as np
import pytest

from p3o_teleop.envs.target import load_target, play, replay

ACTIONS = np.random.default_rng(0).uniform([-0.2, 0, 0], [0.2, 1, 0.1], (30, 3))


@pytest.mark.parametrize(
    ("engine", "name"), [("gymnasium", "P3O/CarRacing-v0"), ("fast", "P3O/CarRacingFast-v0")]
)
def test_playing_gives_what_stepping_the_registered_environment_gives(engine, name):
    env = pickle.loads(pickle.dumps(load_target("noise"))).make_env(engine)
    env.reset(3, look_seed=8)
    plain = gymnasium.make(name, variant="noise")
    assert (env.observe() == plain.reset(seed=3, options={"look_seed": 8})[0]).all()
    for action, step in zip(ACTIONS, replay(env, ACTIONS), strict=True):
        frame, reward, *_ = plain.step(action)
        assert step.reward == reward
        if env.frame % 10 == 0:
            assert (env.observe() == frame).all()
    assert env.pose.speed > 1
    assert len(env.track.centres) > 100


def test_an_episode_ends_at_the_frame_limit_or_off_the_field_without_drawing(monkeypatch):
    env = load_target("env0").make_env()
    env.reset(0)
    monkeypatch.setattr(env.unwrapped, "observe", None)
    assert len(list(play(env, lambda _: [0, 0.3, 0], max_frames=5))) == 5
    *earlier, last = play(env, lambda _: [0, 0.3, 0])
    assert last.left_field
    assert not any(step.done for step in earlier)
