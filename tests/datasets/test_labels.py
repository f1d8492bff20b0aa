"""Labels that are edited in separate copies merge without loss."""

from functools import partial, reduce
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from p3o_datasets import Labels, Range
from p3o_datasets.store.labels import merge_labels, record_edit, with_history
from p3o_datasets.store.schema import seal, unseal
from tests.datasets.laps import made_up

FRAMES = 12
INFO = made_up(FRAMES).info
TAGS = "good", "bad", "wet"
merge = partial(merge_labels, frames=FRAMES)


def change(**fields):
    return partial(replace, **fields)


def add(tag, span=None):
    return lambda old: old.with_range(Range(*span, tag)) if span else old.with_tag(tag)


def remove(tag, span=None):
    return lambda old: old.without(tag, span)


def edited(labels, *edits):
    for edit in edits:
        labels = with_history(record_edit(labels, edit(labels), INFO), INFO)
    return with_history(labels, INFO)


spans = st.lists(st.integers(0, FRAMES), min_size=2, max_size=2, unique=True).map(sorted).map(tuple)
edits = st.one_of(
    st.builds(add, st.sampled_from(TAGS), st.none() | spans),
    st.builds(remove, st.sampled_from([*TAGS, None]), st.none() | spans),
    st.builds(change, note=st.sampled_from(["", "a", "b"])),
    st.builds(change, trim=st.none() | spans.filter(lambda span: span != (0, FRAMES))),
    st.builds(change, deleted=st.booleans()),
    st.builds(change, driver_name=st.sampled_from([None, "", "Ada", "Ravi"])),
)


@st.composite
def copies(draw):
    """Three copies that began in format 1, and have edited their labels and merged at random."""
    start = reduce(lambda labels, edit: edit(labels), draw(st.lists(edits, max_size=3)), Labels())
    labels, copy = [edited(start)] * 3, st.integers(0, 2)
    for which, step in draw(st.lists(st.tuples(copy, edits | edits | copy), min_size=4)):
        ours = labels[which]
        labels[which] = merge(ours, labels[step]) if isinstance(step, int) else edited(ours, step)
    return labels


@given(copies())
@settings(max_examples=150, deadline=None, derandomize=True)
def test_merging_is_commutative_associative_and_idempotent(labels):
    a, b, c = labels
    assert seal(merge(a, b)) == seal(merge(b, a))
    whole = merge(merge(a, b), c)
    assert seal(whole) == seal(merge(a, merge(b, c)))
    assert seal(merge(a, a)) == seal(a)
    assert seal(merge(whole, b)) == seal(whole) == seal(with_history(whole, INFO))
    assert seal(unseal(seal(whole), Labels)) == seal(whole)
    whole.require_within(FRAMES)


def marks(labels):
    on_frames = [Labels(ranges=labels.ranges).tagged([tag], FRAMES) for tag in TAGS]
    return np.concatenate([*on_frames, [tag in labels.tags for tag in TAGS], [labels.deleted]])


@given(copies(), edits, edits)
@settings(max_examples=150, deadline=None, derandomize=True)
def test_an_edit_does_what_it_says_and_survives_a_merge_with_another(labels, mine, theirs):
    base = reduce(merge, labels)
    ours, other = edited(base, mine), edited(base, theirs)
    assert (ours.trim, ours.note) == (mine(base).trim, mine(base).note)
    np.testing.assert_array_equal(marks(ours), marks(mine(base)))
    assert merge(base, ours) == ours
    expected = np.where(marks(ours) != marks(base), marks(ours), marks(other))
    np.testing.assert_array_equal(marks(merge(ours, other)), expected)


def test_independent_edits_and_removals_combine_in_any_order():
    base = edited(Labels(), add("bad", (0, 10)), add("old"), change(note="x", deleted=True))
    copies = [
        edited(base, remove("bad", (2, 4)), change(trim=(1, FRAMES), note="")),
        edited(base, remove("bad", (6, 8)), change(trim=(0, 11)), remove("old")),
        edited(base, add("wet"), change(deleted=False)),
    ]
    for order in permutations([base, *copies]):
        merged = reduce(merge, order)
        assert merged.summary() == "wet, bad 0:2, bad 4:6, bad 8:10, trimmed to 1:11"
        assert merged.conflicts() == []


@pytest.mark.parametrize(
    ("mine", "theirs", "summary", "conflict"),
    [
        (add("good"), add("bad"), "bad, good", "both good and bad"),
        (add("good", (0, 5)), add("bad", (3, 9)), "good 0:5, bad 3:9", "frames 3:5"),
        (change(note="a"), change(note="b"), '"a | b"', "2 different notes"),
        (change(trim=(2, 12)), change(trim=(4, 12)), "trimmed to 4:12", "2: and 4:"),
        (change(trim=(0, 3)), change(trim=(5, 12)), "trimmed to 0:3", "5: and :3"),
        (change(driver_name="Ada"), change(driver_name="Ravi"), "", '"Ada" and "Ravi"'),
    ],
)
def test_a_conflict_keeps_both_sides_until_an_edit_resolves_it(mine, theirs, summary, conflict):
    merged = merge(edited(Labels(), mine), edited(Labels(), theirs))
    assert merged.summary() == summary
    assert conflict in edited(merged, add("wet")).conflicts()[0]
    fields = "trim_start", "trim_stop", "driver_name"
    resolved = record_edit(merged, mine(merged), INFO, resolve=fields)
    assert merge(resolved, merged).conflicts() == []
