import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from p3o_datasets import Setup, make_episode, open_store
from p3o_datasets.store.suggestions import suggest_labels
from p3o_teleop.sim.track import make_track
from p3o_teleop.variants import BUILT_IN
from tests.datasets.laps import assert_same_arrays, fingerprint, made_up, made_up_arrays, record
from tests.datasets.shell import data, data_json, refusal


def listed(*arguments):
    return [each["id"] for each in data_json("list", *arguments)["episodes"]]


def test_list_describes_each_episode(recorded):
    first, _ = data_json("list", recorded.path)["episodes"]
    expected = {"frames": 110, "variant": "env6", "seed": 1_000_000, "driver": "scripted"}
    assert first.items() >= expected.items()
    assert first["score"] == pytest.approx(recorded[0].rewards.sum())
    assert listed(recorded.path, "--only", "ravi") == [recorded[1].id]


def test_list_loads_no_heavy_library(recorded):
    code = (
        "import sys; from p3o_teleop.cli import main; main(['data', 'list', sys.argv[1]]);"
        "sys.exit(' '.join({'zarr', 'numba', 'pygame', 'torch'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code, recorded.path], capture_output=True)
    assert result.returncode == 0, result.stderr


def test_labels_change_what_trains_and_never_a_frame(recorded):
    path, first = recorded.path, recorded[0]
    frames = fingerprint(path / "episodes")
    data_json("label", path, first.short_id, "bad", "--frames", "20:30", "--note", "スピン")
    data_json("trim", path, first.short_id, "10:")
    assert recorded[first.id].usable().sum() == 90
    assert recorded[first.id].labels.ranges[0].note == "スピン"
    data_json("label", path, first.short_id, "bad", "--remove", "--frames", "25:")
    data_json("trim", path, first.short_id, ":")
    assert recorded[first.id].usable().sum() == 105
    data_json("delete", path, first.id)
    assert (listed(path), listed(path, "--deleted")) == ([recorded[1].id], [first.id])
    data_json("restore", path, first.short_id)
    assert len(listed(path)) == 2
    assert fingerprint(path / "episodes") == frames


def test_a_range_among_the_tags_is_read_as_frames(recorded):
    data_json("label", recorded.path, "last", "bad", "4:20", "2024-05")
    labels = recorded[recorded[1].id].labels
    assert (labels.tags, labels.summary()) == ((), "2024-05 4:20, bad 4:20")


def test_restoring_the_last_episode_takes_it_from_the_bin(recorded):
    data_json("delete", recorded.path, "last")
    data_json("restore", recorded.path, "last")
    assert len(listed(recorded.path)) == 2


def test_a_tag_is_shown_as_text_and_never_obeyed(recorded):
    data_json("label", recorded.path, "last", "[red]x[/red]\x1b[2J")
    assert "[red]x[/red] [2J" in data("list", recorded.path)[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["label", "zzzz", "bad"], "no episode starts with"),
        (["label", "last"], "nothing to label"),
        (["label", "last", "x" * 300], "length <= 200"),
        (["label", "last", "\udcff"], "not valid Unicode"),
        (["label", "last", "bad", "--frames", "5:31"], "within 0:30"),
        (["label", "last", "bad", "5:31"], "within 0:30"),
        (["label", "last", "bad", "5-9"], "write 5:9"),
        (["label", "last", "bad", "5", "9"], "write 5:9"),
        (["label", "last", "bad", "5:9", "--frames", "1:2"], "one range at a time"),
        (["label", "last", "good", "bad"], "give one of them"),
        (["label", "last", "bad", "1:2", "--remove", "--note", "x"], "removes only tags"),
        (["label", "last", "1:2", "--name", "Ada"], "whole episode"),
        (["list", "--csv", "--json"], "give one of them"),
        (["restore", "last"], "is empty"),
        (["rename", "Ravy", "Ada"], 'called "Ravy"'),
        (["trim", "last", "9:3"], "within 0:30"),
        (["trim", "last", "soon"], "START:STOP"),
        (["delete", "last", "zzzz"], "no episode starts with"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(recorded, arguments, cause):
    before = fingerprint(recorded.path)
    assert cause in refusal(arguments[0], recorded.path, *arguments[1:])
    assert fingerprint(recorded.path) == before


def test_a_zip_reads_like_its_store_and_merges_its_labels(recorded, store, tmp_path):
    store.add(own := made_up())
    data_json("merge", store.path, recorded.path)
    data_json("label", store.path, "last", "older")
    data_json("delete", recorded.path, "last")
    data_json("export", recorded.path, "--format", "zip", "--out", tmp_path / "laps.zip")
    assert_same_arrays(open_store(tmp_path / "laps.zip")[0], recorded[0])
    assert data_json("verify", tmp_path / "laps.zip", "--quick")["ok"]
    assert "read-only" in refusal("label", tmp_path / "laps.zip", "last", "good")
    merged = data_json("merge", store.path, tmp_path / "laps.zip")
    assert merged["added"] == [] and store[recorded[1].id].labels.summary() == "deleted, older"
    assert listed(store.path) == [own.id, recorded[0].id]


def test_a_store_zipped_by_a_file_manager_opens(recorded, tmp_path):
    archive = shutil.make_archive(tmp_path / "sent", "zip", tmp_path, recorded.path.name)
    assert listed(archive) == listed(recorded.path)


def test_suggestions_find_each_kind_of_mistake_and_are_marked_automatic(store):
    actions = [[0, 0, 0]] * 20 + [[0, 0.5, 0]] * 90 + [[1, 1, 0]] * 90
    episode = record(store, 200, seed=1_000_003, actions=np.array(actions, np.float32))
    found = {each.note: each for each in suggest_labels(episode)}
    assert (found["idle start"].start, found["idle start"].stop) == (0, 20)
    assert all(found[reason].start > 105 for reason in ("off the road", "spin", "wrong way"))
    data_json("suggest", store.path)
    assert store[episode.id].usable().all()
    data_json("suggest", store.path, "--accept")
    assert all(each.automatic for each in store[episode.id].labels.ranges)
    assert np.flatnonzero(store[episode.id].usable())[0] == 20
    assert data_json("suggest", store.path)["episodes"][0]["suggestions"] == []


def off_road_episode(driver, drivers):
    """The car slides sideways off the start line for 50 frames, and then back."""
    track, poses = make_track(7), np.zeros((101, 11), np.float32)
    away = 0.6 * (50 - abs(np.arange(101) - 50))[:, None]
    heading = track.headings[0]
    poses[:, :2] = track.centres[0] + away * [np.cos(heading), np.sin(heading)]
    poses[:, 2] = heading
    setup = Setup(variant=BUILT_IN["env1"], seed=7, driver=driver)
    codes = np.array(drivers, np.uint8)
    return make_episode(setup, "kept", **made_up_arrays(100), poses=poses, drivers=codes)


def test_a_recovery_is_not_suggested_as_bad_and_a_takeover_is_listed_as_the_persons(store):
    alone = suggest_labels(off_road_episode("human", [0] * 100))
    assert [each.stop for each in alone if each.note == "off the road"] == [51]
    store.add(correction := off_road_episode("agent", [2] * 30 + [0] * 70))
    assert max(each.stop for each in suggest_labels(correction)) == 30
    assert "human (corrections)" in data("list", store.path)[1]


def test_accepting_a_suggestion_overrules_no_person(recorded):
    first = recorded[0]
    data_json("label", recorded.path, first.id, "good", "--frames", "5:10")
    data_json("suggest", recorded.path, first.id, "--accept")
    assert np.flatnonzero(recorded[first.id].usable()[:15]).tolist() == [5, 6, 7, 8, 9]


def test_a_damaged_episode_is_named_and_the_rest_are_exported(recorded, tmp_path):
    first, second = recorded
    (recorded.path / "episodes" / first.id / "drivers" / "c.0").unlink()
    result = data_json("export", recorded.path, "--format", "npz", "--out", tmp_path / "a.npz")
    assert result["episodes"] == [second.id] and first.short_id in result["notes"][0]


def test_a_gif_shows_the_range_in_the_chosen_look(recorded, tmp_path):
    command = "gif", recorded.path, recorded[0].id, "--out", tmp_path / "lap.gif"
    data_json(*command, "--frames", "90:110", "--variant", "env2")
    with Image.open(tmp_path / "lap.gif") as gif:
        assert gif.n_frames == 10
        red, green, blue = gif.convert("RGB").getpixel((5, 5))
    assert min(red, green) > 190 > 120 > blue
    assert "exists already" in refusal(*command)
