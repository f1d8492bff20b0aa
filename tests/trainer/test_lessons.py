import uuid

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from p3o_datasets import Episode, Labels, Range
from p3o_datasets.store.schema import CHUNK_FRAMES
from p3o_trainer.config import PolicyConfig
from p3o_trainer.data import MOST_FRAMES, WIDEST_STEP, DemonstrationLoader, select
from p3o_trainer.nets.images import to_images

CONFIG = PolicyConfig()


def new_reader():
    return DemonstrationLoader(CONFIG, torch.device("cpu"))


def copy_of(lap, reads, labels=None):
    """Under a new id. It notes each chunk of observations that is read."""

    def read(key):
        reads.extend([key] * key.startswith("observations"))
        return lap.read(key)

    return Episode(replace(lap.info, id=uuid.uuid4().hex), labels or Labels(), read)


@given(start=st.integers(0, 250), length=st.integers(1, 50))
def test_a_relabelled_lap_gives_just_its_usable_frames_and_the_others_are_not_read_again(
    lap, start, length
):
    reader, reads = new_reader(), []
    first, second = copy_of(lap, reads), copy_of(lap, [])
    reader.read(select([first, second], ()))
    reads.clear()
    second.labels = Labels(ranges=(Range(start, start + length, "bad"),))
    chosen, shown = reader.read(select([second, first], ()))
    frames = np.concatenate([lap.observations[:-1][each.usable] for each in chosen])
    assert torch.equal(shown.images, to_images(frames, CONFIG))
    assert not chosen[0].usable[start : start + length].any()
    assert not reads


def test_however_many_laps_there_are_only_so_many_frames_and_chunks_are_read(lap):
    reads = []
    laps = [copy_of(lap, reads) for _ in range(12 * MOST_FRAMES // lap.frames)]
    _, shown = new_reader().read(select(laps, ()))
    assert 0.7 * MOST_FRAMES < len(shown.images) == len(shown.actions) < 1.02 * MOST_FRAMES
    assert len(reads) < 1.1 * MOST_FRAMES * WIDEST_STEP / CHUNK_FRAMES
    assert len(set(reads)) >= lap.frames // CHUNK_FRAMES - 3, "some of the lap is never shown"
