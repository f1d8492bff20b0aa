import json
import shutil
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from p3o_datasets import Episode, Writer, create_store, open_store
from p3o_datasets.store import folder
from p3o_datasets.store.schema import seal
from p3o_datasets.store.verification import verify
from tests.datasets.laps import drive, fingerprint, made_up
from tests.datasets.shell import data, data_json, refusal

STORED = Path(__file__).parents[1] / "stored"


def store_of(path, *episodes):
    store = create_store(path)
    for each in episodes:
        store.add(each)
    return store.path


def zipped(path):
    """Zip a folder as a file manager does, and remove it."""
    archive = shutil.make_archive(path, "zip", path.parent, path.name)
    shutil.rmtree(path)
    return Path(archive)


def labels_in(path):
    return [each.labels.summary() for each in open_store(path).everything()]


def test_edits_in_two_copies_combine_whatever_the_clocks_and_the_order(tmp_path, monkeypatch):
    episode = made_up()
    mine, theirs = (store_of(tmp_path / name, episode) for name in ("mine", "theirs"))
    data_json("label", mine, "last", "bad", "--frames", "10:20")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: 4 * 10**18)
        data_json("label", theirs, "last", "wet")
    for target, sources in ("one", (mine, theirs)), ("two", (theirs, mine)):
        assert data_json("merge", tmp_path / target, *sources)["conflicts"] == {}
        assert labels_in(tmp_path / target) == ["wet, bad 10:20"]
    data_json("label", tmp_path / "one", "last", "wet", "--remove")
    data_json("merge", tmp_path / "one", theirs, tmp_path / "two")
    assert labels_in(tmp_path / "one") == ["bad 10:20"]


def test_a_conflict_is_reported_until_it_is_resolved(tmp_path):
    episode = made_up()
    mine, theirs = (store_of(tmp_path / name, episode) for name in ("mine", "theirs"))
    data_json("trim", mine, "last", "5:")
    data_json("trim", theirs, "last", "9:")
    status, _, err = data("merge", mine, theirs)
    assert status == 0 and "trimmed to 5: and 9:" in err and "conflict" in data("list", mine)[2]
    data_json("trim", mine, "last", "9:")
    assert data_json("merge", mine, theirs)["conflicts"] == {}


def format_1_copy(path, **labels):
    shutil.unpack_archive(STORED / "format-1" / "store.zip", path)
    (file,) = (path / "labels").iterdir()
    file.write_bytes(seal(json.loads(file.read_bytes())["content"] | labels))
    return path


def test_copies_that_were_edited_in_format_1_combine(tmp_path):
    mine = format_1_copy(tmp_path / "mine", tags=["wet"], revision=5)
    theirs = format_1_copy(tmp_path / "theirs", trim=[0, 50], revision=9)
    before = fingerprint(theirs)
    data_json("merge", mine, theirs)
    assert labels_in(mine) == ["wet, bad 5:20, trimmed to 0:50"]
    assert b'"version":2' in (mine / "zarr.json").read_bytes() and fingerprint(theirs) == before
    data_json("label", theirs, "last", "bad", "--remove")
    data_json("merge", mine, theirs, STORED / "format-1" / "store.zip")
    assert labels_in(mine) == ["wet, trimmed to 0:50"]


def test_a_store_of_format_2_opens_whole_and_remembers_its_removals(tmp_path):
    shutil.unpack_archive(STORED / "format-2" / "store.zip", tmp_path / "class")
    data_json("merge", tmp_path / "class", STORED / "format-1" / "store.zip")
    (episode,) = store = open_store(tmp_path / "class")
    assert episode.labels.summary() == 'wet, bad 5:10, "fast | slow"'
    assert (episode.driver_name, len(episode.labels.conflicts())) == ("ada", 1)
    assert "ada" in store.hand_ins()[episode.id]
    assert [each.status for each in verify(store, simulating=False)] == ["ok"]


@pytest.mark.parametrize("lost", ["labels", "frames"])
def test_a_repair_never_outranks_real_labels(tmp_path, lost):
    laps = store_of(tmp_path / "laps", episode := made_up())
    data_json("label", laps, "last", "bad")
    backup = shutil.copytree(laps, tmp_path / "backup")
    data_json("label", laps, "last", "later")
    if lost == "labels":
        (laps / folder.labels_key(episode.id)).write_text("{")
    else:
        shutil.rmtree(laps / "episodes" / episode.id)
    data_json("verify", laps, "--repair")
    data_json("merge", backup, laps)
    data_json("merge", laps, backup)
    assert labels_in(backup) == ["bad"]
    assert labels_in(laps) == ["bad" if lost == "labels" else "bad, later"]


def copy_while_recording(laps, backup):
    """Copy the store once the journal has caught up with a first chunk."""
    while not any(laps.glob("incoming/*/observations/c.*")):
        time.sleep(0.01)
    return shutil.copytree(laps, backup)


@pytest.fixture(scope="module")
def _interrupted(tmp_path_factory):
    root = tmp_path_factory.mktemp("interrupted")
    with Writer(create_store(root / "laps")) as writer:
        for frame, _ in enumerate(drive(writer, 55)):
            if frame == 30:
                copy_while_recording(root / "laps", root / "backup")
        writer.finish("kept")
    return root


@pytest.fixture
def interrupted(_interrupted, tmp_path):
    """A store with an episode of 55 frames, and a backup that was made while it was recorded."""
    root = shutil.copytree(_interrupted, tmp_path / "both")
    return root / "laps", root / "backup"


def test_the_full_episode_replaces_an_interrupted_copy_and_never_the_reverse(interrupted):
    laps, backup = interrupted
    assert open_store(backup)[0].frames < 55
    data_json("trim", backup, "last", "3:")
    assert data_json("merge", laps, backup)["extended"] == []
    assert len(data_json("merge", backup, laps)["extended"]) == 1
    for store in map(open_store, interrupted):
        assert (store[0].frames, store[0].ending, store[0].labels.trim) == (55, "kept", (3, 55))
        assert [each.status for each in verify(store, simulating=False)] == ["ok"]


@pytest.mark.parametrize("victim", ["observations/c.2.0.0.0", "zarr.json"])
def test_an_interrupted_copy_never_cuts_a_damaged_episode(interrupted, victim):
    laps, backup = interrupted
    (laps / "episodes" / open_store(laps)[0].id / victim).write_bytes(b"?")
    before = fingerprint(laps / "episodes")
    status, _, err = data("merge", laps, backup)
    assert status == 1 and "this copy of it stops at frame" in err
    assert fingerprint(laps / "episodes") == before


def test_a_recording_outlasts_its_own_backup_being_merged_back(store, tmp_path):
    with Writer(store) as writer:
        for frame, _ in enumerate(drive(writer, 40)):
            if frame == 30:
                data_json("merge", store.path, copy_while_recording(store.path, tmp_path / "copy"))
        writer.finish("kept")
    assert [each.frames for each in open_store(store.path)] == [40]


def test_a_crash_while_an_episode_is_replaced_loses_nothing(store):
    store.add(episode := made_up())
    (store.path / "episodes" / episode.id).rename(store.path / f"incoming/{episode.id}.replaced")
    assert [each.status for each in verify(open_store(store.path))] == ["ok"]


def test_the_episode_in_progress_in_a_zip_is_recovered(interrupted, tmp_path):
    laps, backup = interrupted
    archive = zipped(backup)
    assert "is unfinished" in data("list", archive)[2]
    data_json("merge", tmp_path / "class", archive)
    (episode,) = open_store(tmp_path / "class")
    assert episode.frames >= 24
    np.testing.assert_array_equal(episode.actions, open_store(laps)[0].actions[: episode.frames])


def test_a_different_episode_under_a_known_id_is_reported(tmp_path):
    ours, longer = made_up(), made_up(40, seed=1)
    other = Episode(replace(longer.info, id=ours.id), longer.labels, longer.read)
    laps = store_of(tmp_path / "laps", ours)
    status, _, err = data("merge", laps, store_of(tmp_path / "other", other))
    assert (status, open_store(laps)[0].frames) == (1, 30) and "a different episode" in err


def test_every_store_in_a_zip_is_merged_except_the_trainers_copy(tmp_path):
    for seed, place in enumerate(["store", "demo-1/store", "jobs/a1/store"]):
        store_of(tmp_path / "p3o-data" / place, made_up(3, seed))
    archive = zipped(tmp_path / "p3o-data").rename(tmp_path / "ada.zip")
    assert "holds 2 stores" in refusal("list", archive)
    assert len(data_json("merge", tmp_path / "class", archive, "--name-drivers")["added"]) == 2
    assert {each.driver_name for each in open_store(tmp_path / "class")} == {"ada"}


def test_a_zip_with_backslashes_merges_and_writes_nothing_outside(tmp_path):
    laps = store_of(tmp_path / "laps", made_up(3))
    with zipfile.ZipFile(tmp_path / "ada.zip", "w") as archive:
        archive.writestr(f"{'../' * 20}{tmp_path}/zarr.json", "")
        archive.writestr("__MACOSX/._laps.zip", "")
        for file in fingerprint(laps):
            archive.writestr("\\".join(file.relative_to(tmp_path).parts), file.read_bytes())
    assert len(data_json("merge", tmp_path / "class", tmp_path / "ada.zip")["added"]) == 1
    assert not (tmp_path / "zarr.json").exists()


@pytest.mark.parametrize("given", ["each", "folder", "zip"])
def test_bad_hand_ins_are_listed_and_the_rest_are_merged(tmp_path, given):
    box, shared, broken = tmp_path / "hand-ins", made_up(3), made_up(3, seed=3)
    zipped(store_of(box / "ada", made_up(3, seed=1), shared))
    store_of(box / "zoë" / "laps", shared, made_up(3, seed=2), broken)
    (box / "zoë" / "laps" / "episodes" / broken.id / "actions" / "c.0.0").write_bytes(b"?")
    (box / "cut.zip").write_bytes((box / "ada.zip").read_bytes()[:500])
    (box / "essay").mkdir()
    (box / "essay" / "essay.txt").write_text("I forgot.")
    sources = {"each": lambda: sorted(box.iterdir()), "folder": lambda: [box]}.get(
        given, lambda: [zipped(box)]
    )()
    status, out, _ = data("merge", tmp_path / "class", *sources, "--name-drivers", "--json")
    report = json.loads(out)
    assert (status, len(report["added"])) == (1, 3)
    assert [Path(each["source"]).name for each in report["failed"]] == ["cut.zip", "essay", "laps"]
    assert report["shared"] == {shared.id: ["ada", "zoë"]}
    listed = data_json("list", tmp_path / "class")["episodes"]
    assert [(each["driver_name"], each["hand_ins"]) for each in listed] == [
        ("ada", ["ada", "zoë"]),
        ("ada", ["ada"]),
        ("zoë", ["zoë"]),
    ]


def test_a_single_source_that_is_missing_makes_no_store(tmp_path):
    assert "no such file" in refusal("merge", tmp_path / "class", tmp_path / "ada.zip")
    assert not (tmp_path / "class").exists()


def test_a_resubmission_keeps_its_grade_and_its_corrected_name(tmp_path):
    ada, merged = store_of(tmp_path / "ada_v2", made_up(name="me")), tmp_path / "class"
    data_json("merge", merged, ada, "--name-drivers")
    data_json("rename", merged, "ADA_V2", "Ada")
    data_json("label", merged, "last", "--note", "grade A")
    data_json("label", ada, "last", "wet")
    report = data_json("merge", merged, ada, "--name-drivers")
    assert report["shared"] == report["conflicts"] == {}
    assert (open_store(merged)[0].driver_name, labels_in(merged)) == ("Ada", ['wet, "grade A"'])
