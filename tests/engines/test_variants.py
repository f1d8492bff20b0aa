import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from p3o_teleop.errors import BadInputError
from p3o_teleop.sim.scene import sample_frame
from p3o_teleop.variants import BUILT_IN, Overlay, Variant, load_variant, random_variant
from p3o_teleop.variants.builtin import LEAST_CONTRAST
from tests.commands import p3o_json, refusal

NIGHT = """name = "night"
ground = "#101830"
patches = "#182040"
road = [80, 80, 96]
car = "#ffd000"

[[overlay]]
x = 0
y = 0.25
width = 0.125
height = 0.5
colour = "#ff00ff"
"""
EXPECTED = Variant(
    "night",
    (16, 24, 48),
    (24, 32, 64),
    (80, 80, 96),
    (255, 208, 0),
    overlays=(Overlay(0, 0.25, 0.125, 0.5, (255, 0, 255)),),
)


def load(tmp_path, text):
    path = tmp_path / "look.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_variant(path)


@pytest.mark.parametrize(
    "text",
    [NIGHT, "\ufeff" + NIGHT, NIGHT.replace("\n", "\r\n"), NIGHT.replace("ffd000", "FFD000")],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, text):
    assert load(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('raod = "#123456"', 'unknown key "raod"; did you mean "road"?'),
        ('road = "#12345"', 'road: "#12345" is not a colour'),
        ("road = [0.4, 0.4, 0.4]", "is not a colour"),
        ("road = [1, 2, 256]", "is not a colour"),
        ("road = #123456", "not TOML"),
        ("", "sets nothing"),
        ("zoom = 0", "zoom"),
        ("fog = nan", "fog"),
        ('background = "nosie"', 'did you mean "noise"?'),
        ('[[overlay]]\ncolor = "#000000"', 'did you mean "colour"?'),
        ("[overlay]\nx = 0", "[[overlay]]"),
        (NIGHT.encode("utf-16"), "save it as UTF-8"),
        ("#" * 2_000_000, "larger than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(BadInputError, match=r"look\.toml") as refused:
        load(tmp_path, text)
    assert message in str(refused.value)


def test_an_image_is_found_beside_its_file_and_fills_the_ground(tmp_path):
    Image.new("RGB", (640, 480), (10, 200, 250)).save(tmp_path / "sky.png")
    variant = load(tmp_path, 'background = "sky.png"')
    frame = sample_frame(variant, (96, 96))
    assert frame[80, 2].tolist() == [10, 200, 250]
    assert load_variant(msgspec.json.decode(msgspec.json.encode(variant))) == variant
    with pytest.raises(BadInputError, match=r'did you mean "sky\.png"'):
        load(tmp_path, 'background = "skye.png"')


def test_an_overlay_covers_exactly_its_rectangle():
    covered = (sample_frame(EXPECTED, (96, 96)) == (255, 0, 255)).all(2)
    assert covered[24:72, :12].all()
    assert covered.sum() == 48 * 12


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_large_frame_scales_down_to_the_small_one(name):
    large = sample_frame(BUILT_IN[name], (384, 384)).reshape(96, 4, 96, 4, 3).mean((1, 3))
    small = sample_frame(BUILT_IN[name], (96, 96))
    assert np.abs(large - small)[:84].mean() < 0.5


@given(st.integers(0, 10**9))
def test_a_random_variant_is_valid_and_its_road_can_be_seen(seed):
    variant = load_variant(f"random-{seed}")
    assert variant == random_variant(seed) == load_variant(msgspec.to_builtins(variant))
    assert np.linalg.norm(np.subtract(variant.road, variant.ground)) >= LEAST_CONTRAST


def test_the_command_lists_checks_and_draws(tmp_path):
    assert [each["name"] for each in p3o_json("variants")["variants"]] == list(BUILT_IN)
    (tmp_path / "night.toml").write_text(NIGHT)
    arguments = "variants", tmp_path / "night.toml", "--out", tmp_path / "night.png"
    assert p3o_json(*arguments)["road"] == [80, 80, 96]
    assert np.asarray(Image.open(tmp_path / "night.png"))[200, 10].tolist() == [255, 0, 255]
    assert "exists already" in refusal(*arguments)
    assert 'did you mean "camouflage"' in refusal("variants", "camoflage")
