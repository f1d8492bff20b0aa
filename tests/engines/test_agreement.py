"""Both of our engines, held against Gymnasium's own CarRacing-v3."""

import gymnasium
import numpy as np
import pytest

from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.envs.fast import FastCarRacing
from p3o_teleop.envs.scripted import ScriptedDriver
from p3o_teleop.sim.batch import Simulator
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import KERB_SIDE, make_track
from p3o_teleop.variants import BUILT_IN


def test_tracks_are_gymnasiums_to_the_last_bit():
    stock = gymnasium.make("CarRacing-v3").unwrapped
    for seed in [*range(25), 1_000_000]:
        stock.reset(seed=seed)
        track, theirs = make_track(seed), np.array(stock.track)
        assert np.array_equal(track.centres, theirs[:, 2:])
        assert np.array_equal(track.headings, theirs[:, 1])
        assert np.count_nonzero(track.tiles[KERB_SIDE]) == len(stock.road_poly) - len(theirs)


@pytest.mark.parametrize("straight_on", [False, True], ids=["round the track", "out of the field"])
def test_env1_is_bit_identical_to_stock(straight_on):
    stock, ours = gymnasium.make("CarRacing-v3"), gymnasium.make("p3o_teleop:P3O/CarRacing-v0")
    assert np.array_equal(stock.reset(seed=3)[0], ours.reset(seed=3)[0])
    driver, inner = ScriptedDriver(0), ours.unwrapped
    for _ in range(450):
        action = (
            np.float32([0, 0.2, 0]) if straight_on else driver.act(inner.track_layout, inner.pose)
        )
        (their_frame, *theirs), (frame, *rest) = stock.step(action), ours.step(action)
        assert np.array_equal(frame, their_frame)
        assert rest == theirs
        if rest[1]:
            break
    assert (rest[0] == -100) == straight_on
    assert np.array_equal(stock.reset()[0], ours.reset()[0])


def test_a_seed_gives_the_same_track_in_every_look():
    for name in ("env0", "shuffle", "noise"):
        environment = VariantCarRacing(name)
        environment.reset(seed=11)
        assert np.array_equal(environment.track_layout.centres, make_track(11).centres)


@pytest.mark.parametrize("seed", range(4))
def test_the_same_actions_give_box2ds_trajectory_and_tiles(seed):
    box2d, fast = VariantCarRacing(), Simulator(BUILT_IN["env1"], 1)
    box2d.reset(seed=seed)
    fast.start(0, seed, seed)
    driver, scores = ScriptedDriver(seed, analog=seed % 2), np.zeros(2)
    for _ in range(400):
        action = driver.act(box2d.track_layout, box2d.pose)
        scores += box2d.advance(action)[0], fast.step(action[None])[0][0]
        x, y, angle, steer, speed, *_ = np.abs(np.subtract(box2d.pose, fast.pose(0)))
        assert max(x, y) < 0.5
        assert max(angle, steer) < 0.01
        assert speed < 0.1
    assert scores[0] > 150
    assert abs(fast.cars["visited_count"][0] - box2d.visited.sum()) <= 1
    assert scores[1] == pytest.approx(scores[0], abs=4)


def test_a_skid_with_locked_wheels_matches_box2d():
    box2d, fast = VariantCarRacing(), Simulator(BUILT_IN["env1"], 1)
    box2d.reset(seed=0)
    fast.start(0, 0, 0)
    for action in [[0, 1, 0]] * 60 + [[1, 1, 0]] * 15 + [[-1, 0, 1]] * 40:
        box2d.advance(action)
        fast.step([action])
    assert np.allclose(box2d.pose[:3], fast.pose(0)[:3], atol=0.5)


@pytest.mark.parametrize("name", BUILT_IN)
def test_fast_pixels_match_box2ds_in_every_look(name):
    box2d, fast, scene = VariantCarRacing(name), FastCarRacing(name), Scene(BUILT_IN[name])
    box2d.reset(seed=2)
    fast.reset(seed=2)
    driver = ScriptedDriver(0, analog=True)
    for frame in range(200):
        if frame % 20 == 0:
            theirs = box2d.observe().astype(int)
            for ours in (fast.observe(), scene.draw(box2d.track_layout, box2d.pose, frame, 2)):
                assert np.abs(ours - theirs).mean() < 1.0
                assert abs(np.mean(ours - theirs)) < 0.5
        action = driver.act(box2d.track_layout, box2d.pose)
        box2d.advance(action)
        fast.advance(action)
