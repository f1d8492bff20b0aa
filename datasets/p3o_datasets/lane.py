"""Work for the disk, on a thread of its own."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

RETRY_SECONDS = 0.2


class Lane:
    """A thread that does jobs in order. While the disk refuses one, it waits and tries again."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def put(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        """Wait for the jobs, and give up at the first that still fails."""
        self._closing.set()
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            while True:
                last_try = self._closing.is_set()
                try:
                    job()
                except Exception as error:
                    self.error = error
                    if last_try:
                        return
                    self._closing.wait(RETRY_SECONDS)
                else:
                    self.error = None
                    break
