import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from numcodecs import zstd

from p3o_datasets import (
    DamagedError,
    Episode,
    Labels,
    Range,
    Setup,
    create_store,
    episode_from_bytes,
    episode_to_bytes,
    make_episode,
    open_store,
)
from p3o_datasets.store import folder, schema
from p3o_datasets.store.verification import verify
from p3o_teleop.errors import BadInputError
from p3o_teleop.variants import BUILT_IN
from tests.datasets.laps import assert_same_arrays, fingerprint, made_up, made_up_arrays, record
from tests.datasets.shell import data, data_json, refusal

FRAMES = 30
spans = st.lists(st.integers(0, FRAMES), min_size=2, max_size=2, unique=True).map(sorted)


def test_an_episode_survives_the_wire_and_arrives_once(recorded, store):
    sent = episode_to_bytes(recorded[0])
    assert [store.add(episode_from_bytes(sent)) for _ in range(2)] == [True, False]
    assert store[0].info == recorded[0].info
    assert_same_arrays(store[0], recorded[0])


@pytest.mark.parametrize(
    ("field", "value"), [("id", "../" + "a" * 29), ("id", "a" * 32 + "\n"), ("frames", 10**9)]
)
def test_the_wire_refuses_a_path_for_an_id_and_an_endless_episode(field, value):
    parcel = msgspec.msgpack.decode(episode_to_bytes(made_up()))
    parcel["info"][field] = value
    with pytest.raises(BadInputError, match=field):
        episode_from_bytes(msgspec.msgpack.encode(parcel))


@pytest.mark.parametrize("size", [10, 10**7])
def test_a_chunk_that_would_unpack_to_another_size_is_refused(size):
    parcel = msgspec.msgpack.decode(episode_to_bytes(made_up()))
    parcel["chunks"][0] = schema.with_checksum(zstd.compress(bytes(size)))
    with pytest.raises(BadInputError, match="does not hold an array"):
        episode_from_bytes(msgspec.msgpack.encode(parcel))


def test_a_mirror_takes_labels_outright_and_forgets_a_removed_episode(store):
    store.add(episode := made_up())
    before = episode.labels.digest()
    store.edit_labels(episode.id, lambda old: old.with_tag("wet"))
    assert store[0].labels.digest() != before
    store.replace_labels(episode.id, Labels())
    assert store[0].labels.digest() == before
    store.replace_labels(episode.id, Labels(deleted=True))
    store.remove(episode.id)
    assert store.ids() == store.everything() == verify(store) == []
    store.add(episode)
    assert store[0].labels.digest() == before


def test_a_seed_may_be_any_unsigned_64_bit_number(store):
    setup = Setup(variant=BUILT_IN["env1"], seed=2**64 - 1, look_seed=2**63)
    episode = make_episode(setup, "imported", **made_up_arrays(2))
    store.add(episode_from_bytes(episode_to_bytes(episode)))
    assert open_store(store.path)[0].seed == 2**64 - 1
    with pytest.raises(BadInputError, match="a seed is at most"):
        Setup(variant=BUILT_IN["env1"], seed=2**64)


def test_versions_are_recorded_when_box2d_comes_from_box2d_py(monkeypatch):
    def version(name):
        if name == "Box2D":
            raise metadata.PackageNotFoundError(name)
        return "2.3.8"

    monkeypatch.setattr(metadata, "version", version)
    versions = schema.library_versions.__wrapped__()
    assert versions["box2d-py"] == "2.3.8" and "Box2D" not in versions


@pytest.mark.parametrize("inner", ["episodes", "labels", "episodes/new"])
def test_a_folder_inside_a_store_is_not_taken_for_a_store(recorded, inner):
    before = fingerprint(recorded.path)
    assert "part of the store" in refusal("merge", recorded.path / inner, recorded.path)
    assert "part of the store" in refusal("list", recorded.path / "episodes")
    assert fingerprint(recorded.path) == before


def test_changing_the_kind_of_driver_changes_what_trains(store):
    store.add(episode := made_up())
    store.set_driver(episode.id, kind="agent", name="Ada")
    assert not store[0].usable().any()
    store.set_driver(episode.id, kind="human")
    assert store[0].usable(["driver:ada"]).all() and set(store[0].drivers) == {"human"}


def test_an_episode_is_sent_to_a_worker_whatever_the_wires_limit(recorded, monkeypatch):
    monkeypatch.setattr("p3o_datasets.store.episode.EPISODE_BYTES_LIMIT", 10)
    assert_same_arrays(pickle.loads(pickle.dumps(recorded[1])), recorded[1])


def test_edits_made_at_the_same_time_are_all_kept(store):
    store.add(episode := made_up())

    def tag(number):
        open_store(store.path).edit_labels(episode.id, lambda old: old.with_tag(f"tag {number}"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tag, range(20)))
    assert len(store[episode.id].labels.tags) == 20


@given(st.lists(st.tuples(st.sampled_from(["good", "bad", "BAD", "wet", None]), spans)))
def test_the_last_verdict_on_a_frame_stands(edits):
    labels, kept = Labels(), np.ones(FRAMES, bool)
    for tag, (start, stop) in edits:
        span = start, stop
        labels = labels.with_range(Range(*span, tag)) if tag else labels.without(span=span)
        if tag != "wet":
            kept[start:stop] = tag in ("good", None)
    labels.require_within(FRAMES)
    np.testing.assert_array_equal(labels.kept(FRAMES), kept)


@given(st.text(min_size=1, max_size=50))
def test_text_in_any_script_is_stored_exactly(text):
    labels = Labels(note=text).with_tag(text)
    assert schema.unseal(schema.seal(labels), Labels) == labels


def test_usable_frames_follow_labels_and_only():
    plain = made_up(10, name="Zoë")
    labels = Labels(trim=(1, 9), ranges=(Range(2, 4, "bad"), Range(3, 6, "Corner")))
    episode = Episode(plain.info, labels, plain.read)
    assert np.flatnonzero(episode.usable()).tolist() == [1, 4, 5, 6, 7, 8]
    assert np.flatnonzero(episode.usable(["corner"])).tolist() == [4, 5]
    assert episode.usable(["ZOE\u0308"]).sum() == 6
    assert not episode.usable(["Ravi"]).any()


@pytest.mark.parametrize(
    "victim", ["episodes/{}/observations/c.1.0.0.0", "episodes/{}/zarr.json", "labels/{}.json"]
)
def test_damage_is_reported_by_episode_and_repaired_by_merging_a_copy(recorded, tmp_path, victim):
    copy, (first, second) = shutil.copytree(recorded.path, tmp_path / "copy"), recorded
    (recorded.path / victim.format(first.id)).unlink()
    with pytest.raises(DamagedError, match=f"{first.short_id}.*is missing"):
        _ = recorded[first.id].observations
    status, out, _ = data("verify", recorded.path, "--quick", "--json")
    statuses = {each["id"]: each["status"] for each in json.loads(out)["episodes"]}
    assert (status, statuses) == (1, {first.id: "damaged", second.id: "ok"})
    data_json("merge", recorded.path, copy)
    assert data_json("verify", recorded.path, "--quick")["ok"]


def test_repair_rewrites_what_holds_no_driving(recorded):
    first, second = recorded
    (recorded.path / "zarr.json").write_text("{")
    (recorded.path / folder.labels_key(first.id)).write_text("")
    (recorded.path / "episodes" / first.id / "actions" / "zarr.json").unlink()
    shutil.rmtree(recorded.path / "episodes" / second.id)
    assert (
        f"{second.short_id} is damaged: its folder is missing" in data("verify", recorded.path)[1]
    )
    assert data_json("verify", recorded.path, "--quick", "--repair")["ok"]
    assert [each.id for each in open_store(recorded.path)] == [first.id]


@pytest.mark.parametrize(
    ("elsewhere", "status"), [({}, "damaged"), ({"platform": "Amiga"}, "drifted")]
)
def test_a_different_simulation_fails_only_on_the_platform_that_recorded_it(
    recorded, store, elsewhere, status
):
    episode = recorded[1]
    store.add(Episode(replace(episode.info, seed=3, **elsewhere), Labels(), episode.read))
    assert [each.status for each in verify(store)] == [status]
    assert data("verify", store.path)[0] == (status == "damaged")


def test_laps_that_are_simulated_on_several_cores_each_get_their_own_finding(store, tmp_path):
    good = record(store, 1001)
    store.add(Episode(replace(good.info, id="f" * 32, seed=3), Labels(), good.read))
    store.refresh()
    assert {each.id: each.status for each in verify(store)} == {good.id: "ok", "f" * 32: "damaged"}
    options = "--format", "zip", "--out", tmp_path / "fog.zip", "--variant", "fog"
    status, _, error = data("export", store.path, *options)
    assert (status, "ffffffff drives differently" in error) == (1, True)
    assert not (tmp_path / "fog.zip").exists()


def test_labels_written_just_before_a_kill_are_not_taken_for_a_lost_episode(store):
    episode, draft = made_up(), folder.Draft(store.path, "0" * 32)
    draft.write(folder.metadata_files(episode.info))
    folder.write_labels(store.path, episode.id, episode.labels)
    assert verify(open_store(store.path)) == []


def test_a_newer_format_is_refused_by_name_and_left_alone(recorded):
    marker = recorded.path / "zarr.json"
    marker.write_text(marker.read_text().replace('"version":2', '"version":3'))
    before = fingerprint(recorded.path)
    for opener in (open_store, create_store):
        with pytest.raises(BadInputError, match="version 3 is newer"):
            opener(recorded.path)
    assert fingerprint(recorded.path) == before


def test_what_is_not_a_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    before = fingerprint(tmp_path)
    assert "is not a store" in refusal("list", tmp_path)
    assert "is not a store" in refusal("list", tmp_path / "thesis.txt")
    assert "no such store" in refusal("list", tmp_path / "missing")
    with pytest.raises(BadInputError, match="holds other files"):
        create_store(tmp_path)
    assert fingerprint(tmp_path) == before


def test_a_store_made_again_in_the_same_place_has_another_id(store):
    first = store.id
    assert open_store(store.path).id == first
    shutil.rmtree(store.path)
    assert create_store(store.path).id != first


def test_flipped_bits_removed_files_and_fuzzing_never_pass_unnoticed():
    script = Path(__file__).parents[2] / "benchmarks" / "store_damage.py"
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "detected" in result.stdout and "refused" in result.stdout
