"""The lap rule, and the scripted driver."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.envs.laps import Progress
from p3o_teleop.envs.scripted import ScriptedDriver
from p3o_teleop.sim.track import make_track
from p3o_teleop.spec import (
    DRIVING_SEEDS,
    STEERING_LOCK,
    Pose,
    as_actions,
)

track_seeds = st.sampled_from(DRIVING_SEEDS[:1000])


def pose_on(track, tile, turned=0.0):
    tile %= len(track.centres)
    return Pose(*track.centres[tile], track.headings[tile] + turned, *[0.0] * 8)


def finishes_at(track, tiles):
    progress = Progress(track)
    for tile in tiles:
        progress.update(pose_on(track, tile))
        if progress.finished:
            return tile
    return None


@given(track_seeds, st.integers(1, 30))
def test_a_lap_ends_at_the_line_however_many_tiles_are_skipped(seed, stride):
    track = make_track(seed)
    count = len(track.centres)
    assert count <= finishes_at(track, range(0, 2 * count, stride)) < count + stride


@given(track_seeds, st.lists(st.integers(-40, 40), max_size=30))
def test_crossing_the_line_without_going_round_is_no_lap(seed, tiles):
    assert finishes_at(make_track(seed), tiles) is None


def test_going_round_backwards_is_the_wrong_way_and_no_lap():
    track = make_track(1_000_000)
    progress = Progress(track)
    for tile in range(0, -2 * len(track.centres), -1):
        progress.update(pose_on(track, tile, turned=np.pi))
        assert (progress.wrong_way, progress.finished, progress.share) == (True, False, 0)


def scripted_lap(seed, *, lead_in=(), analog=False):
    """The actions of a lap, and whether the car was off the road when the driver took over."""
    env = VariantCarRacing()
    env.reset(seed=seed)
    progress, driver = Progress(env.track_layout), ScriptedDriver(seed, analog=analog)
    for action in lead_in:
        env.advance(action)
        progress.update(env.pose)
    was_off_road, actions = progress.off_road, []
    while not progress.finished:
        assert len(actions) < 2500, f"no lap of track {seed}"
        actions.append(driver.act(env.track_layout, env.pose))
        env.advance(actions[-1])
        progress.update(env.pose)
    return np.array(actions), was_off_road


def test_the_scripted_driver_is_as_clumsy_as_people_on_keys():
    laps = [scripted_lap(seed)[0] for seed in DRIVING_SEEDS[:5]]
    assert all(1100 <= len(lap) <= 1900 and not lap[:16].any() for lap in laps)
    actions = np.concatenate(laps)
    assert [len(set(column)) for column in actions.T] == [3, 2, 2]
    presses = [len(list(run)) for steer, run in groupby(actions[:, 0]) if steer]
    assert 5 <= np.median(presses) <= 9
    assert 0.85 < (actions[1:] == actions[:-1]).all(axis=1).mean() < 0.95


@pytest.mark.parametrize("steer", [-1, -0.15, 0.05, 1])
def test_the_scripted_driver_takes_over_a_car_that_has_left_the_road(steer):
    lead_in = [as_actions([steer, 0.3, 0])] * 130
    _, was_off_road = scripted_lap(1_000_001, lead_in=lead_in)
    assert was_off_road


def test_the_analog_setting_steers_by_degrees():
    actions, _ = scripted_lap(1_000_002, analog=True)
    assert len(set(actions[:, 0])) > 500
    assert np.abs(actions[:, 0]).max() <= np.float32(STEERING_LOCK)
