"""The environments as Gymnasium's users meet them."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env

from p3o_teleop.errors import BadInputError

BOX2D, FAST = "p3o_teleop:P3O/CarRacing-v0", "p3o_teleop:P3O/CarRacingFast-v0"


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", [BOX2D, FAST])
@pytest.mark.parametrize("variant", ["env6", "noise", "shuffle"])
def test_it_passes_gymnasiums_checks(name, variant):
    check_env(gymnasium.make(name, variant=variant, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("name", [BOX2D, FAST])
def test_a_list_is_an_action_and_nan_is_not(name):
    environment = gymnasium.make(name).unwrapped
    environment.reset(seed=0)
    assert environment.step([0, 1, 0])[1] > 0
    with pytest.raises(BadInputError, match="NaN"):
        environment.step([0, np.nan, 0])
    with pytest.raises(BadInputError, match="shape"):
        environment.step([0, 1])


@pytest.mark.parametrize("threads", [1, 2])
def test_the_vector_is_gymnasiums_own_vector_of_single_cars(threads):
    options = {"variant": "noise", "max_episode_steps": 30}
    ours = gymnasium.make_vec(FAST, 16, threads=threads, **options)
    theirs = gymnasium.make_vec(FAST, 16, vectorization_mode="sync", **options)
    assert np.array_equal(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    ours.action_space.seed(0)
    for _ in range(70):
        actions = ours.action_space.sample()
        for mine, other in zip(ours.step(actions)[:4], theirs.step(actions)[:4], strict=True):
            assert np.array_equal(mine, other)


def test_frames_that_are_kept_are_never_overwritten():
    environments = gymnasium.make_vec(FAST, 4)
    kept = [environments.reset(seed=0)[0][1]]
    kept += [environments.step(np.ones((4, 3)))[0][1] for _ in range(5)]
    copies = [frame.copy() for frame in kept]
    for _ in range(5):
        environments.step(np.ones((4, 3)))
    assert np.array_equal(kept, copies)
    assert not np.array_equal(kept[0], kept[-1])


def test_leaving_the_field_costs_100_and_ends_the_episode():
    environments = gymnasium.make_vec(FAST, 1)
    environments.reset(seed=3)
    terminated = [False]
    while not terminated[0]:
        _, rewards, terminated, truncated, info = environments.step([[0, 0.2, 0]])
        assert not truncated[0]
    assert rewards[0] == -100
    assert not info["lap_finished"][0]


def test_standard_wrappers_work():
    single = wrappers.ResizeObservation(gymnasium.make(BOX2D, variant="env3"), (64, 64))
    single = wrappers.FrameStackObservation(wrappers.GrayscaleObservation(single), 2)
    assert single.reset(seed=0)[0].shape == (2, 64, 64)

    vector = gymnasium.make_vec(FAST, 3, max_episode_steps=5)
    vector = wrappers.vector.RecordEpisodeStatistics(wrappers.vector.GrayscaleObservation(vector))
    vector.reset(seed=0)
    for _ in range(5):
        frames, _, _, _, info = vector.step(vector.action_space.sample())
    assert frames.shape == (3, 96, 96)
    assert info["episode"]["l"].tolist() == [5, 5, 5]


def test_an_episode_outlives_the_closing_of_another_environments_window():
    script = f"""
import gymnasium
ours, stock = gymnasium.make("{BOX2D}"), gymnasium.make("CarRacing-v3", render_mode="human")
ours.reset(), stock.reset(), stock.close()
print(ours.step([0, 1, 0])[0].shape)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    assert result.stdout == "(96, 96, 3)\n", result.stderr
