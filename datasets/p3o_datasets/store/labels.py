"""An episode's labels, and how labels that were edited in separate copies of a store are merged.

Merging follows the observed-remove set. Every edit adds entries with new ids, or removes entries
that it has seen. Two copies merge into the entries of both, less whatever either has removed, so
the result depends neither on clocks nor on the order of merging.
"""

import hashlib
import os
import time
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta, Struct, json
from msgspec.structs import replace
from numpy.typing import NDArray

from p3o_datasets.store.schema import DRIVER_KINDS, FRAME_LIMIT, NAME_LIMIT, DriverKind, Info, Name

GOOD, BAD = "good", "bad"
NOTE_LIMIT = 10_000
TAG_LIMIT = 200
RANGE_LIMIT = 10_000

Tag = Annotated[str, Meta(min_length=1, max_length=NAME_LIMIT)]
Note = Annotated[str, Meta(max_length=NOTE_LIMIT)]
FrameIndex = Annotated[int, Meta(ge=0, le=FRAME_LIMIT)]
Span = tuple[FrameIndex, FrameIndex]
"""The frames from the first index up to, and not including, the second."""
EntryId = Annotated[str, Meta(max_length=16)]
Field = Literal[
    "tag", "range", "note", "trim_start", "trim_stop", "deleted", "driver", "driver_name"
]
_SINGLE_VALUED: tuple[Field, ...] = "note", "trim_start", "trim_stop", "driver", "driver_name"


@lru_cache(maxsize=1024)
def fold(text: str) -> str:
    """Return the form in which tags and names are compared, ignoring case and composition."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _clashes(old: str, new: str) -> bool:
    return fold(old) == fold(new) or {fold(old), fold(new)} == {GOOD, BAD}


def spans(mask: NDArray[np.bool_]) -> list[Span]:
    """Return the runs of True in a mask."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class Range(Struct, frozen=True, forbid_unknown_fields=True):
    """A tag on the frames from `start` up to, and not including, `stop`."""

    start: FrameIndex
    stop: FrameIndex
    tag: Tag
    note: Note = ""
    automatic: bool = False
    """True if the range was suggested by code and then accepted."""

    def outside(self, span: Span) -> list["Range"]:
        """Return the parts of this range that lie outside the span."""
        parts = (self.start, min(self.stop, span[0])), (max(self.start, span[1]), self.stop)
        return [replace(self, start=start, stop=stop) for start, stop in parts if start < stop]


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One value that one edit gave to a field of the labels."""

    field: Field
    value: Note | FrameIndex
    note: Note = ""
    automatic: bool = False
    spans: tuple[Span, ...] = ()
    """For a range, the frames from which no copy has removed it."""

    def __post_init__(self) -> None:
        is_valid = isinstance(self.value, int) == self.field.startswith("trim")
        if not is_valid or (self.field == "driver" and self.value not in DRIVER_KINDS):
            raise ValueError(f"{self.field} has a value of the wrong kind")
        if any(start >= stop for start, stop in self.spans):
            raise ValueError("a range has no frames")


class History(Struct, frozen=True, forbid_unknown_fields=True):
    """The entries that make up the labels, and the ids of those that have been removed."""

    entries: dict[EntryId, Entry] = {}
    removed: tuple[EntryId, ...] = ()

    def values(self, field: Field) -> list[Any]:
        """Return a field's distinct values, in ascending order."""
        return sorted({each.value for each in self.entries.values() if each.field == field})


class Labels(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """What people say about an episode. Equality ignores `revision` and `history`."""

    revision: Annotated[int, Meta(ge=0, le=2**53)] = 0
    """The time of the last edit in milliseconds, or 0. It has no effect on merging."""
    tags: Annotated[tuple[Tag, ...], Meta(max_length=TAG_LIMIT)] = ()
    note: Note = ""
    ranges: Annotated[tuple[Range, ...], Meta(max_length=RANGE_LIMIT)] = ()
    trim: Span | None = None
    """The frames that are kept."""
    deleted: bool = False
    """True if the episode is in the bin."""
    driver: DriverKind | None = None
    """If set, this replaces the kind of driver that the episode was stored with."""
    driver_name: Name | None = None
    """If set, this replaces the driver's name that the episode was stored with."""
    history: History = History()
    """The state that merging needs. The store maintains it, and format 1 has none."""

    def content(self) -> dict[str, Any]:
        """Return the fields that a person can edit."""
        return {name: getattr(self, name) for name in self.__struct_fields__[1:-1]}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self.content() == other.content()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self.content().values()))

    def digest(self) -> str:
        """Return a short hash that is the same for equal labels."""
        return _hash(self.content())

    def with_tag(self, tag: str) -> Self:
        """Tag the whole episode. Good and bad replace each other."""
        return replace(self, tags=(*(old for old in self.tags if not _clashes(old, tag)), tag))

    def with_range(self, new: Range) -> Self:
        """Tag some frames. Good and bad replace each other where they overlap."""
        kept = [
            part
            for old in self.ranges
            for part in (
                old.outside((new.start, new.stop)) if _clashes(old.tag, new.tag) else [old]
            )
        ]
        return replace(self, ranges=tuple(sorted([*kept, new], key=lambda each: each.start)))

    def without(self, tag: str | None = None, span: Span | None = None) -> Self:
        """Remove a tag, or every tag, from a span or from the whole episode."""

        def stays(old: str) -> bool:
            return tag is not None and fold(old) != fold(tag)

        ranges = tuple(
            part
            for old in self.ranges
            for part in ([old] if stays(old.tag) else old.outside(span or (0, FRAME_LIMIT)))
        )
        tags = self.tags if span else tuple(filter(stays, self.tags))
        return replace(self, tags=tags, ranges=ranges)

    def tagged(self, tags: Iterable[str], frames: int) -> NDArray[np.bool_]:
        """Return a mask of the frames that carry any of the tags."""
        wanted = set(map(fold, tags))
        mask = np.full(frames, any(fold(tag) in wanted for tag in self.tags))
        for each in self.ranges:
            if fold(each.tag) in wanted:
                mask[each.start : each.stop] = True
        return mask

    def kept(self, frames: int) -> NDArray[np.bool_]:
        """Return a mask of the frames that are not bad, trimmed or deleted."""
        mask = np.zeros(frames, bool)
        mask[slice(*self.trim or (0, frames))] = not self.deleted
        return mask & ~self.tagged([BAD], frames)

    def require_within(self, frames: int) -> None:
        """Raise ValueError if a range or the trim lies outside an episode of this length."""
        ranges = [(each.start, each.stop) for each in self.ranges]
        for start, stop in [*ranges, self.trim or (0, frames)]:
            if not 0 <= start < stop <= frames:
                raise ValueError(f"frames {start}:{stop} are not a range within 0:{frames}")

    def summary(self) -> str:
        """Return the labels as one line, for a list of episodes."""
        ranges = [f"{each.tag} {each.start}:{each.stop}" for each in self.ranges]
        trim = [f"trimmed to {self.trim[0]}:{self.trim[1]}"] if self.trim else []
        note = [f'"{self.note}"'] if self.note else []
        return ", ".join(["deleted"] * self.deleted + [*self.tags, *ranges, *trim, *note])

    def conflicts(self) -> list[str]:
        """Describe each disagreement between merged copies that no later edit has resolved."""
        found = []
        if {GOOD, BAD} <= set(map(fold, self.tags)):
            found.append("it is tagged both good and bad, and counts as bad")
        good, bad = (
            _bits((each.start, each.stop) for each in self.ranges if fold(each.tag) == verdict)
            for verdict in (GOOD, BAD)
        )
        for start, stop in _runs(good & bad):
            found.append(f"frames {start}:{stop} are tagged both good and bad, and count as bad")
        starts, stops = self.history.values("trim_start"), self.history.values("trim_stop")
        if len(starts) > 1 or len(stops) > 1 or (starts and stops and starts[0] >= stops[0]):
            trims = [f"{start}:" for start in starts] + [f":{stop}" for stop in stops]
            start, stop = self.trim or (0, FRAME_LIMIT)
            found.append(f"it is trimmed to {' and '.join(trims)}, and {start}:{stop} is kept")
        if len(notes := self.history.values("note")) > 1:
            found.append(f"it has {len(notes)} different notes, which are shown together")
        for field in ("driver", "driver_name"):
            if len(names := [f'"{name}"' for name in self.history.values(field)]) > 1:
                found.append(f"its driver is {' and '.join(names)}, and {names[0]} is used")
        return found


def initial_labels(info: Info) -> Labels:
    """Return the labels that an episode has before any edit."""
    return Labels(deleted=info.ending == "discarded")


def with_history(labels: Labels, info: Info) -> Labels:
    """Return the labels with a history that accounts for all of their content.

    Labels of format 1, or made in Python, have none. Their entries get ids that follow from their
    values, so copies that are migrated separately agree on the entries that they share.
    """
    history = labels.history
    salt = _hash(history) if history != History() else ""
    if not salt:
        history = _record(history, initial_labels(info), info.frames, salt)
    return _render(_record(history, labels, info.frames, salt), labels.revision, info.frames)


def record_edit(
    old: Labels, new: Labels, info: Info, resolve: Collection[Field] = (), salt: str | None = None
) -> Labels:
    """Return `new` with the history of `old`, extended by the difference between them.

    The fields in `resolve` are set even if they look unchanged, which ends a conflict in them.
    Edits with the same `salt` and value count as one edit, however often they are merged.
    """
    before = with_history(old, info).history
    salt = os.urandom(16).hex() if salt is None else salt
    after = _record(before, new, info.frames, salt, resolve)
    if after == before:
        return old
    return _render(after, max(old.revision + 1, time.time_ns() // 1_000_000), info.frames)


def merge_labels(one: Labels, other: Labels, frames: int) -> Labels:
    """Combine two copies' labels, each of which must have come from `with_history`."""
    entries = one.history.entries | other.history.entries
    for key in one.history.entries.keys() & other.history.entries.keys():
        left = _bits(one.history.entries[key].spans) & _bits(other.history.entries[key].spans)
        entries[key] = replace(entries[key], spans=_runs(left))
    history = _without(entries, {*one.history.removed, *other.history.removed})
    return _render(history, max(one.revision, other.revision), frames)


def _record(
    history: History, new: Labels, frames: int, salt: str, resolve: Collection[Field] = ()
) -> History:
    """Add and remove entries so that the history renders as `new`."""
    old = _render(history, 0, frames)
    had, wanted = _values(old, frames), _values(new, frames)
    reset = {field for field in _SINGLE_VALUED if had[field] != wanted[field]}
    reset |= {field for field in resolve if history.values(field) != wanted[field]}
    if "trim_stop" in reset and history.values("trim_start") != had["trim_start"]:
        # A start that a conflict has hidden must not come into effect when the stop is moved.
        reset.add("trim_start")
    had_frames, wanted_frames = _frames_by_tag(old.ranges), _frames_by_tag(new.ranges)

    entries, removed = dict(history.entries), set(history.removed)
    for key, entry in history.entries.items():
        if entry.field == "range":
            left = _bits(entry.spans) & wanted_frames[replace(entry, spans=())]
            entries[key] = replace(entry, spans=_runs(left))
        elif entry.field in reset or (
            entry.field not in _SINGLE_VALUED and entry.value not in wanted[entry.field]
        ):
            removed.add(key)
    added = [
        Entry(field, value)
        for field, values in wanted.items()
        for value in values
        if field in reset or value not in had[field]
    ]
    for tag, bits in wanted_frames.items():
        added += [replace(tag, spans=(span,)) for span in _runs(bits & ~had_frames[tag])]
    return _without(entries | {_hash([salt, entry]): entry for entry in added}, removed)


def _render(history: History, revision: int, frames: int) -> Labels:
    """Return the labels that the entries amount to. In a conflict, fewer frames are kept."""
    listed = (
        Range(*span, str(each.value), each.note, each.automatic)
        for each in history.entries.values()
        for span in each.spans
    )
    ranges = [
        Range(*span, str(tag.value), tag.note, tag.automatic)
        for tag, bits in _frames_by_tag(listed).items()
        for span in _runs(bits)
    ]
    stop = min([*history.values("trim_stop"), frames])
    start = max((start for start in history.values("trim_start") if start < stop), default=0)
    return Labels(
        revision,
        tuple(sorted(history.values("tag"), key=lambda tag: fold(tag) not in (GOOD, BAD))),
        " | ".join(history.values("note"))[:NOTE_LIMIT],
        tuple(sorted(ranges, key=lambda r: (r.start, r.stop, r.tag, r.note, r.automatic))),
        None if (start, stop) == (0, frames) else (start, stop),
        bool(history.values("deleted")),
        min(history.values("driver"), default=None),
        min(history.values("driver_name"), default=None),
        history,
    )


def _values(labels: Labels, frames: int) -> dict[Field, list[Any]]:
    """Return the values of the entries that the labels need, apart from their ranges."""
    start, stop = labels.trim or (0, frames)
    return {
        "tag": list(labels.tags),
        "deleted": [""] if labels.deleted else [],
        "note": [labels.note] if labels.note else [],
        "trim_start": [start] if start > 0 else [],
        "trim_stop": [stop] if stop < frames else [],
        "driver": [] if labels.driver is None else [labels.driver],
        "driver_name": [] if labels.driver_name is None else [labels.driver_name],
    }


def _without(entries: dict[str, Entry], removed: set[str]) -> History:
    """Drop the removed entries, and count a range that has no frames left as removed."""
    removed = removed | {key for key, e in entries.items() if e.field == "range" and not e.spans}
    kept = {key: entries[key] for key in sorted(entries.keys() - removed)}
    return History(kept, tuple(sorted(removed)))


def _frames_by_tag(ranges: Iterable[Range]) -> dict[Entry, int]:
    """Return the frames, as bits, that carry each combination of tag and note."""
    frames: dict[Entry, int] = defaultdict(int)
    for each in ranges:
        frames[Entry("range", each.tag, each.note, each.automatic)] |= _bits(
            [(each.start, each.stop)]
        )
    return frames


def _bits(spans: Iterable[Span]) -> int:
    """Return a set of frames as an integer in which bit t stands for frame t."""
    bits = 0
    for start, stop in spans:
        bits |= (1 << stop) - (1 << start)
    return bits


def _runs(bits: int) -> tuple[Span, ...]:
    """Return the spans of a set of frames that `_bits` made."""

    def descending(edges: int) -> Iterator[int]:
        while edges:
            yield (top := edges.bit_length() - 1)
            edges ^= 1 << top

    edges = sorted(descending(bits ^ (bits << 1)))
    return tuple(zip(edges[::2], edges[1::2], strict=True))


def _hash(value: object) -> str:
    return hashlib.blake2b(json.encode(value), digest_size=8).hexdigest()
