"""Cameras, textures, lighting and animation: what each one must show."""

import zlib

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from PIL import Image

from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import REQUEST_BYTES_LIMIT
from p3o_teleop.sim.batch import Simulator
from p3o_teleop.sim.scene import Scene, sample_frame
from p3o_teleop.sim.track import make_track
from p3o_teleop.spec import Pose
from p3o_teleop.variants import BUILT_IN, Season, Stripes, Variant, load_variant, mixed_variant

TRACK = make_track(2)
MAGENTA = 255, 0, 255


def pose_at(tile):
    return Pose(*TRACK.centres[tile], TRACK.headings[tile], *[0.0] * 8)


def draw(variant, frame=50, size=(96, 96), **keywords):
    scene = Scene(load_variant(variant), size)
    return scene.draw(TRACK, pose_at(5), frame, 0, **keywords).astype(int)


def load(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return load_variant(tmp_path / "mine.toml")


def centre_of(mask):
    return np.argwhere(mask).mean(0)[::-1] + 0.5


def test_mirror_and_upside_down_flip_the_scene_but_not_the_dashboard():
    stock, mirror, upside_down = map(draw, ("env1", "mirror", "upside-down"))
    assert np.abs(mirror[:84] - stock[:84, ::-1]).mean() < 0.1
    assert np.abs(upside_down[:84] - stock[83::-1, ::-1]).mean() < 0.1
    assert np.array_equal(mirror[84:], stock[84:])


def test_shifted_moves_the_whole_scene():
    assert np.abs(draw("shifted")[:76, 14:] - draw("env1")[8:84, :82]).mean() < 0.1


@pytest.mark.parametrize(
    ("name", "degrees", "distance"),
    [("env1", 0, 227), ("rotated", 25, 227), ("upside-down", 180, 227), ("chase", 0, 161)],
)
def test_a_ghost_ahead_appears_where_the_camera_puts_it(name, degrees, distance):
    variant, size, pose = replace(BUILT_IN[name], car=(0, 0, 255)), (1000, 800), pose_at(5)
    ahead = pose._replace(x=pose.x - 14 * np.sin(pose.angle), y=pose.y + 14 * np.cos(pose.angle))
    alone, both = draw(variant, size=size), draw(variant, size=size, ghosts=[(ahead, MAGENTA)])
    car = centre_of((alone[:700] == (0, 0, 253)).all(2))
    right, down = centre_of((both - alone)[..., 0] > 80) - car
    assert (right, -down) == pytest.approx(
        distance * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))]), abs=6
    )


def test_stripes_differ_only_in_direction_even_after_halving():
    frame = draw("stripes")
    road, ground = frame[48:60, 42:54], frame[48:60, :12]
    assert np.array_equal(road, ground.swapaxes(0, 1))
    halved = road.reshape(6, 2, 6, 2, 3).mean((1, 3))
    assert np.ptp(halved[..., 0], axis=0).min() > 100
    assert np.ptp(halved, axis=1).max() == 0


def test_outline_shows_two_edges_with_ground_between_them():
    row = draw("outline")[60, :, 0]
    assert np.count_nonzero(np.diff(row > 128)) == 4
    assert row[48] == row[0]


def test_night_is_lit_ahead_and_noisy():
    day, night, next_night = draw("env1"), draw("night"), draw("night", 51)
    assert night[50:60, 44:52].mean() > 0.9 * day[50:60, 44:52].mean()
    assert night[70:84, :20].mean() < 0.2 * day[70:84, :20].mean()
    assert (night - next_night)[50:60, 44:52].std() == pytest.approx(8 * 2**0.5, rel=0.2)


def test_without_a_dashboard_the_scene_goes_on_to_the_bottom():
    frame = draw("no-dashboard")
    assert np.abs(frame[:84] - draw("env1")[:84]).max() <= 1
    assert frame[90:].min() >= 100


def test_a_file_can_set_every_feature(tmp_path):
    text = """mirror = true\nrotation = -30\nshift = [3, -4.5]\ntilt = 20\noutline = true
darkness = 0.5\nsensor_noise = 4\ndashboard = false
[stripes]\ncolours = ["#000000", [1, 2, 3]]\nwidth = 2\nroad = "vertical"\n"""
    stripes = Stripes(((0, 0, 0), (1, 2, 3)), 2, "vertical")
    camera = {"mirror": True, "rotation": -30, "shift": (3, -4.5), "tilt": 20}
    rest = {"outline": True, "darkness": 0.5, "sensor_noise": 4, "dashboard": False}
    assert load(tmp_path, text) == Variant("mine", stripes=stripes, **camera, **rest)
    assert load(tmp_path, "stripes = true").stripes == Stripes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tilt = 90", "tilt"),
        ('environment = "mine.py:make"', "unknown key"),
        ("rotate = 9", 'did you mean "rotation"'),
        ('stripes = "yes"', r"\[stripes\]"),
        ("[stripes]\nwidht = 2", 'did you mean "width"'),
        ('stripes = true\nbackground = "noise"', "keep one"),
    ],
)
def test_a_bad_feature_is_named(tmp_path, text, message):
    with pytest.raises(BadInputError, match=message):
        load(tmp_path, text)


def test_each_episode_is_drawn_in_the_season_of_its_look_seed():
    seasons = BUILT_IN["seasons"]
    box2d, scene, batch = VariantCarRacing(seasons), Scene(seasons), Simulator(seasons, 2)
    stock, frames = Simulator(BUILT_IN["env1"], 2), []
    for look_seed in range(5):
        box2d.reset(seed=2, options={"look_seed": look_seed})
        for simulator in (batch, stock):
            for car in range(2):
                simulator.start(car, 2, look_seed + car)
            simulator.step(np.zeros((2, 3)), 50)
        for _ in range(50):
            box2d.advance([0, 0, 0])
        frames.append(batch.observe().astype(int))
        assert np.array_equal(stock.observe_in(seasons), frames[-1])
        for other in (box2d.observe(), scene.draw(TRACK, box2d.pose, 50, look_seed)):
            assert np.abs(frames[-1][0] - other).mean() < 1
    assert np.array_equal(frames[0], frames[4])
    assert np.array_equal(frames[0][1], frames[1][0])
    assert all(np.abs(this - following).mean() > 40 for this, following in frames)


def test_a_file_can_have_seasons(tmp_path):
    variant = load(tmp_path, 'tilt = 9\n[[season]]\n[[season]]\nground = "#010203"\nstripes = true')
    assert variant.seasons == (Season(), Season((1, 2, 3), (1, 2, 3), stripes=Stripes()))
    assert variant.for_episode(6) == Variant("mine", tilt=9)
    assert load_variant(msgspec.json.decode(msgspec.json.encode(variant))) == variant


def save_animation(path, colours, durations):
    first, *rest = (Image.new("RGB", (40, 30), colour) for colour in colours)
    first.save(path, save_all=True, append_images=rest, duration=durations, lossless=True)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_plays_with_its_own_timing(tmp_path, suffix):
    colours = [(255, 0, 0), (0, 0, 255), (9, 200, 77)]
    save_animation(tmp_path / f"clip.{suffix}", colours, [20, 60, 200])
    variant = load(tmp_path, f'background = "clip.{suffix}"')
    assert load_variant(msgspec.json.decode(msgspec.json.encode(variant))) == variant
    shown = [colours.index(tuple(draw(variant, frame)[80, 2])) for frame in range(50, 78)]
    assert "0" + "1" * 3 + "2" * 10 + "0" in "".join(map(str, shown))


def test_an_animation_is_kept_within_its_limits(tmp_path):
    save_animation(tmp_path / "long.gif", [(i % 2 * 255, 0, 0) for i in range(501)], 20)
    with pytest.raises(BadInputError, match=r"501 frames.*limit is 500"):
        load(tmp_path, 'background = "long.gif"')
    noise = np.random.default_rng(0).integers(0, 256, (200, 96, 96), np.uint8)
    first, *rest = map(Image.fromarray, noise)
    first.save(tmp_path / "noise.png", save_all=True, append_images=rest, compress_level=0)
    variant = load(tmp_path, 'background = "noise.png"')
    assert len(msgspec.msgpack.encode(variant)) < 0.8 * REQUEST_BYTES_LIMIT
    damaged = msgspec.to_builtins(variant)
    damaged["background"]["animation"]["durations"] = [20]
    with pytest.raises(BadInputError, match="does not hold 1 images"):
        load_variant(damaged)


@pytest.mark.parametrize(
    ("name", "levels", "options", "seen"),
    [
        ("grey16.png", np.uint16(0x4040), {}, [64, 64, 64]),
        ("grey16.pgm", np.uint16(0x4040), {}, [64, 64, 64]),
        ("float.tiff", np.float32(0.25), {}, [64, 64, 64]),
        ("clear.png", np.uint8([255, 0, 0, 0]), {}, [0, 100, 200]),
        ("half.png", np.uint8([200, 0, 0, 128]), {}, [100, 50, 100]),
        ("keyed.png", np.uint8([9, 9, 9]), {"transparency": (9, 9, 9)}, [0, 100, 200]),
        ("keyed16.png", np.uint16(999), {"transparency": 999}, [0, 100, 200]),
    ],
)
def test_a_background_looks_as_it_does_in_an_image_viewer(tmp_path, name, levels, options, seen):
    pixels = np.broadcast_to(levels, (8, 8, *levels.shape)).copy()
    Image.fromarray(pixels).save(tmp_path / name, **options)
    variant = load(tmp_path, f'background = "{name}"\nground = [0, 100, 200]')
    assert draw(variant)[80, 2].tolist() == seen


def test_variants_of_format_1_encode_to_the_bytes_that_were_hashed():
    names = [*list(BUILT_IN)[:13], "random-7"]
    assert zlib.crc32(msgspec.json.encode([load_variant(name) for name in names])) == 630573507
    explicit = msgspec.to_builtins(BUILT_IN["env1"]) | {"rotation": 0, "shift": [0, 0]}
    assert msgspec.json.encode(load_variant(explicit)) == msgspec.json.encode(BUILT_IN["env1"])


@given(st.integers(0, 999))
@settings(max_examples=25)
def test_a_mixed_variant_is_valid_and_shows_the_car(seed):
    variant = load_variant(f"mixed-{seed}")
    assert variant == mixed_variant(seed) == load_variant(msgspec.to_builtins(variant))
    white, black = (replace(variant, car=(level,) * 3) for level in (255, 0))
    contrast = sample_frame(white, (96, 96)).astype(int) - sample_frame(black, (96, 96))
    assert np.count_nonzero(contrast.min(2) > 80) >= 4


EXTREME = [
    Variant("horizon", zoom=0.25, tilt=60, shift=(0, 20), dashboard=False),
    Variant("behind the camera", zoom=4, tilt=60, shift=(-30, -48), rotation=20, mirror=True),
    Variant("edges", outline=True, background="animated", drift=(1, -2), rotation=-100),
]


@pytest.mark.parametrize("variant", [*EXTREME, *map(mixed_variant, range(8))], ids=lambda v: v.name)
def test_the_engines_agree_on_combinations_and_extreme_cameras(variant):
    box2d, scene = VariantCarRacing(variant), Scene(variant)
    box2d.reset(seed=3)
    terminated = False
    while not terminated:  # straight on, and out of the field
        if box2d.frame % 25 == 0:
            ours = scene.draw(box2d.track_layout, box2d.pose, box2d.frame, 3)
            assert np.abs(ours - box2d.observe().astype(int)).mean() < 1.5, box2d.frame
        _, terminated = box2d.advance([0, 0.2, 0])
