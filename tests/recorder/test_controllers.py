"""Gamepads and wheels, as SDL's virtual devices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p3o_recorder.controls.profiles import Binding, Profile, load_profile, save_profile
from p3o_recorder.controls.wizard import STILL_TICKS
from p3o_recorder.recording.session import Phase
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import STEERING_LOCK
from tests.recorder.rig import PRESSED, RELEASED, VirtualDevice

WHEEL, GAS_PEDAL, BRAKE_PEDAL, CONFIRM, MENU = 3, 1, 2, 9, 12


@pytest.fixture
def pad(rig):
    pad = VirtualDevice(standard=True)
    for trigger in (pad.LEFT_TRIGGER, pad.RIGHT_TRIGGER):
        pad.axis(trigger, RELEASED)
    rig.tick(2)
    return pad


def test_a_pad_alone_starts_steers_pauses_and_keeps_a_lap(rig, pad):
    pad.click(pad.A, rig)
    rig.count_down()
    asked = []
    for stick in (0, 2000, 8000, 16384, PRESSED, -16384):
        pad.axis(pad.STICK, stick)
        pad.axis(pad.RIGHT_TRIGGER, stick)
        rig.tick()
        asked.append(rig.session.action)
    pad.click(pad.START, rig)
    assert rig.session.phase is Phase.PAUSED
    pad.click(pad.A, rig)
    (episode,) = rig.episodes()
    assert episode.info.ending == "kept"
    assert np.array_equal(episode.actions, asked)
    centred, in_dead_zone, slight, half, full, half_left = episode.actions[:, 0]
    assert 0 == centred == in_dead_zone < slight < half < STEERING_LOCK / 2
    assert (full, half_left) == pytest.approx((STEERING_LOCK, -half))
    assert len(set(episode.actions[:, 1])) == 6


def test_an_untouched_trigger_is_no_throttle(rig):
    pad = VirtualDevice(standard=True)
    pad.axis(pad.RIGHT_TRIGGER, 0)  # what SDL reports until the trigger first moves
    rig.drive(5)
    for value in (RELEASED, PRESSED):
        pad.axis(pad.RIGHT_TRIGGER, value)
        rig.tick()
    (episode,) = rig.episodes()
    assert (episode.actions[:, 1] > 0).tolist() == [False] * 6 + [True]


def test_unplugging_mid_lap_pauses_and_leaves_no_control_stuck(rig, pad):
    rig.drive(0)
    pad.axis(pad.STICK, PRESSED)
    pad.axis(pad.RIGHT_TRIGGER, PRESSED)
    rig.tick(4)
    pad.unplug()
    rig.tick(10)
    assert rig.session.phase is Phase.PAUSED
    assert "unplugged" in rig.controls.notices.current.text
    rig.tap("space")
    rig.count_down()
    rig.tick(3)
    (episode,) = rig.episodes()
    assert episode.actions.any(axis=1).tolist() == [True] * 4 + [False] * 3


def test_the_stick_and_one_button_work_the_menu(rig, pad):
    pad.click(pad.BACK, rig)
    for stick in (PRESSED, 0):
        pad.axis(pad.STICK, stick)
        rig.tick()
    pad.click(pad.A, rig)
    assert rig.session.seed == 1_000_001


def work(rig, device, axis, *positions):
    for position in positions:
        device.axis(axis, position)
        rig.tick(STILL_TICKS + 3)


def teach_wheel(rig):
    """Its pedals rest at the top of their range, and say nothing of that until first pressed."""
    wheel = VirtualDevice(standard=False)
    rig.tick(2)
    for pedal in (GAS_PEDAL, BRAKE_PEDAL):
        work(rig, wheel, pedal, RELEASED, PRESSED)
    wheel.click(CONFIRM, rig)
    rig.tick(STILL_TICKS + 3)
    work(rig, wheel, WHEEL, -12000, RELEASED, 0, PRESSED, 0)
    for pedal in (GAS_PEDAL, BRAKE_PEDAL):
        work(rig, wheel, pedal, RELEASED, PRESSED)
    wheel.click(MENU, rig)
    rig.tick(STILL_TICKS + 3)
    return wheel


def test_an_unknown_six_axis_device_drives_after_the_wizard(rig):
    wheel = teach_wheel(rig)
    assert rig.session.phase is Phase.READY
    wheel.click(CONFIRM, rig)
    rig.count_down()
    for axis in (WHEEL, GAS_PEDAL, BRAKE_PEDAL):
        rig.tick()
        wheel.axis(axis, RELEASED)
    rig.tick()
    (episode,) = rig.episodes()
    assert np.sign(episode.actions).tolist() == [[0, 0, 0], [-1, 0, 0], [-1, 1, 0], [-1, 1, 1]]


def test_the_wizards_file_is_used_as_edited_when_the_device_returns(rig, tmp_path):
    teach_wheel(rig).unplug()
    rig.tick()
    (path,) = tmp_path.glob("controllers/*.toml")
    edited = path.read_text(encoding="utf-8").replace("curve = 1.6", "curve = 1")
    path.write_text(edited, encoding="utf-8-sig", newline="\r\n")
    wheel = VirtualDevice(standard=False)
    rig.drive(0)
    wheel.axis(WHEEL, round(0.56 * PRESSED))
    rig.tick()
    assert rig.session.action == pytest.approx([STEERING_LOCK / 2, 0, 0], abs=1e-3)


def test_a_device_that_was_turned_down_is_not_asked_about_again(rig):
    device = VirtualDevice(standard=False)
    rig.tick(2)
    rig.tap("escape")
    device.unplug()
    rig.tick()
    VirtualDevice(standard=False)
    rig.tick(2)
    rig.drive(3)
    assert rig.session.frames == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("deadzone = 0.1", "deadzone"),
        ("curve = 0", "curve"),
        ("curve = 1,5", "line 1"),
        ('[bindings]\ngas = { control = "axis 1", rest = 1, full = 1 }', "make them differ"),
    ],
)
def test_a_mistake_in_a_devices_file_is_named(tmp_path, text, cause):
    path = tmp_path / "wheel.toml"
    path.write_text(text)
    with pytest.raises(BadInputError, match=f"wheel.toml.*{cause}"):
        load_profile(path)


@given(st.text(), st.floats(-1, 0.4), st.floats(0.01, 0.9), st.floats(0.2, 5))
def test_a_profile_survives_its_file_whatever_the_device_is_called(
    tmp_path_factory, name, rest, dead_zone, curve
):
    path = tmp_path_factory.mktemp("profile") / "device.toml"
    profile = Profile(dead_zone, curve, {"gas": Binding("axis 2", rest, 0.5)})
    save_profile(path, profile, name)
    assert load_profile(path) == profile


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0.01, 0.9), st.floats(0.2, 5))
def test_more_travel_never_steers_less(one, other, dead_zone, curve):
    profile = Profile(dead_zone, curve)
    less, more = (profile.response("left", each) for each in sorted((one, other)))
    assert 0 <= less <= more <= 1


def test_the_curve_option_overrides_a_saved_profile(make_rig, tmp_path):
    rig = make_rig(curve=1.0)
    teach_wheel(rig).unplug()
    rig.tick()
    (path,) = tmp_path.glob("controllers/*.toml")
    save_profile(path, Profile(0.12, 3.0, load_profile(path).bindings), "wheel")
    wheel = VirtualDevice(standard=False)
    rig.drive(0)
    wheel.axis(WHEEL, round(0.56 * PRESSED))
    rig.tick()
    assert rig.session.action == pytest.approx([STEERING_LOCK / 2, 0, 0], abs=1e-3)
