"""Shares work among processes, which end when their parent does, however that ends."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from p3o_teleop.errors import P3OError

P3O = sys.executable, "-P", "-m", "p3o_teleop"
"""The command, with nothing imported from the folder that it runs in."""

Item = TypeVar("Item")
Made = TypeVar("Made")


@contextmanager
def process_pool(width: int) -> Iterator[Executor]:
    """An error or Ctrl-C in the block ends the workers at once, whatever they are doing."""
    spawn = multiprocessing.get_context("spawn")
    lifeline, held = spawn.Pipe(duplex=False)
    try:
        with lifeline, ProcessPoolExecutor(width, spawn, _live_by, (lifeline,)) as pool, held:
            yield pool
            pool.shutdown()
    except BrokenExecutor:
        raise P3OError("a worker was killed, perhaps for memory; run the command again") from None


def spread(work: Callable[[Item], Made], items: Iterable[Item], width: int) -> Iterator[Made]:
    """`map` on so many processes. Only a few items and results are in memory at a time."""
    with process_pool(width) as pool:
        running: deque[Future[Made]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * width:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _live_by(lifeline: Any) -> None:
    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
