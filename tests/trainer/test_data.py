import uuid

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from p3o_datasets import Episode, Labels, Range, spans
from p3o_datasets.store.schema import CHUNK_FRAMES
from p3o_trainer.config import PolicyConfig
from p3o_trainer.data import MAX_FRAMES, MAX_STEP, DemonstrationLoader, select
from p3o_trainer.nets.images import to_images
from p3o_trainer.runs import Snapshot, UsedFrames

CONFIG = PolicyConfig()


def new_loader():
    return DemonstrationLoader(CONFIG, torch.device("cpu"))


def copy_of(lap, reads, labels=None):
    """Copy an episode under a new id, and note each chunk of observations that is read."""

    def read(key):
        reads.extend([key] * key.startswith("observations"))
        return lap.read(key)

    return Episode(replace(lap.info, id=uuid.uuid4().hex), labels or Labels(), read)


@given(start=st.integers(0, 250), length=st.integers(1, 50))
def test_a_relabelled_lap_gives_just_its_usable_frames_and_the_others_are_not_read_again(
    lap, start, length
):
    loader, reads = new_loader(), []
    first, second = copy_of(lap, reads), copy_of(lap, [])
    assert len(loader.load(select([first, second], ())).images)
    reads.clear()
    second.labels = Labels(ranges=(Range(start, start + length, "bad"),))
    shown = loader.load(chosen := select([second, first], ()))
    frames = np.concatenate([lap.observations[:-1][each.usable] for each in chosen])
    assert torch.equal(shown.images, to_images(frames, CONFIG))
    assert not chosen[0].usable[start : start + length].any()
    assert not reads


def test_however_many_laps_there_are_only_so_many_frames_and_chunks_are_read(lap):
    reads = []
    laps = [copy_of(lap, reads) for _ in range(12 * MAX_FRAMES // lap.frames)]
    shown = new_loader().load(select(laps, ()))
    assert 0.7 * MAX_FRAMES < len(shown.images) == len(shown.actions) < 1.02 * MAX_FRAMES
    assert len(reads) < 1.1 * MAX_FRAMES * MAX_STEP / CHUNK_FRAMES
    assert len(set(reads)) >= lap.frames // CHUNK_FRAMES - 3, "some of the lap is never shown"


def test_an_episode_comes_whole_and_in_order_and_is_decoded_only_on_demand(lap):
    reads = []
    labelled = copy_of(lap, reads, Labels(ranges=(Range(100, 150, "bad"),)))
    (episode,) = new_loader().load(select([labelled], ())).episodes
    assert not reads
    assert np.array_equal(episode.actions, lap.actions)
    assert (set(episode.drivers), episode.stride) == ({"scripted"}, 1)
    assert episode.usable[[0, 99, 100, 149, 150]].tolist() == [False, True, False, False, True]
    assert np.array_equal(episode.frames([130, 3, 131]), lap.observations[[130, 3, 131]])
    assert len(reads) == 2
    assert episode._fields == ("actions", "drivers", "usable", "stride", "frames")
    with pytest.raises(IndexError):
        episode.frames([lap.frames + 1])


@pytest.mark.parametrize(("seed", "used"), [(0, 0), (999, 0), (1000, 1), (None, 1)])
def test_an_episode_on_a_test_track_is_never_selected(lap, seed, used):
    assert len(select([Episode(replace(lap.info, seed=seed), Labels(), lap.read)], ())) == used


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_an_episode_is_withdrawn_exactly_when_it_loses_a_frame(flags):
    before, after = np.array(flags).T
    old, new = (Snapshot(0, (UsedFrames("a", tuple(spans(each))),)) for each in (before, after))
    assert old.withdrawn_in(new) == ({"a"} if (before & ~after).any() else set())
