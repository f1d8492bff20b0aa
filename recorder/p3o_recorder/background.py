"""Keeps disk access and other slow work off the window's thread."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Generic, TypeVar

from p3o_datasets import Episode, Labels, Store, open_store
from p3o_recorder.notices import Notices
from p3o_teleop.errors import P3OError
from p3o_teleop.utils.files import DATA_HOME
from p3o_teleop.variants import Variant

Value = TypeVar("Value")


class Loader(Generic[Value]):
    """A cache of the latest `size` values, which are loaded on another thread."""

    def __init__(self, size: int) -> None:
        self._size, self._pool = size, ThreadPoolExecutor(1)
        self._values: dict[Hashable, Future[Value]] = {}

    def get(self, key: Hashable, load: Callable[[], Value]) -> Value | None:
        """Return the value, or None while it is loading. An error in `load` is raised here."""
        value = self._values.pop(key) if key in self._values else self._pool.submit(load)
        self._values[key] = value
        if len(self._values) > self._size:
            self._values.pop(next(iter(self._values))).cancel()
        return value.result() if value.done() else None


def save_in_background(
    notices: Notices, folder: str, suffix: str, save: Callable[[Path], object]
) -> None:
    """Call `save` with a new path in a folder of `p3o-data`, and post the outcome."""
    stem = f"{datetime.now():%Y-%m-%d-%H%M%S}"

    def work() -> None:
        names = (f"{stem}{f'-{copy}' * (copy > 1)}{suffix}" for copy in count(1))
        paths = (DATA_HOME / folder / name for name in names)
        try:
            path = next(each for each in paths if not each.exists())
            notices.tell(f"Saving {path}…")
            save(path)
        except (OSError, P3OError) as error:
            notices.warn(f"Not saved: {error}")
        else:
            notices.tell(f"Saved {path}")

    threading.Thread(target=work).start()


class StoreThread:
    """Runs the window's operations on a store, in order. The store need not exist yet.

    Other threads may read `episodes` and `by_variant`, each of which is replaced whole.
    """

    def __init__(self, path: Path, notices: Notices, store: Store | None = None) -> None:
        self.path, self.notices, self.store = path, notices, store
        self.episodes: list[Episode] = []
        """Every episode, including those in the bin, oldest first."""
        self.by_variant: dict[Variant, list[Episode]] = {}
        """The episodes that are not in the bin. The most recently driven variant is last."""
        self.on_change: Callable[[], object] = lambda: None
        self._stamp = store.stamp() if store is not None else None
        self._list()
        self._pool = ThreadPoolExecutor(1)
        self._latest = self._pool.submit(self._attempt, self._refresh)

    def run(self, operation: Callable[..., object], *arguments: object) -> None:
        """Queue an operation. A failure, such as a full disk, is shown in the banner."""
        self._latest = self._pool.submit(self._attempt, operation, *arguments)

    def poll(self) -> None:
        """Look for changes on disk, unless an operation is still running."""
        if self._latest.done():
            self.run(self._refresh)

    def wait(self) -> None:
        self._latest.result()

    def close(self) -> None:
        self._pool.shutdown()

    def edit_labels(self, episode_id: str, change: Callable[[Labels], Labels]) -> Labels:
        """Save an edit. Call this only from an operation."""
        assert self.store is not None
        was_current = self.store.stamp() == self._stamp
        labels = self.store.edit_labels(episode_id, change)
        if was_current:
            self._stamp = self.store.stamp()  # Our own edit needs no refresh.
        self._list()
        return labels

    def _attempt(self, operation: Callable[..., object], *arguments: object) -> None:
        try:
            operation(*arguments)
        except (OSError, P3OError) as error:
            self.notices.warn(str(error))
        except Exception as error:  # Otherwise the executor would hide it.
            self.notices.warn(f"Unexpected error: {error!r}")
            raise

    def _refresh(self) -> None:
        if self.store is None:
            if not any(self.path.glob("episodes/*")):
                return
            self.store = open_store(self.path)
        if (stamp := self.store.stamp()) != self._stamp:
            self._stamp = stamp
            self.store.refresh()
            self._list()
            self.on_change()

    def _list(self) -> None:
        episodes = [] if self.store is None else self.store.everything()
        groups: dict[Variant, list[Episode]] = {}
        for episode in episodes:
            if not episode.labels.deleted:
                groups[episode.variant] = group = groups.pop(episode.variant, [])
                group.append(episode)
        self.episodes, self.by_variant = episodes, groups
