"""What the keys do, from SDL's event queue to the store."""

import numpy as np
import pygame
import pytest
from PIL import Image

from p3o_datasets import open_store
from p3o_recorder.controls.devices import GENTLE_TOP_SPEED
from p3o_recorder.recording.session import HAND_BACK_FRAMES, Phase
from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.envs.scripted import GAS_KEY, ScriptedDriver
from p3o_teleop.envs.target import load_target, replay
from tests.recorder.desktop import wait_until


def test_nothing_is_recorded_before_the_countdown_ends(rig):
    rig.tick(20)
    rig.key("up")
    rig.tick(20)
    assert rig.session.phase is Phase.COUNTDOWN
    assert rig.episodes() == []


def test_a_tap_shorter_than_a_tick_is_in_the_very_next_action_and_only_there(rig):
    rig.drive(3)
    rig.tap("left")
    rig.tick(2)
    (episode,) = rig.episodes()
    assert episode.actions[:, 0].tolist() == [0, 0, 0, -1, 0, 0]


def test_a_stored_lap_is_what_the_environment_makes_of_its_actions(rig):
    rig.key("w")
    rig.tick()
    rig.count_down()
    rig.tick(30)
    (episode,) = rig.episodes()
    env = VariantCarRacing(episode.variant)
    first, _ = env.reset(seed=episode.seed)
    steps = [env.step(action) for action in episode.actions]
    assert np.array_equal(episode.observations[:], [first] + [step[0] for step in steps])
    assert episode.rewards.tolist() == [step[1] for step in steps]
    assert episode.info.ending == "interrupted"


@pytest.mark.parametrize(
    ("place", "letter", "action"),
    [("w", "z", [0, GAS_KEY, 0]), ("a", "q", [-1, 0, 0]), ("z", "w", [0, 0, 0])],
)
def test_azerty_drives_with_the_keys_in_the_places_of_wasd(rig, place, letter, action):
    rig.drive(1)
    rig.tap(place, letter=letter)
    assert rig.session.action == pytest.approx(action)


def test_shortcuts_work_on_a_layout_with_no_latin_letters(rig):
    rig.tap("n", letter="т")
    assert rig.session.seed == 1_000_001


def test_holding_the_gas_key_stays_at_a_gentle_speed(rig):
    rig.drive(0)
    rig.key("up")
    rig.tick(250)
    assert rig.session.env.pose.speed == pytest.approx(GENTLE_TOP_SPEED, abs=2)


def test_a_beginner_gets_round_with_the_gas_key_held_and_no_brake(rig):
    steering, session = ScriptedDriver(0), rig.session
    rig.drive(0)
    rig.key("up")
    while not session.kept and session.frames < 2000:
        steer = steering.act(session.env.track, session.env.pose)[0]
        for key, direction in (("left", -1), ("right", 1)):
            rig.key(key, down=steer == direction)
        rig.tick()
    (episode,) = rig.episodes()
    assert (episode.info.ending, episode.actions[:, 2].any()) == ("lap", False)
    assert episode.score > 800


def test_losing_the_focus_pauses_and_forgets_a_key_whose_release_never_comes(rig):
    rig.drive(0)
    rig.key("right")
    rig.tick(4)
    pygame.event.post(pygame.Event(pygame.WINDOWFOCUSLOST))
    rig.tick(30)
    assert rig.session.phase is Phase.PAUSED
    rig.tap("space")
    rig.count_down()
    rig.tick(3)
    (episode,) = rig.episodes()
    assert episode.actions[:, 0].tolist() == [1, 1, 1, 1, 0, 0, 0]


def test_a_discarded_lap_goes_to_the_bin(rig):
    rig.drive(5)
    rig.tap("backspace")
    assert rig.episodes() == []
    assert len(open_store(rig.store).everything()) == 1


def test_discards_are_undone_whether_the_lap_was_in_progress_or_kept(rig):
    rig.drive(5)
    rig.tap("return")
    rig.drive(7)
    for key in ("backspace", "backspace"):
        rig.tap(key)
    assert rig.session.kept == []
    for key in ("u", "u"):
        rig.tap(key)
    assert [len(episode.actions) for episode in rig.episodes()] == [5, 7]


def test_retry_drives_the_same_track_and_next_keeps_the_lap_and_moves_on(rig):
    rig.drive(5)
    for key, frames in (("r", 6), ("n", 7)):
        rig.tap(key)
        rig.count_down()
        rig.tick(frames)
    laps = [(episode.seed, len(episode.actions)) for episode in rig.episodes()]
    assert laps == [(1_000_000, 6), (1_000_001, 7)]


def test_a_key_meant_for_the_last_corner_does_not_start_another_lap(rig):
    rig.drive(5)
    rig.tap("return")
    rig.tap("left")
    assert rig.session.phase is Phase.READY


def test_a_key_takes_the_wheel_at_once_and_letting_go_hands_it_back(make_rig):
    rig = make_rig(driver="scripted")
    rig.tick(10)
    rig.key("left")
    rig.tick(4)
    rig.key("left", down=False)
    rig.tick(HAND_BACK_FRAMES + 6)
    (episode,) = rig.episodes()
    drivers = episode.drivers.tolist()
    assert drivers == ["scripted"] * 10 + ["human"] * (4 + HAND_BACK_FRAMES) + ["scripted"] * 6
    assert episode.actions[10:15, 0].tolist() == [-1, -1, -1, -1, 0]


def test_the_menu_pauses_the_lap_and_does_what_is_chosen(rig):
    rig.drive(5)
    rig.tap("f1")
    rig.tick(10)
    for key in ("down", "return"):
        rig.tap(key)
    assert [(lap.frames, lap.ending) for lap in rig.session.kept] == [(5, "kept")]


def test_escape_pauses_then_goes_home_and_never_quits(rig):
    rig.drive(5)
    rig.tap("escape")
    assert (rig.session.phase, rig.app.tab) == (Phase.PAUSED, "Drive")
    for _ in range(5):
        rig.tap("escape")
    assert (rig.app.tab, rig.stop.requested) == ("Home", False)
    rig.tap("escape")
    rig.tap("return")
    assert rig.stop.requested


def test_one_key_brings_a_lost_car_back_and_the_episode_still_follows_from_its_actions(rig):
    rig.drive(0)
    rig.key("up")
    while not rig.session.progress.off_road:
        rig.tick()
    rig.tick(30)
    lost = rig.session.frames
    rig.tap("b")
    while rig.session.phase is Phase.RECORDING:
        assert rig.session.frames < lost + 500
        rig.tick()
    assert (rig.session.phase, rig.session.progress.off_road) == (Phase.COUNTDOWN, False)
    rig.count_down()
    rig.tick(3)
    (episode,) = rig.episodes()
    recovery = episode.frames - lost - 3
    assert episode.drivers.tolist() == ["human"] * lost + ["scripted"] * recovery + ["human"] * 3
    env = load_target(episode.variant).make_env()
    env.reset(episode.seed)
    assert [step.reward for step in replay(env, episode.actions)] == episode.rewards.tolist()


def test_one_key_saves_a_gif(rig, tmp_path):
    rig.drive(20)
    rig.tap("e")
    wait_until(lambda: (notice := rig.controls.notices.current) and "Saved" in notice.text)
    (path,) = tmp_path.glob("p3o-data/gifs/*.gif")
    with Image.open(path) as gif:
        assert gif.n_frames >= 10
