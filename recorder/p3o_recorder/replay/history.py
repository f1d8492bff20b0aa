"""Label edits, saved at once, that can be undone and redone."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from p3o_datasets import Labels, Store
from p3o_teleop.errors import P3OError


class Edit(NamedTuple):
    episode_id: str
    what: str
    before: Labels
    after: Labels


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._done: list[Edit] = []
        self._undone: list[Edit] = []

    def do(self, episode_id: str, what: str, change: Callable[[Labels], Labels]) -> bool:
        """Returns whether anything changed."""
        before = Labels()

        def remembering(labels: Labels) -> Labels:
            nonlocal before
            before = labels
            return change(labels)

        after = self._store.edit_labels(episode_id, remembering)
        if after != before:
            self._done.append(Edit(episode_id, what, before, after))
            self._undone.clear()
        return after != before

    def undo(self) -> Edit:
        return self._reverse(self._done, self._undone, "undo")

    def redo(self) -> Edit:
        return self._reverse(self._undone, self._done, "redo")

    def _reverse(self, source: list[Edit], target: list[Edit], verb: str) -> Edit:
        if not source:
            raise P3OError(f"There is nothing to {verb}")
        edit = source[-1]

        def put_back(labels: Labels) -> Labels:
            if replace(labels, revision=edit.after.revision) != edit.after:
                source[:] = [each for each in source if each.episode_id != edit.episode_id]
                raise P3OError(f"Cannot {verb}: these labels have since been changed elsewhere")
            return edit.before

        self._store.edit_labels(edit.episode_id, put_back)
        target.append(source.pop()._replace(before=edit.after, after=edit.before))
        return target[-1]
