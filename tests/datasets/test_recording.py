import errno
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from p3o_datasets import Setup, Writer, open_store
from p3o_datasets.store.folder import Draft
from p3o_datasets.store.verification import verify
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.spec import Pose
from p3o_teleop.variants import BUILT_IN
from tests.datasets.laps import drive, made_up_arrays

POSE = Pose(*range(11))
RECORDER = """
import sys, time
from p3o_datasets import Writer, create_store
from tests.datasets.laps import drive

writer = Writer(create_store(sys.argv[1]))
for frame, _ in enumerate(drive(writer, 1000, variant="noise"), 1):
    print(frame, flush=True)
    time.sleep(0.01)
"""


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def write(writer, arrays):
    writer.begin(Setup(variant=BUILT_IN["env1"], seed=5), arrays["observations"][0], POSE)
    for frame, (action, reward) in enumerate(
        zip(arrays["actions"], arrays["rewards"], strict=True)
    ):
        driver = "agent" if frame < 3 else "human"
        writer.append(action, reward, arrays["observations"][frame + 1], POSE, driver)


@pytest.fixture
def full_disk(monkeypatch):
    """Chunks cannot be written until the event is cleared."""
    full, real = threading.Event(), Draft.write
    full.set()

    def refuse(draft, files):
        if full.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")
        real(draft, files)

    monkeypatch.setattr(Draft, "write", refuse)
    return full


@pytest.mark.parametrize("frames", [1, 24, 25, 60])
def test_a_lap_reads_back_exactly(store, frames):
    arrays, before = made_up_arrays(frames), time.time()
    with Writer(store) as writer:
        write(writer, arrays)
        episode_id = writer.finish("lap")
    (episode,) = open_store(store.path)
    assert (episode.id, episode.seed, episode.ending) == (episode_id, 5, "lap")
    for name, array in arrays.items():
        np.testing.assert_array_equal(getattr(episode, name), array, strict=True)
    assert episode.score == pytest.approx(arrays["rewards"].sum())
    assert before <= episode.times[0] <= episode.times[-1] <= time.time()
    assert episode.poses.tolist() == [list(POSE)] * (frames + 1)
    assert episode.usable().tolist() == [frame >= 3 for frame in range(frames)]
    assert writer.saved == [episode_id]
    assert not any((store.path / "incoming").iterdir())


def test_a_discarded_lap_waits_in_the_bin_and_can_be_brought_back_at_once(store):
    with Writer(store) as writer:
        write(writer, made_up_arrays(5))
        binned = writer.finish("discarded")
        write(writer, made_up_arrays(5))
        restored = writer.finish("discarded")
        writer.set_deleted(restored, False)
    store.refresh()
    assert [each.id for each in store] == [restored]
    assert store[binned].labels.deleted


def test_closing_keeps_the_lap_in_progress_and_drops_one_with_no_step(store):
    with Writer(store) as writer:
        write(writer, made_up_arrays(0))
        assert writer.finish("kept") is None
        write(writer, made_up_arrays(7))
    assert [(each.frames, each.ending) for each in open_store(store.path)] == [(7, "interrupted")]


def test_a_name_that_could_not_be_read_back_is_refused_before_any_driving(store):
    setup = Setup(variant=BUILT_IN["env1"], driver_name="x" * 201)
    with Writer(store) as writer, pytest.raises(BadInputError, match="driver_name"):
        writer.begin(setup, made_up_arrays(0)["observations"][0], POSE)


def test_a_live_lap_is_left_alone_and_a_killed_one_is_recovered(store):
    command = [sys.executable, "-c", RECORDER, store.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
        while int(child.stdout.readline()) < 40:
            pass
        while_alive = open_store(store.path)
        child.kill()
        driven = int([b"40", *child.stdout.read().split()][-1])
    assert not while_alive and not while_alive.damaged
    (episode,) = recovered = open_store(store.path)
    assert episode.ending == "interrupted"
    assert episode.frames >= driven - 5
    assert [each.detail for each in verify(recovered)] == ["checksums and simulation match"]


def test_two_recorders_share_a_store(store):
    with Writer(store) as one, Writer(open_store(store.path)) as other:
        write(one, made_up_arrays(30, seed=1))
        write(other, made_up_arrays(40, seed=2))
        first = one.finish("lap")
        wait_for(lambda: one.saved)
        assert [each.id for each in open_store(store.path)] == [first]
        other.finish("lap")
    assert sorted(each.frames for each in open_store(store.path)) == [30, 40]


def test_a_full_disk_is_shown_and_the_lap_is_saved_once_there_is_room(store, full_disk):
    with Writer(store) as writer:
        write(writer, made_up_arrays(60))
        writer.finish("lap")
        wait_for(lambda: writer.error)
        assert "No space left" in writer.error and writer.saving
        full_disk.clear()
        wait_for(lambda: not writer.saving and not writer.error)
    assert open_store(store.path)[0].frames == 60


def test_a_lap_that_never_fitted_is_drawn_again_from_its_journal(store, full_disk):
    with pytest.raises(P3OError, match="No space left"), Writer(store) as writer:
        seen = list(drive(writer, 30))
        writer.finish("kept")
    assert "cannot be recovered yet" in str(open_store(store.path).damaged)
    full_disk.clear()
    (episode,) = open_store(store.path)
    assert episode.ending == "kept"
    np.testing.assert_array_equal(episode.observations[1:], seen)


def test_recovery_invents_no_frame_that_the_driver_did_not_see(store, full_disk):
    with pytest.raises(P3OError), Writer(store) as writer:
        list(drive(writer, 10))
        writer.append([0, 0, 0], 0, made_up_arrays(0)["observations"][0], POSE, "human")
    full_disk.clear()
    assert open_store(store.path)[0].frames == 10
