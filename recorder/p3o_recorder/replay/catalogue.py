"""The list of episodes: its order, its filter, and the part of it that is in sight."""

from collections.abc import Callable
from typing import Any

from p3o_datasets import Episode, Store
from p3o_datasets.store.labels import fold

ROWS_IN_SIGHT = 8
ORDERS: dict[str, Callable[[Episode], Any]] = {
    "newest": lambda episode: -episode.info.started,
    "score": lambda episode: (episode.score is None, -(episode.score or 0)),
    "length": lambda episode: -episode.seconds,
    "driver": lambda episode: fold(episode.driver_name or episode.driver),
    "variant": lambda episode: fold(episode.variant.name),
    "labels": lambda episode: (not episode.labels.summary(), fold(episode.labels.summary())),
}


def _words(episode: Episode) -> str:
    notes = [each.note for each in episode.labels.ranges]
    facts = episode.short_id, episode.variant.name, episode.driver, episode.driver_name
    return fold(" ".join([*facts, episode.ending, episode.labels.summary(), *notes]))


class Catalogue:
    """Call `update` after changing `order`, `reverse`, `query` or `in_bin`, or the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.order, self.reverse, self.query = "newest", False, ""
        self.in_bin = not store
        self.rows: list[Episode] = []
        self.cursor = self.top = 0
        self.update()

    @property
    def current(self) -> Episode | None:
        return self.rows[self.cursor] if self.rows else None

    def update(self, follow: str | None = None) -> None:
        """Stay on the current episode, or go to the one with this id, if it is still listed."""
        wanted = follow or (self.current.id if self.current else None)
        terms = fold(self.query).split()
        rows = [
            each
            for each in self._store.everything()
            if each.labels.deleted == self.in_bin and all(term in _words(each) for term in terms)
        ]
        self.rows = sorted(rows, key=ORDERS[self.order], reverse=self.reverse)
        self.go_to(next((i for i, each in enumerate(self.rows) if each.id == wanted), self.cursor))

    def next_order(self) -> None:
        names = list(ORDERS)
        self.order = names[(names.index(self.order) + 1) % len(names)]

    def go_to(self, row: int) -> None:
        self.cursor = max(min(row, len(self.rows) - 1), 0)
        self.top = min(max(self.top, self.cursor - ROWS_IN_SIGHT + 1), self.cursor)
        self.scroll(0)

    def scroll(self, rows: int) -> None:
        self.top = max(min(self.top + rows, len(self.rows) - ROWS_IN_SIGHT), 0)
