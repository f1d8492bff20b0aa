"""Imports of other tools' files. `test_exchange.py` covers exports and the npy pairs."""

import gzip
import pickle
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from PIL import Image

from p3o_datasets import open_store
from p3o_datasets.formats.actions import GYMNASIUM_ACTIONS
from p3o_datasets.formats.converting import Options
from p3o_datasets.formats.importing import import_episodes
from p3o_teleop.errors import BadInputError
from p3o_teleop.variants import load_variant
from tests.datasets.laps import fingerprint, made_up_arrays
from tests.datasets.shell import data, data_json, refusal

ARRAYS = made_up_arrays(10)
FRAMES, ACTIONS, REWARDS = ARRAYS["observations"][:10], ARRAYS["actions"], ARRAYS["rewards"]
NEXT = ARRAYS["observations"][1:]
LAST = np.isin(np.arange(10), [3, 9])
PARTS = np.s_[:4], np.s_[4:]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(path, **options):
    """Import through the function, which is much quicker than parsing a command line."""
    options = Options(load_variant("env1"), **options)
    report = import_episodes([Path(path)], Path("store"), options)
    return [open_store("store")[each] for each in report.added + report.present]


def assert_holds_both_parts(episodes):
    assert [each.frames for each in episodes] == [4, 6]
    for episode, part in zip(episodes, PARTS, strict=True):
        np.testing.assert_array_equal(episode.observations[: episode.frames], FRAMES[part])
        np.testing.assert_array_equal(episode.actions, ACTIONS[part], strict=True)


def objects(rows):
    array = np.empty(len(rows), object)
    for index, row in enumerate(rows):
        array[index] = row
    return array


def save_in_turn(path, values, save=np.save):
    with Path(path).open("wb") as file:
        for value in values:
            save(file, value)


@pytest.mark.parametrize(
    "marks",
    [
        {"terminal": LAST},
        {"terminated": LAST & False, "truncated": LAST},
        {"Dones": LAST[:, None].astype(float)},
        {"dones": np.isin(np.arange(10), [2, 3])},
        {"episode_ids": np.repeat([7, 2], [4, 6])},
        {"episode_lengths": [4, 6]},
        {"episode_starts": [0, 4]},
        {"indices": [4], "terminal": [True, True]},
        {"step": np.r_[:4, :6]},
    ],
    ids=str,
)
def test_every_usual_mark_splits_an_npz(marks):
    np.savez("a.npz", state=FRAMES, action=ACTIONS, **marks)
    assert_holds_both_parts(imported("a.npz"))


@pytest.fixture(scope="module")
def two_drives():
    """Frames of two short drives in stock CarRacing, one after the other."""
    env, frames = gymnasium.make("CarRacing-v3"), []
    for seed in range(2):
        frames.append(env.reset(seed=seed)[0])
        frames += [env.step(np.float32([0, 0.5, 0]))[0] for _ in range(59)]
    return np.array(frames)


@pytest.mark.parametrize(
    "change",
    [lambda frames: frames, lambda frames: frames[:, :84:2, ::2], lambda frames: frames.mean(3)],
    ids=["raw", "cropped and halved", "grey"],
)
def test_resets_are_found_in_the_frames_of_an_unmarked_file(two_drives, change):
    np.savez("a.npz", obs=change(two_drives), actions=np.zeros((120, 3)))
    assert [each.frames for each in imported("a.npz")] == [60, 60]


def test_clips_that_were_cut_from_the_middle_of_laps_are_told_apart():
    env, clips = gymnasium.make("p3o_teleop:P3O/CarRacingFast-v0"), []
    for seed, action in enumerate([(0, 0.05, 0), (0.1, 0.1, 0), (-0.1, 0.05, 0)]):
        env.reset(seed=seed)
        clips += [env.step(action)[0] for _ in range(110)][80:]
    np.savez("a.npz", obs=clips, actions=np.zeros((90, 3)))
    assert [each.frames for each in imported("a.npz")] == [30, 30, 30]


def test_a_background_that_keeps_returning_is_not_a_reset():
    frames = FRAMES[np.arange(40) // 8 % 2]
    frames[:, 84:] = 0
    np.savez("a.npz", obs=frames, actions=np.zeros((40, 3)))
    assert [each.frames for each in imported("a.npz")] == [40]


FLAT = {"state": FRAMES, "next_state": NEXT, "action": ACTIONS, "reward": REWARDS, "terminal": LAST}
PICKLED = {
    "flat lists": {key: list(rows) for key, rows in FLAT.items()},
    "a list for each episode": {
        key: [*(list(rows[part]) for part in PARTS), []] for key, rows in FLAT.items()
    },
    "a dict for each episode": [{key: rows[part] for key, rows in FLAT.items()} for part in PARTS],
    "a dict for each step": [{key: rows[t] for key, rows in FLAT.items()} for t in range(10)],
    "a tuple for each step": list(zip(FRAMES, ACTIONS, REWARDS, NEXT, LAST, strict=True)),
}


@pytest.mark.parametrize("layout", PICKLED)
def test_a_gzipped_pickle_imports(layout):
    with gzip.open("data.pkl.gzip", "wb", 1) as file:
        pickle.dump(PICKLED[layout], file)
    episodes = imported("data.pkl.gzip")
    assert_holds_both_parts(episodes)
    for episode, part in zip(episodes, PARTS, strict=True):
        np.testing.assert_array_equal(episode.observations[-1], NEXT[part][-1])
        np.testing.assert_array_equal(episode.rewards, REWARDS[part])


@pytest.mark.parametrize("layout", ["flat lists", "a list for each episode"])
def test_unused_lists_and_totals_are_ignored(layout):
    others = {"next_state": [], "reward": 912.5}
    Path("a.pkl").write_bytes(pickle.dumps(PICKLED[layout] | others))
    assert_holds_both_parts(episodes := imported("a.pkl"))
    assert [each.score for each in episodes] == [None, None]


def save_hdf5(arrays):
    with pytest.importorskip("h5py").File("in/a.h5", "w") as file:
        file.update(arrays)


def save_padded():
    def padded(rows):
        return np.stack([rows[:6], rows[4:]])

    np.savez("in/a.npz", obs=padded(FRAMES), actions=padded(ACTIONS), lengths=[4, 6])


def save_columns():
    for name, rows in {"states": FRAMES, "actions": ACTIONS, "dones": LAST}.items():
        np.save(f"in/{name}.npy", rows)


STEPS = list(zip(FRAMES, ACTIONS, LAST, strict=True))
LAYOUTS = {
    "object array of steps": lambda: np.save("in/a.npy", objects([list(each) for each in STEPS])),
    "dict in an npy file": lambda: np.save("in/a.npy", FLAT),
    "ragged npz": lambda: np.savez(
        "in/a.npz",
        obs=objects([FRAMES[part] for part in PARTS]),
        acts=objects([ACTIONS[part] for part in PARTS]),
    ),
    "padded npz": save_padded,
    "npz without names": lambda: np.savez("in/a.npz", FRAMES, ACTIONS, LAST),
    "Fortran order": lambda: np.savez(
        "in/a.npz", obs=np.asfortranarray(FRAMES), acts=np.asfortranarray(ACTIONS), done=LAST
    ),
    "one car of a vector environment": lambda: np.savez(
        "in/a.npz", obs=FRAMES[:, None], acts=ACTIONS[:, None], done=LAST[:, None]
    ),
    "channels first": lambda: np.savez(
        "in/a.npz", obs=FRAMES.transpose(0, 3, 1, 2) / 255, acts=ACTIONS, done=LAST
    ),
    "steps in turn": lambda: save_in_turn("in/a.npy", [each for step in STEPS for each in step]),
    "episodes in turn": lambda: save_in_turn(
        "in/a.npy", [rows[part] for part in PARTS for rows in (FRAMES, ACTIONS)]
    ),
    "pickles in turn": lambda: save_in_turn("in/a.p", STEPS, lambda f, each: pickle.dump(each, f)),
    "a file for each column": save_columns,
    "flat HDF5": lambda: save_hdf5({"observations": FRAMES, "actions": ACTIONS, "timeouts": LAST}),
    "HDF5 groups": lambda: save_hdf5(
        {
            f"data/demo_{number}/{key}": rows[part]
            for number, part in zip((2, 10), PARTS, strict=True)
            for key, rows in {"obs/image": FRAMES, "obs/speed": REWARDS, "actions": ACTIONS}.items()
        }
    ),
    "imitation": lambda: np.savez_compressed(
        "in/a.npz",
        obs=np.concatenate([FRAMES[:4], NEXT[3:4], FRAMES[4:], NEXT[9:]]),
        acts=ACTIONS,
        infos=np.full(10, {"anything": print}),
        terminal=[True, False],
        indices=[4],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_episodes(layout):
    Path("in").mkdir()
    LAYOUTS[layout]()
    assert_holds_both_parts(imported("in"))


def test_converted_frames_are_described_in_the_episode():
    np.savez("a.npz", obs=FRAMES[:, :64, :64, 0], actions=ACTIONS)
    (episode,) = imported("a.npz")
    assert episode.info.conversion == "64×64 grey"
    assert episode.observations[:, 0, 0].tolist() == FRAMES[:, 0, 0, :1].repeat(3, 1).tolist()


def test_the_frame_after_an_action_is_paired_with_the_next_action():
    np.savez("a.npz", obs=FRAMES, actions=ACTIONS, rewards=REWARDS, terminals=LAST)
    data_json("import", "a.npz", "--store", "s", "--variant", "env1", "--frame-after-action")
    for episode, part in zip(open_store("s"), PARTS, strict=True):
        np.testing.assert_array_equal(episode.observations, FRAMES[part])
        np.testing.assert_array_equal(episode.actions, ACTIONS[part][1:])
        np.testing.assert_array_equal(episode.rewards, REWARDS[part][1:])


def test_actions_that_were_planned_but_never_taken_are_left_out():
    np.savez("a.npz", observations=FRAMES[:4], actions=ACTIONS, rewards=REWARDS[:4])
    np.testing.assert_array_equal(imported("a.npz")[0].actions, ACTIONS[:4])


def test_a_frame_skip_is_read_from_the_rewards():
    np.savez("a.npz", obs=FRAMES, actions=ACTIONS, rewards=[6.1, *[-0.4] * 9])
    assert imported("a.npz")[0].stride == 4


def test_gymnasiums_five_actions_drive_as_they_do_in_gymnasium():
    ends = []
    for continuous in (False, True):
        env = gymnasium.make("CarRacing-v3", continuous=continuous).unwrapped
        env._render = lambda mode: None
        env.reset(seed=0)
        for action in [3] * 20 + [1] * 8 + [0] * 3 + [2] * 3 + [4] * 3:
            env.step(np.float32(GYMNASIUM_ACTIONS[str(action)]) if continuous else action)
        ends.append([*env.car.hull.position, env.car.hull.angle])
    np.testing.assert_allclose(*ends, atol=1e-3)


@pytest.mark.parametrize("actions", [np.arange(10) % 2 * 3, np.eye(5)[np.arange(10) % 2 * 3]])
def test_discrete_actions_need_a_mapping(actions):
    np.savez("a.npz", obs=FRAMES, actions=actions)
    command = "import", "a.npz", "--store", "s", "--variant", "env1"
    assert "discrete (0, 3)" in refusal(*command)
    assert "include 3" in refusal(*command, "--actions", "0=0,0,0")
    assert '"3=0,1"' in refusal(*command, "--actions", "0=0,0,0", "3=0,1")
    data_json(*command, "--actions", "gymnasium")
    data_json(*command, "--actions", "0=-1,0,0", "3=0, 1, 0.5")
    for episode, pair in zip(
        open_store("s"), [[[0, 0, 0], [0, 0.2, 0]], [[-1, 0, 0], [0, 1, 0.5]]], strict=True
    ):
        np.testing.assert_array_equal(episode.actions, np.float32(pair * 5))


def save_images(folder, names):
    Path(folder).mkdir(parents=True)
    for frame, name in zip(FRAMES, names, strict=True):
        Image.fromarray(frame).save(f"{folder}/{name}")


NAMES = [f"frame_{t + 5}.png" for t in range(10)]
ROWS = [
    ",".join([name, *map(repr, action.tolist()), str(last)])
    for name, action, last in zip(NAMES, ACTIONS, LAST, strict=True)
]
HEADER = "image,steer,gas,brake,done"
CSV = "\n".join([HEADER, *ROWS])
SAVED_CSVS = {
    "clean": CSV,
    "European": CSV.replace(",", ";").replace("0.", "0,").replace("0,png", "0.png"),
    "Excel": "\ufeff" + CSV.replace("\n", ",\r\n") + "\r\n,,,\r\n",
    "title": f"Ada's laps, week 2\n\n{CSV}",
    "other names": CSV.replace(HEADER, "Image Path, Steering, THROTTLE, Brake , Terminal"),
    "sorted by name": "\n".join([HEADER, *sorted(ROWS)]),
    "another computer's paths": CSV.replace("frame_", "C:\\Users\\ada\\images\\frame_"),
    "no image column": "\n".join(line.partition(",")[2] for line in CSV.splitlines()),
    "printed arrays": "file\taction\tdone\n"
    + "\n".join(
        f"{n}\t{a.tolist()}\t{e:d}" for n, a, e in zip(NAMES, ACTIONS, LAST.tolist(), strict=True)
    ),
}


@pytest.mark.parametrize("saved", SAVED_CSVS)
def test_a_csv_as_people_save_it_gives_the_same_episodes(tmp_path, saved):
    save_images("in/images", NAMES)
    (tmp_path / "in" / "log.CSV").write_bytes(SAVED_CSVS[saved].encode())
    assert_holds_both_parts(imported("in"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV.replace(ROWS[1], "frame_6.png,n/a,0,0,False"), 'line 3 has "n/a" in column "steer"'),
        (CSV.replace(ROWS[1], "frame_6.png,0,5,0,0,False"), "line 3 has more values"),
        (CSV.replace("frame_6", "lost"), '"lost.png" of step 2 is not in'),
        ("\n".join(ROWS), "no header"),
        (CSV + "\ncafé", "not UTF-8"),
        ("steer,gas,brake\n0,0,0", "10 observations for 1 actions"),
    ],
)
def test_a_csv_that_cannot_be_read_names_the_cause(tmp_path, text, cause):
    save_images("in", NAMES)
    (tmp_path / "in" / "log.csv").write_text(text, "latin-1")
    with pytest.raises(BadInputError, match=cause):
        imported("in")


def test_a_missing_image_is_not_taken_from_another_folder():
    for folder in ("in/lap1", "in/lap2"):
        save_images(folder, NAMES)
    Path("in/lap1", NAMES[0]).unlink()
    Path("in/log.csv").write_text(CSV.replace("frame_", "lap1/frame_"))
    with pytest.raises(BadInputError, match="of step 1 is not in"):
        imported("in")


def test_an_npz_may_name_image_files():
    save_images("in/images", NAMES)
    paths = [f"images/{name}" for name in NAMES]
    np.savez("in/a.npz", obs=paths, actions=ACTIONS, episode_starts=np.roll(LAST, 1))
    assert_holds_both_parts(imported("in"))


def test_an_import_says_what_it_read_skipped_and_ignored(tmp_path):
    for folder in ("in/below", "elsewhere"):
        Path(folder).mkdir(parents=True)
    np.save("in/observation_0.npy", FRAMES[0])
    np.save("in/action_0.npy", ACTIONS[0])
    np.savez("in/below/a.npz", obs=FRAMES[:2], actions=ACTIONS[:2], speed=[1, 2])
    np.savez("elsewhere/b.npz", obs=FRAMES[:3], actions=ACTIONS[:3])
    Path("in/linked").symlink_to(tmp_path / "elsewhere")
    Path("elsewhere/loop").symlink_to(tmp_path / "in")
    (tmp_path / "in" / "lap.mp4").write_bytes(b"video")
    (tmp_path / "in" / "model.pkl").write_bytes(pickle.dumps(print))
    status, out, _ = data("import", "in", "--store", "s", "--variant", "env1")
    assert status == 0
    assert out.replace("\\", "/").splitlines() == [
        "read in (npy pairs): 1 episode, 1 frame",
        "read in/below/a.npz (npz): 1 episode, 2 frames; ignored keys: speed",
        "read in/linked/b.npz (npz): 1 episode, 3 frames",
        "skipped in/lap.mp4: it is a video, which p3o does not import",
        "skipped in/model.pkl: it holds builtins.print, which is not plain data and is never "
        "loaded; save only dicts, lists, numbers and NumPy arrays",
        "3 episodes added to s, 0 there already",
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.parquet", b"PAR1", "Parquet"),
        ("a.pt", b"PK\3\4", "PyTorch"),
        ("a.dat", b"anything", "not in a format"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("a.npz", b"", "truncated"),
        ("a.pkl.gz", gzip.compress(pickle.dumps(FLAT), 1)[:-40], "truncated"),
        ("a.pkl", pickle.dumps({"obs": FRAMES[0], "action": ACTIONS[0]}), "a single step"),
        ("a.pkl", pickle.dumps({"obs": REWARDS, "action": ACTIONS}), r"it has action .* obs \(10,"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_imported_is_named_for_what_it_is(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInputError, match=cause):
        imported(name)


def test_a_dry_run_reports_the_import_and_changes_nothing(tmp_path, store):
    np.savez("a.npz", **FLAT)
    before = fingerprint(tmp_path)
    for target in (store.path, "new"):
        command = "import", "a.npz", "--store", target, "--variant", "env1"
        planned = data_json(*command, "--dry-run")
    assert fingerprint(tmp_path) == before and not Path("new").exists()
    assert len(planned["added"]) == 2
    assert data_json(*command) == planned | {"dry_run": False}


def test_importing_again_corrects_the_driver():
    np.savez("a.npz", **ARRAYS)
    command = "import", "a.npz", "--store", "s", "--variant", "env1"
    (added,) = data_json(*command, "--driver", "agent", "--name", "Ad")["added"]
    assert not open_store("s")[0].usable().any()
    assert data_json(*command, "--driver", "human", "--name", "Ada")["updated"] == [added]
    assert data_json(*command)["present"] == [added]
    (episode,) = open_store("s")
    assert (episode.driver, episode.driver_name, episode.usable().all()) == ("human", "Ada", True)


def test_memory_does_not_grow_with_the_length_of_an_npz():
    rows = 2500
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, row in {"obs": FRAMES[0], "actions": ACTIONS[0], "episode_ids": 0}.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, np.broadcast_to(row, (rows, *np.shape(row))))
    tracemalloc.start()
    try:
        (episode,) = imported("a.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert episode.frames == rows and peak < rows * FRAMES[0].nbytes / 2


def save_minari(env, actions, seed=None, spec=True):
    minari = pytest.importorskip("minari")
    storage = minari.dataset.minari_storage.MinariStorage.new(
        Path("data").resolve(),
        env.observation_space,
        env.action_space,
        env.spec if spec else None,
        jpeg_encoding=False,
    )
    flags = {"terminations": LAST & False, "truncations": LAST & False}
    arrays = ARRAYS | flags | {"actions": actions}
    storage.update_episodes([minari.data_collector.EpisodeBuffer(seed=seed, **arrays)])
    return "data"


def test_a_minari_seed_may_take_64_bits():
    path = save_minari(gymnasium.make("CarRacing-v3"), ACTIONS, seed=2**64 - 5)
    assert imported(path)[0].seed == 2**64 - 5


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("spec", [True, False])
def test_minari_actions_are_scaled_back_to_carracings(spec):
    env = wrappers.RescaleAction(gymnasium.make("CarRacing-v3"), -1.0, 1.0)
    (episode,) = imported(save_minari(env, ACTIONS, spec=spec))
    np.testing.assert_allclose(episode.actions, [env.action(row) for row in ACTIONS], atol=1e-6)


def test_minari_frame_skips_multiply_and_its_discrete_actions_are_known():
    env = gymnasium.make("CarRacing-v3", continuous=False)
    env = wrappers.RepeatAction(wrappers.MaxAndSkipObservation(env, 4), 2)
    (episode,) = imported(save_minari(env, np.full(10, 3)))
    assert episode.stride == 8
    np.testing.assert_array_equal(episode.actions, np.float32([[0, 0.2, 0]] * 10))


@pytest.mark.parametrize(
    ("wrapper", "cause"), [("SkipFrame", "add --stride"), ("SmoothAction", "unknown way")]
)
def test_a_minari_wrapper_that_cannot_be_undone_is_refused(wrapper, cause):
    env = gymnasium.make("CarRacing-v3").unwrapped
    unknown = gymnasium.envs.registration.WrapperSpec(wrapper, f"mine:{wrapper}", None)
    env.spec = replace(env.spec, additional_wrappers=(unknown,))
    with pytest.raises(BadInputError, match=cause):
        imported(save_minari(env, ACTIONS))


def test_hdf5_data_in_another_file_is_never_read(tmp_path):
    (tmp_path / "private").write_bytes(FRAMES.tobytes())
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file.create_dataset("obs", FRAMES.shape, "u1", external=[("private", 0, FRAMES.nbytes)])
        file["actions"] = ACTIONS
    with pytest.raises(BadInputError, match="stored in other files"):
        imported("a.h5")
