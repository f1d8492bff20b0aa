import collections
import os
import pickle
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from p3o_datasets.formats.converting import Options
from p3o_datasets.formats.importing import import_episodes
from p3o_datasets.formats.readers.unpickling import FileArray, read_pickle
from p3o_datasets.formats.table import NotEpisodesError
from p3o_teleop.errors import BadInputError
from p3o_teleop.variants import load_variant


def load(data):
    def resolved(value):
        if isinstance(value, dict):
            return {key: resolved(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(resolved, value))
        return np.asarray(value) if isinstance(value, FileArray) else value

    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        return resolved(read_pickle(file))


DTYPES = st.sampled_from(["u1", "<i8", ">i2", "<f4", ">f8", "<f2", "?"]).map(np.dtype)
ARRAYS = st_numpy.arrays(DTYPES, st_numpy.array_shapes(min_dims=0, min_side=0, max_side=9))
PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | DTYPES.flatmap(st_numpy.from_dtype)
    | ARRAYS
    | ARRAYS.map(np.transpose)
    | st.just(np.arange(600.0).reshape(10, 20, 3).transpose(1, 0, 2)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | inner.map(lambda each: (each, each))
        | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(PLAIN, st.integers(0, 5))
def test_plain_data_reads_back_at_every_protocol(value, protocol):
    np.testing.assert_equal(load(pickle.dumps(value, protocol)), value)


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_standard_containers_read_as_dicts_and_lists(protocol):
    value = [
        collections.OrderedDict(a=1),
        collections.defaultdict(list, b=[2]),
        collections.deque([3], maxlen=5),
        {4},
        np.array([[5, "x"], [None, 6]], object),
    ]
    assert load(pickle.dumps(value, protocol)) == [
        *({"a": 1}, {"b": [2]}, [3], [4]),
        [[5, "x"], [None, 6]],
    ]


def test_an_array_that_python_2_pickled_reads():
    array = pickle.dumps(np.full(300, 200, np.uint8), 3)
    size = (300).to_bytes(4, "little")
    old = array.replace(pickle.BINBYTES + size, pickle.BINSTRING + size)
    assert old != array and load(old).tolist() == [200] * 300


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_calls_a_function_is_refused_by_name(tmp_path, protocol):
    for call, name in [
        (Calls(os.mkdir, str(tmp_path / "ran")), "mkdir"),
        (np.array([Calls(eval, f"open({str(tmp_path / 'ran')!r}, 'w')")]), "eval"),
        (Calls(np.load, "other.npy"), "load"),
        (np.zeros(2, [("a", object)]), "type"),
    ]:
        with pytest.raises(NotEpisodesError, match=name):
            load(pickle.dumps({"state": call}, protocol))
    assert not (tmp_path / "ran").exists()


def dry_run(path):
    options = Options(load_variant("env1"))
    return import_episodes([path], path.with_name("store"), options, dry_run=True)


def test_small_pickles_that_stand_for_huge_values_are_refused(tmp_path):
    wide, endless = [0.0] * 1000, []
    for _ in range(4):
        wide = [wide] * 1000
    endless.append(endless)
    image = np.ones((16, 16, 3), np.uint8)
    deep_key = b"\x80\x02})" + pickle.TUPLE1 * 50_000 + b"Ns."
    for value in (
        {"obs": wide, "actions": wide},
        {"obs": [image], "actions": endless},
        {"obs": [[image] * 5000] * 5000, "actions": [[np.zeros(3)] * 5000] * 5000},
        {"obs": [image, wide], "actions": np.zeros((2, 3))},
        endless,
        deep_key,
        b"\x80\x04" + pickle.BINBYTES8 + bytes([255] * 7 + [0]),
    ):
        (tmp_path / "a.pkl").write_bytes(value if isinstance(value, bytes) else pickle.dumps(value))
        with pytest.raises(BadInputError):
            dry_run(tmp_path / "a.pkl")


def fuzz(folder, trials, seed):
    """Import mutated files, and count those that are read and those that are refused."""
    images, actions = np.arange(512, dtype=np.uint8).reshape(2, 16, 16), np.ones((2, 3), "f4")
    flat = {"state": list(images), "action": list(actions), "terminal": [False, np.True_]}
    originals = [
        pickle.dumps(value, protocol)
        for protocol in range(6)
        for value in (flat, {k: [v] for k, v in flat.items()}, [*zip(images, actions, strict=True)])
    ]
    np.save(folder / "a.npy", flat)
    np.savez(folder / "a.npz", **flat)
    originals += [(folder / name).read_bytes() for name in ("a.npy", "a.npz")]
    rng, outcomes, path = random.Random(seed), collections.Counter(), folder / "a.pkl"
    for _ in range(trials):
        data = bytearray(rng.choice(originals))
        for _ in range(rng.randint(1, 3)):
            at, other = rng.randrange(len(data)), rng.choice(originals)
            start = rng.randrange(len(other))
            spliced = other[start : start + rng.randint(0, 12)]
            data[at : at + rng.choice([1, 1, len(spliced)])] = rng.choice(
                [rng.randbytes(1), spliced]
            )
        path.write_bytes(data)
        try:
            dry_run(path)
            outcomes["read"] += 1
        except BadInputError:
            outcomes["refused"] += 1
    return outcomes


@pytest.mark.filterwarnings("ignore:.*invalid .*escape")
def test_a_mutated_file_is_read_or_refused_and_nothing_is_unpickled(tmp_path):
    looked_up = []
    sys.addaudithook(
        lambda event, arguments: event == "pickle.find_class" and looked_up.append(arguments)
    )
    outcomes = fuzz(tmp_path, 500, seed=0)
    assert outcomes["read"] > 10 and outcomes["refused"] > 100
    assert looked_up == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(fuzz(Path(scratch), *map(int, sys.argv[1:])))
