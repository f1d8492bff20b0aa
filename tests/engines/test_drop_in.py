"""Programs for CarRacing-v3 work on both engines, with the same keywords and results."""

import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.error import InvalidAction, ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common import env_util

from p3o_teleop.envs import sb3
from p3o_teleop.errors import BadInputError

BOX2D, FAST = "p3o_teleop:P3O/CarRacing-v0", "p3o_teleop:P3O/CarRacingFast-v0"
EXAMPLES = Path(__file__).parents[2] / "examples"


def make_all(**keywords):
    return [gymnasium.make(name, **keywords) for name in ("CarRacing-v3", BOX2D, FAST)]


def assert_agree(stock, box2d, fast, tolerance=1.0):
    assert np.array_equal(box2d, stock)
    assert np.abs(fast - stock.astype(int)).mean() < tolerance


def test_discrete_actions_are_gymnasiums():
    envs = make_all(continuous=False)
    for env in envs:
        assert env.action_space == gymnasium.spaces.Discrete(5)
        env.reset(seed=1)
        with pytest.raises(InvalidAction):
            env.step(5)
        with pytest.raises(InvalidAction):
            env.step(np.float32([0, 1, 0]))
    for action in [3] * 45 + [1] * 9 + [2] * 14 + [0] * 2 + [4] * 3:
        frames, rewards, *_ = zip(*(env.step(action) for env in envs), strict=True)
        assert rewards[0] == rewards[1]
    assert_agree(*frames)


def test_rgb_array_is_gymnasiums_picture():
    envs = make_all(render_mode="rgb_array")
    for env in envs:
        env.reset(seed=1)
        for action in [[0, 1, 0]] * 30 + [[1, 0, 1]] * 8:
            env.step(np.float32(action))
    pictures = [env.render() for env in envs]
    assert envs[0].unwrapped.car.particles  # so the picture has skid marks
    assert pictures[0].shape == (400, 600, 3)
    assert_agree(*pictures, tolerance=2.0)


def test_domain_randomize_gives_gymnasiums_colours_and_tracks():
    envs, grounds = make_all(domain_randomize=True), []
    for arguments in ({"seed": 4}, {"options": {"randomize": False}}, {}):
        for env in envs:
            env.reset(**arguments)
        for _ in range(12):
            frames = [env.step(np.float32([0, 1, 0]))[0] for env in envs]
        assert_agree(*frames)
        grounds.append(envs[0].unwrapped.bg_color.tolist())
    assert grounds[0] == grounds[1] != grounds[2]


@pytest.mark.parametrize(("percent", "ends"), [(0.0, True), (0.01, False)])
def test_lap_complete_percent_ends_an_episode_when_gymnasium_does(percent, ends):
    for env in make_all(lap_complete_percent=percent):
        env.reset(seed=0)
        _, _, terminated, _, info = env.step(np.float32([0, 1, 0]))
        assert (terminated, info) == (ends, {"lap_finished": True} if ends else {})


def test_a_pickled_environment_keeps_its_keywords():
    env = gymnasium.make(BOX2D, variant="chase", continuous=False).unwrapped
    copy = pickle.loads(pickle.dumps(env))
    assert (copy.variant, copy.action_space) == (env.variant, env.action_space)


@pytest.mark.parametrize(("limit", "truncates"), [(-1, False), (None, True)])
def test_the_time_limit_means_what_it_does_in_gymnasium_make(limit, truncates):
    envs = gymnasium.make_vec(FAST, 1, max_episode_steps=limit)
    envs.reset(seed=0)
    truncated = [envs.step(np.zeros((1, 3)))[3][0] for _ in range(1000)]
    assert truncated == [False] * 999 + [truncates]


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("percent", [0.95, 0.0], ids=["truncated", "terminated"])
def test_the_vector_matches_gymnasiums_with_a_variant_for_each_car(mode, percent):
    variants = ["night", "chase", "shuffle", "night"]
    keywords = {
        "max_episode_steps": 4,
        "continuous": False,
        "domain_randomize": True,
        "lap_complete_percent": percent,
        "render_mode": "rgb_array",
    }
    ours = gymnasium.make_vec(FAST, 4, variant=variants, autoreset_mode=mode, **keywords)
    makers = [lambda v=v: gymnasium.make(FAST, variant=v, **keywords) for v in variants]
    theirs = SyncVectorEnv(makers, autoreset_mode=mode)
    assert ours.metadata["autoreset_mode"] == mode
    assert data_equivalence(ours.reset(seed=5), theirs.reset(seed=5), exact=True)
    for step in range(10):
        actions = (np.arange(4) + step) % 5
        result = ours.step(actions)
        assert data_equivalence(result, theirs.step(actions), exact=True)
        if mode == AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            with pytest.raises(ResetNeeded):
                ours.step(actions)
            resets = [envs.reset(options={"reset_mask": ended}) for envs in (ours, theirs)]
            assert data_equivalence(*resets, exact=True)
    assert np.array_equal(ours.render(), theirs.render())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"variant": ["env1"] * 3}, "3 variants for 2 cars"),
        ({"max_episode_steps": 0}, "-1 for no limit"),
        ({"autoreset_mode": "samestep"}, 'did you mean "SameStep"'),
        ({"threads": 0}, "threads is 0"),
        ({"render_mode": "human"}, "rgb_array"),
    ],
)
def test_a_bad_keyword_of_the_vector_is_named(keywords, message):
    with pytest.raises(BadInputError, match=message):
        gymnasium.make_vec(FAST, 2, **keywords)


@pytest.mark.parametrize("keywords", [{"max_episode_steps": 3}, {"lap_complete_percent": 0.0}])
def test_the_batched_vec_env_matches_stable_baselines_own(keywords):
    ours = sb3.make_vec_env(3, seed=7, variant="noise", **keywords)
    theirs = env_util.make_vec_env(FAST, 3, seed=7, env_kwargs={"variant": "noise", **keywords})
    for env in (ours, theirs):
        env.set_options([{"look_seed": 1}, {}, {"look_seed": 2}])
    assert np.array_equal(ours.reset(), theirs.reset())
    for _ in range(7):
        (*mine, infos), (*other, expected) = (env.step(np.ones((3, 3))) for env in (ours, theirs))
        assert data_equivalence(mine, other, exact=True)
        for info, wanted in zip(infos, expected, strict=True):
            episode, their_episode = (each.pop("episode", {"r": 0}) for each in (info, wanted))
            assert episode["r"] == pytest.approx(their_episode["r"], abs=1e-3)
            assert data_equivalence(info, wanted, exact=True)
    assert np.array_equal(ours.render(), theirs.render())


def test_the_environments_do_not_import_stable_baselines():
    script = "import sys, p3o_teleop.envs.fast; sys.exit('stable_baselines3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def example_main(tmp_path, name, engine):
    """Return an example's `main`, as written or with the line that its comment gives."""
    source = (EXAMPLES / name).read_text(encoding="utf-8")
    if engine == "gymnasium":
        source, count = re.subn(r"# With Gymnasium: (.*)\n.*", r"\1", source)
        assert count == 1
        source = source.replace("p3o_teleop.envs.sb3", "stable_baselines3.common.env_util")
        assert "p3o" not in source
    (tmp_path / name).write_text(source, encoding="utf-8")
    return runpy.run_path(str(tmp_path / name))["main"]


def assert_trained(network, untrained):
    for after, before in zip(network.parameters(), untrained.parameters(), strict=True):
        assert after.isfinite().all()
        assert not torch.equal(after, before)


@pytest.mark.parametrize("engine", ["fast", "gymnasium"])
def test_an_ordinary_stable_baselines_script_trains(tmp_path, engine):
    main = example_main(tmp_path, "sb3_ppo.py", engine)
    arguments = ["--n-envs=2", "--n-steps=32", "--eval-episodes=0"]
    assert_trained(*(main([*arguments, f"--steps={steps}"]).policy for steps in (64, 0)))


@pytest.mark.parametrize("engine", ["fast", "gymnasium"])
def test_an_ordinary_single_file_script_trains(tmp_path, capsys, engine):
    main = example_main(tmp_path, "single_file_ppo.py", engine)
    arguments = ["--num-envs=2", "--num-steps=16", "--episode-steps=10"]
    assert_trained(*(main([*arguments, f"--steps={steps}"]) for steps in (32, 0)))
    assert "step=20 return=" in capsys.readouterr().out


def test_the_manuals_examples_run():
    page = (EXAMPLES.parent / "docs" / "simulator.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["frames"].shape == (3, 96, 96, 3)
    assert names["model"].num_timesteps == 64


def test_the_environment_can_be_made_when_warnings_are_errors():
    code = "import gymnasium; gymnasium.make('p3o_teleop:P3O/CarRacing-v0')"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
