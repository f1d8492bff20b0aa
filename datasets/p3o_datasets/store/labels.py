"""What people say about an episode. Labels live beside its frames, which never change."""

import time
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from p3o_datasets.store.schema import FRAME_LIMIT, NAME_LIMIT

GOOD, BAD = "good", "bad"
NOTE_LIMIT = 10_000
TAG_LIMIT = 200
RANGE_LIMIT = 10_000

Tag = Annotated[str, Meta(min_length=1, max_length=NAME_LIMIT)]
Note = Annotated[str, Meta(max_length=NOTE_LIMIT)]
FrameIndex = Annotated[int, Meta(ge=0, le=FRAME_LIMIT)]
Span = tuple[FrameIndex, FrameIndex]
"""Frames from the first up to, and not including, the second."""


@lru_cache(maxsize=1024)
def fold(text: str) -> str:
    """The form in which tags and names are compared, so that case and composition don't count."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _clashes(old: str, new: str) -> bool:
    return fold(old) == fold(new) or {fold(old), fold(new)} == {GOOD, BAD}


def spans(mask: NDArray[np.bool_]) -> list[Span]:
    """The runs of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class Range(Struct, frozen=True, forbid_unknown_fields=True):
    """A tag on the frames from `start` up to, and not including, `stop`."""

    start: FrameIndex
    stop: FrameIndex
    tag: Tag
    note: Note = ""
    automatic: bool = False
    """Found by code, then accepted."""

    def outside(self, span: Span) -> list["Range"]:
        """What is left once the span is cut out."""
        parts = (self.start, min(self.stop, span[0])), (max(self.start, span[1]), self.stop)
        return [replace(self, start=start, stop=stop) for start, stop in parts if start < stop]


class Labels(Struct, frozen=True, forbid_unknown_fields=True):
    revision: Annotated[int, Meta(ge=0, le=2**53)] = 0
    """0 until the first edit. Of two copies, the one with the higher revision stands."""
    tags: Annotated[tuple[Tag, ...], Meta(max_length=TAG_LIMIT)] = ()
    note: Note = ""
    ranges: Annotated[tuple[Range, ...], Meta(max_length=RANGE_LIMIT)] = ()
    trim: Span | None = None
    """The frames that are kept."""
    deleted: bool = False
    """In the bin."""

    def after(self, previous: "Labels") -> Self:
        """These labels as the revision that follows `previous`.

        Revisions follow the clock, in milliseconds, so that edits to two copies of an episode
        never tie and the later one stands.
        """
        return replace(self, revision=max(previous.revision + 1, time.time_ns() // 1_000_000))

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
        """Take a tag, or every tag, off a span or off the whole episode."""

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
        """Which frames carry any of the tags."""
        wanted = set(map(fold, tags))
        mask = np.full(frames, any(fold(tag) in wanted for tag in self.tags))
        for each in self.ranges:
            if fold(each.tag) in wanted:
                mask[each.start : each.stop] = True
        return mask

    def kept(self, frames: int) -> NDArray[np.bool_]:
        """Which frames are not bad, trimmed or deleted."""
        mask = np.zeros(frames, bool)
        mask[slice(*self.trim or (0, frames))] = not self.deleted
        return mask & ~self.tagged([BAD], frames)

    def require_within(self, frames: int) -> None:
        ranges = [(each.start, each.stop) for each in self.ranges]
        for start, stop in [*ranges, self.trim or (0, frames)]:
            if not 0 <= start < stop <= frames:
                raise ValueError(f"frames {start}:{stop} are not a range within 0:{frames}")

    def summary(self) -> str:
        """One line for a list of episodes."""
        ranges = [f"{each.tag} {each.start}:{each.stop}" for each in self.ranges]
        trim = [f"trimmed to {self.trim[0]}:{self.trim[1]}"] if self.trim else []
        note = [f'"{self.note}"'] if self.note else []
        return ", ".join(["deleted"] * self.deleted + [*self.tags, *ranges, *trim, *note])
