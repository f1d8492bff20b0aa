"""Child processes that end when their parent does, and how many cores there are for them."""

import ctypes
import multiprocessing
import os
import queue
import signal
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

from msgspec import Struct, msgpack

from p3o_teleop.errors import P3OError

_MOST_THREADS = 4
"""The networks are too small to keep more busy."""


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def training_threads() -> int:
    """One core is left free, since torch's threads wait for each other at every small operation.

    On two cores a second thread gains a third, and loses two thirds if anything else is running.
    """
    return max(min(usable_cores() - 1, _MOST_THREADS), 1)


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


GRACE_SECONDS = 20
"""How long a process may take to save its work, once it has been told to end."""

_LENGTH = struct.Struct("<I")


class Ended(Struct, frozen=True):
    """The last thing heard from a child."""

    status: int

    def __str__(self) -> str:
        if self.status < 0:
            return f"was killed by signal {-self.status}"
        return f"ended with status {self.status}"


class Child:
    """Runs `python -m MODULE`. Another thread calls `hear` with each message that it sends."""

    def __init__(self, command: Sequence[str], kinds: Any, hear: Callable[[Any], None]) -> None:
        # Ctrl-C is for the parent alone, which ends its children in order.
        apart: dict[str, Any]
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        else:
            apart = {"process_group": 0}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **apart,
        )
        self._outbox: queue.SimpleQueue[Struct | None] = queue.SimpleQueue()
        threading.Thread(target=self._speak, args=(self._process.stdin,), daemon=True).start()
        threading.Thread(
            target=self._listen, args=(self._process.stdout, kinds, hear), daemon=True
        ).start()

    def send(self, message: Struct) -> None:
        """Never waits."""
        self._outbox.put(message)

    def close(self) -> None:
        self._outbox.put(None)
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _speak(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            for message in iter(self._outbox.get, None):
                _write(pipe, message)

    def _listen(self, pipe: IO[bytes], kinds: Any, hear: Callable[[Any], None]) -> None:
        with pipe:
            for message in _read(pipe, kinds):
                hear(message)
        self._outbox.put(None)
        hear(Ended(self._process.wait()))


class Parent:
    """A child's end of the pipes. Make it before any slow import."""

    def __init__(self, kinds: Any) -> None:
        self.gone = threading.Event()
        self.saves_on_exit = False
        """While this is false, the process ends the moment that its parent has gone."""
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Move the pipes off the standard streams, where a stray print would corrupt one, and
        # where a waiting read of the other stops Windows from loading libraries.
        incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        threading.Thread(target=self._listen, args=(incoming, kinds), daemon=True).start()

    def send(self, message: Struct) -> None:
        with suppress(OSError):
            _write(self._outgoing, message)

    def receive(self, *, wait: bool) -> list[Any]:
        """All that has arrived. With `wait`, that is nothing only if the parent has gone."""
        messages = [self._inbox.get()] if wait else []
        while not self._inbox.empty():
            messages.append(self._inbox.get())
        return [message for message in messages if message is not None]

    def _listen(self, pipe: IO[bytes], kinds: Any) -> None:
        for message in _read(pipe, kinds):
            self._inbox.put(message)
        self.gone.set()
        self._inbox.put(None)
        if self.saves_on_exit:
            time.sleep(GRACE_SECONDS)
        os._exit(0)


def lower_priority() -> None:
    """Let a window go first. Processes that this one starts from now on do the same."""
    if sys.platform == "win32":
        below_normal, this_process = 0x4000, ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetPriorityClass(this_process, below_normal)
    else:
        os.nice(5)


def _write(pipe: IO[bytes], message: Struct) -> None:
    data = msgpack.encode(message)
    pipe.write(_LENGTH.pack(len(data)) + data)
    pipe.flush()


def _read(pipe: IO[bytes], kinds: Any) -> Iterator[Any]:
    decoder = msgpack.Decoder(kinds)
    while len(header := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(header)
        if len(data := pipe.read(length)) < length:
            return
        yield decoder.decode(data)
