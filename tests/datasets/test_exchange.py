import json
import subprocess
import sys

import numpy as np
import pytest
import zarr
from PIL import Image, ImageSequence

from p3o_datasets import Range, Setup, make_episode, open_store
from p3o_teleop.envs.box2d import VariantCarRacing
from p3o_teleop.variants import load_variant
from tests.datasets.laps import assert_same_arrays, fingerprint, made_up, made_up_arrays, record
from tests.datasets.shell import data, data_json, refusal


def save_course(folder, observations, actions, first=1, step=1, digits=1):
    folder.mkdir(parents=True)
    for index, (observation, action) in enumerate(zip(observations, actions, strict=False)):
        number = f"{first + index * step:0{digits}}"
        np.save(folder / f"observation_{number}.npy", observation)
        np.save(folder / f"action_{number}.npy", np.float64(action))
    np.save(folder / "count.npy", len(actions))
    (folder / "._action_1.npy").write_bytes(b"\0\5\26\7")
    return folder


def imported(path, store, *options):
    data_json("import", path, "--store", store, "--variant", "env1", *options)
    return open_store(store)


def export(store, format, out, *options):
    data_json("export", store.path, "--format", format, "--out", out, *options)
    return out


@pytest.fixture
def minari():
    return pytest.importorskip("minari")


@pytest.mark.parametrize("numbering", [{}, {"first": 0, "digits": 5}, {"first": 0, "step": 10}])
def test_a_course_folder_imports_in_order_and_nothing_is_invented(tmp_path, numbering):
    arrays = made_up_arrays(12)
    folder = save_course(tmp_path / "in", arrays["observations"], arrays["actions"], **numbering)
    status, _, notes = data("import", folder, "--store", tmp_path / "s", "--variant", "env1")
    assert status == 0 and "no track seeds" in notes and "no rewards" in notes
    (episode,) = imported(folder, tmp_path / "s")
    np.testing.assert_array_equal(episode.observations, arrays["observations"][:12])
    np.testing.assert_array_equal(episode.actions, arrays["actions"], strict=True)
    assert episode.stride == numbering.get("step", 1)
    assert (episode.seed, episode.rewards, episode.score, episode.times) == (None,) * 4
    assert episode.usable().all()


@pytest.mark.parametrize("step", [1, 10])
def test_laps_that_run_together_are_told_apart_by_their_pictures(store, tmp_path, step):
    drive_off = np.tile(np.float32([0, 0.5, 0]), (80, 1))
    laps = [record(store, 80, seed=seed, variant="env1", actions=drive_off) for seed in (1, 2)]
    observations = np.concatenate([lap.observations[:-1:step] for lap in laps])
    folder = save_course(tmp_path / "in", observations, [drive_off[0]] * len(observations))
    episodes = imported(folder, tmp_path / "s", "--stride", step)
    assert [(each.frames, each.stride) for each in episodes] == [(80 // step, step)] * 2


def test_blank_frames_are_left_out_and_start_a_lap(tmp_path):
    arrays = made_up_arrays(10)
    arrays["observations"][[0, 6]] = 0
    arrays["observations"][6, :40] = 102, 230, 102
    folder = save_course(tmp_path / "in" / "pupil", arrays["observations"], arrays["actions"])
    first, second = imported(folder.parent, tmp_path / "s")
    np.testing.assert_array_equal(first.actions, arrays["actions"][1:6])
    np.testing.assert_array_equal(second.actions, arrays["actions"][7:])


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("observation_3.npy", lambda path: np.save(path, np.zeros((84, 8))), "shape (84, 8)"),
        ("observation_3.npy", lambda path: path.write_bytes(path.read_bytes()[:500]), "truncated"),
        ("observation_3.npy", lambda path: np.save(path, np.full((96, 96, 3), -0.3)), "levels"),
        ("action_3.npy", lambda path: path.write_bytes(b""), "truncated"),
        ("action_3.npy", lambda path: path.unlink(), "unpaired"),
        ("action_03.npy", lambda path: np.save(path, np.zeros(3)), "same number"),
        ("action_3.npy", lambda path: np.save(path, [0, np.nan, 0]), "NaN"),
        ("action_3.npy", lambda path: np.save(path, np.array([{}, 0, 0])), "type object"),
    ],
)
def test_a_bad_file_is_refused_by_name_with_the_store_unchanged(
    store, tmp_path, name, spoil, cause
):
    for seed, folder in enumerate("ab"):
        arrays = made_up_arrays(5, seed)
        save_course(tmp_path / "in" / folder, arrays["observations"], arrays["actions"])
    spoil(tmp_path / "in" / "b" / name)
    before = fingerprint(store.path)
    for target in (store.path, tmp_path / "new"):
        line = refusal("import", tmp_path / "in", "--store", target, "--variant", "env1")
        assert name in line and cause in line
    assert fingerprint(store.path) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "marks",
    [{"episode_ends": [4, 10]}, {"dones": np.arange(10) == 3}, {"episode_starts": np.eye(10)[4]}],
)
def test_a_flat_npz_is_split_where_it_says(tmp_path, marks):
    arrays = made_up_arrays(10)
    observations = arrays["observations"][:10]
    np.savez(tmp_path / "a.npz", obs=observations / 255, actions=arrays["actions"], **marks)
    first, second = imported(tmp_path / "a.npz", tmp_path / "s")
    np.testing.assert_array_equal(first.observations, observations[:4])
    np.testing.assert_array_equal(second.actions, arrays["actions"][4:])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": np.zeros((3, 3))}, "11 observations for 3 actions"),
        ({"actions": np.zeros(10)}, "shape (10,)"),
        ({"actions": np.array([None] * 10)}, "type object"),
        ({"actions": np.array([print] * 10)}, "builtins.print"),
        ({"rewards": np.zeros(4)}, "4 rewards"),
        ({"episode_ends": [99]}, "outside"),
    ],
)
def test_a_bad_npz_is_refused_by_name(tmp_path, change, cause):
    np.savez(tmp_path / "a.npz", **made_up_arrays(10) | change)
    line = refusal("import", tmp_path / "a.npz", "--store", tmp_path / "s", "--variant", "env1")
    assert "a.npz" in line and cause in line


def test_numpy_reads_an_npz_export(recorded, tmp_path):
    with np.load(export(recorded, "npz", tmp_path / "a.npz")) as archive:
        for index, episode in enumerate(recorded):
            for name in ("observations", "actions", "rewards", "times", "poses"):
                array = archive[f"episode_{index}/{name}"]
                np.testing.assert_array_equal(array, getattr(episode, name), strict=True)


def test_zarr_reads_a_diffusion_policy_export(recorded, tmp_path):
    root = zarr.open_group(export(recorded, "diffusion-policy", tmp_path / "a.zarr"), mode="r")
    assert root.metadata.zarr_format == 2
    expected = {
        "meta/episode_ends": np.array([110, 140], np.int64),
        "meta/last_observations": np.stack([each.observations[-1] for each in recorded]),
        "data/img": np.concatenate([each.observations[:-1] for each in recorded]),
        "data/action": np.concatenate([each.actions for each in recorded]),
        "data/reward": np.concatenate([each.rewards for each in recorded]),
    }
    for key, array in expected.items():
        np.testing.assert_array_equal(root[key][:], array, strict=True)


def test_minari_reads_an_export_and_recovers_a_custom_look(minari, store, tmp_path, monkeypatch):
    (tmp_path / "night.toml").write_text('ground = "#101830"')
    episode = record(store, 5, variant=tmp_path / "night.toml")
    export(store, "minari", tmp_path / "minari" / "night-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    dataset = minari.load_dataset("night-v0")
    for name in ("observations", "actions", "rewards"):
        np.testing.assert_array_equal(
            getattr(dataset[0], name), getattr(episode, name), strict=True
        )
    (about,) = dataset.storage.get_episode_metadata([0])
    env = dataset.recover_environment()
    env.reset(seed=about["seed"], options=about["options"])
    np.testing.assert_array_equal(env.step(episode.actions[0])[0], episode.observations[1])


def test_a_dataset_that_minari_made_imports_with_its_seed(minari, tmp_path):
    arrays, env = made_up_arrays(6), VariantCarRacing()
    storage = minari.dataset.minari_storage.MinariStorage.new(
        tmp_path / "data", env.observation_space, env.action_space, jpeg_encoding=False
    )
    flags = {"terminations": [False] * 6, "truncations": [False] * 6}
    storage.update_episodes([minari.data_collector.EpisodeBuffer(seed=42, **arrays, **flags)])
    (episode,) = imported(tmp_path / "data", tmp_path / "s")
    assert episode.seed == 42
    np.testing.assert_array_equal(episode.observations, arrays["observations"])
    (tmp_path / "data" / "main_data.hdf5").write_bytes(b"\x89HDF")
    assert "cannot read" in refusal("import", tmp_path / "data", "--store", tmp_path / "s")


@pytest.mark.parametrize("format", ["npz", "minari", "diffusion-policy"])
def test_an_export_comes_back_as_the_same_episodes(recorded, tmp_path, format):
    if format == "minari":
        pytest.importorskip("minari")
    arrays = made_up_arrays(5)
    imported(save_course(tmp_path / "in", arrays["observations"], arrays["actions"]), recorded.path)
    recorded.edit_labels(recorded[0].id, lambda labels: labels.with_tag("好"))
    recorded.refresh()
    out = export(recorded, format, tmp_path / "out")
    assert data_json("import", out, "--store", recorded.path)["added"] == []
    data_json("import", out, "--store", tmp_path / "back")
    for back, original in zip(open_store(tmp_path / "back"), recorded, strict=True):
        assert (back.info, back.labels) == (original.info, original.labels)
        assert_same_arrays(back, original)


@pytest.mark.parametrize("first", [0, 5], ids=["same length", "shortened"])
def test_an_edited_export_is_another_episode_with_the_same_labels(recorded, tmp_path, first):
    bad = Range(10, 20, "bad")
    recorded.edit_labels(recorded[1].id, lambda labels: labels.with_tag("wet").with_range(bad))
    arrays = dict(np.load(export(recorded, "npz", tmp_path / "a.npz", "--episodes", "last")))
    arrays["episode_0/actions"][0] = 1
    arrays = {key: array[first:] if array.ndim else array for key, array in arrays.items()}
    np.savez(tmp_path / "b.npz", **arrays)
    (added,) = data_json("import", tmp_path / "b.npz", "--store", recorded.path)["added"]
    edited, original = recorded[added], recorded[1]
    assert (edited.labels.tags, edited.driver_name) == (("wet",), "Ravi")
    assert edited.labels.ranges == (Range(10 - first, 20 - first, "bad"),)
    assert (edited.variant, edited.seed) == (original.variant, None if first else original.seed)


@pytest.mark.parametrize(
    "option",
    [["--variant", "env1"], ["--stride", 2], ["--frame-after-action"], ["--actions", "gymnasium"]],
)
def test_an_import_option_that_would_do_nothing_is_refused(recorded, tmp_path, option):
    out = export(recorded, "npz", tmp_path / "a.npz", "--episodes", "last")
    assert f"{option[0]} does not apply" in refusal(
        "import", out, "--store", tmp_path / "s", *option
    )


def test_an_export_refuses_a_tag_that_no_episode_has(recorded, tmp_path):
    options = "--format", "npz", "--out", tmp_path / "a.npz", "--only", "Ravi", "Zoey"
    assert '"Zoey"' in refusal("export", recorded.path, *options)


def test_a_minari_export_has_its_namespace_and_whole_infos(minari, recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    export(recorded, "minari", tmp_path / "minari" / "lab" / "laps-v0", "--episodes", "last")
    assert list(minari.list_local_datasets()) == ["lab/laps-v0"]
    assert minari.namespace.list_local_namespaces() == ["lab"]
    infos = minari.load_dataset("lab/laps-v0")[0].infos
    assert {key: len(rows) for key, rows in infos.items()} == dict.fromkeys(
        ["usable", "times", "drivers", "poses"], 31
    )


def test_a_zarr_codec_that_unpickles_is_refused(recorded, tmp_path):
    out = export(recorded, "diffusion-policy", tmp_path / "a.zarr", "--episodes", "last")
    about = out / "data" / "action" / ".zarray"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"filters": [{"id": "pickle"}]}))
    assert 'codec "pickle"' in refusal("import", out, "--store", tmp_path / "s")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot limit the size of files")
@pytest.mark.parametrize(("format", "size"), [("minari", 10**6), ("diffusion-policy", 20_000)])
def test_an_export_that_runs_out_of_space_leaves_nothing(minari, recorded, tmp_path, format, size):
    limited = (
        "import resource; from p3o_teleop.cli import main; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size})); main()"
    )
    before = set(tmp_path.rglob("*"))
    command = "data", "export", recorded.path, "--format", format, "--out", tmp_path / "out"
    done = subprocess.run(
        [sys.executable, "-Bc", limited, *command], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "p3o: File too large\n")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("stride", [1, 3, 7])
def test_a_gif_lasts_as_long_as_its_episode(store, tmp_path, stride):
    setup = Setup(variant=load_variant("env1"), stride=stride)
    store.add(make_episode(setup, "imported", **made_up_arrays(4)))
    data_json("gif", store.path, "last", "--out", tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        assert sum(each.info["duration"] for each in ImageSequence.Iterator(gif)) == 80 * stride


@pytest.mark.parametrize("format", ["npz", "minari", "diffusion-policy", "zip"])
def test_no_export_overwrites(recorded, tmp_path, format):
    (tmp_path / "thesis.txt").write_text("mine")
    before = fingerprint(tmp_path)
    for out in (tmp_path, tmp_path / "thesis.txt", recorded.path):
        assert "exists already" in refusal(
            "export", recorded.path, "--format", format, "--out", out
        )
    assert fingerprint(tmp_path) == before


def test_a_redrawn_episode_is_what_driving_in_that_look_gives(recorded, store, tmp_path):
    out = export(recorded, "zip", tmp_path / "a.zip", "--episodes", "last", "--variant", "noise")
    (redrawn,), original = open_store(out), recorded[1]
    driven = record(store, 30, seed=original.seed, variant="noise", actions=original.actions)
    np.testing.assert_array_equal(redrawn.observations, driven.observations)
    assert redrawn.variant == load_variant("noise") and redrawn.id != original.id


def test_an_episode_with_no_seed_cannot_be_redrawn(store, tmp_path):
    store.add(made_up())
    options = "--format", "npz", "--out", tmp_path / "a.npz", "--variant", "env2"
    assert "cannot be redrawn" in refusal("export", store.path, *options)


def test_a_usable_export_holds_only_what_would_train(recorded, tmp_path):
    data_json("label", recorded.path, "last", "bad", "--frames", "10:20")
    out = export(recorded, "npz", tmp_path / "a.npz", "--usable", "--only", "Ravi")
    with np.load(out) as archive:
        parts = [archive[key] for key in archive if key.endswith("observations")]
    np.testing.assert_array_equal(parts, [recorded[1].observations[i : i + 11] for i in (0, 20)])
