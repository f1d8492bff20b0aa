"""Child processes that end when their parent does, and a pool of them.

Every process starts as a `Child`. Unlike those of `multiprocessing`, it does not run the caller's
script again, and a pool on Windows is not limited to 61 of them.
"""

import atexit
import ctypes
import gc
import io
import os
import pickle
import queue
import runpy
import struct
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, TypeVar

from msgspec import Struct, msgpack

from p3o_teleop.errors import P3OError

Item = TypeVar("Item")
Result = TypeVar("Result")

_PYTHON = sys.executable, "-P", "-m"
P3O = *_PYTHON, "p3o_teleop"
"""The `p3o` command. It imports nothing from the working directory."""
GRACE_SECONDS = 20
"""How long a process may take to save its work after it is told to end."""

_MAX_THREADS = 4
"""The networks are too small to keep more threads busy."""
_LENGTH = struct.Struct("<Q")


def usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def training_threads() -> int:
    """Leave one core free, since torch's threads wait for each other at every small operation.

    On two cores a second thread gains a third, and loses two thirds if anything else is running.
    """
    return max(min(usable_cores() - 1, _MAX_THREADS), 1)


def collect_garbage_rarely() -> None:
    """For a process of our own. It saves a second, in importing torch and in exiting."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


def lower_priority() -> None:
    """Give way to the window. Processes that this one starts later inherit the priority."""
    if sys.platform == "win32":
        below_normal, this_process = 0x4000, ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetPriorityClass(this_process, below_normal)
    else:
        os.nice(5)


class Ended(Struct, frozen=True):
    """The last message from a child."""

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
            [*_PYTHON, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **apart,
        )
        self._outbox: queue.SimpleQueue[Struct | None] = queue.SimpleQueue()
        threading.Thread(target=self._send_queued, args=(self._process.stdin,), daemon=True).start()
        threading.Thread(
            target=self._listen, args=(self._process.stdout, kinds, hear), daemon=True
        ).start()

    def send(self, message: Struct) -> None:
        """Queue a message without waiting."""
        self._outbox.put(message)

    def close(self) -> None:
        self._outbox.put(None)
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send_queued(self, pipe: IO[bytes]) -> None:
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
        collect_garbage_rarely()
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
        """Return the messages so far. With `wait`, there are none only if the parent has gone."""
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


class _Call(Struct):
    import_path: list[str]
    pickled: bytes


class Pickled(Struct):
    """Any object, as a message between a process and a child that it started."""

    data: bytes

    @classmethod
    def of(cls, value: object) -> "Pickled":
        return cls(pickle.dumps(value))


class _Pool(ThreadPoolExecutor):
    """Each thread passes its calls to a child of its own, which starts on first use."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self._local = threading.local()
        self._children: list[Child] = []
        self._starting = threading.Lock()
        self._closed = False

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        call = _Call(list(map(str, sys.path)), pickle.dumps(partial(fn, *args, **kwargs)))
        return super().submit(self._run, call)

    def close(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._starting:
            self._closed = True
        for child in self._children:
            child.close()

    def _run(self, call: _Call) -> Any:
        local = self._local
        with self._starting:
            if self._closed:
                raise P3OError("the worker processes have been stopped")
            if not hasattr(local, "child"):
                local.replies = queue.SimpleQueue()
                local.child = Child(["p3o_teleop.utils.processes"], Pickled, local.replies.put)
                self._children.append(local.child)
        local.child.send(call)
        reply = local.replies.get()
        if isinstance(reply, Ended):
            del local.child
            raise P3OError(f"a worker {reply}, perhaps for lack of memory; run the command again")
        result, error = pickle.loads(reply.data)
        if error is not None:
            raise error
        return result


@contextmanager
def process_pool(width: int) -> Iterator[Executor]:
    """Run importable functions on up to `width` processes.

    An error or Ctrl-C in the block ends the workers at once, whatever they are doing.
    """
    pool = _Pool(width)
    try:
        yield pool
        pool.shutdown()
    finally:
        pool.close()


def spread(
    work: Callable[[Item], Result], items: Iterable[Item], width: int
) -> Generator[Result, None, None]:
    """Like `map`, on `width` processes. Only a few items and results are in memory at a time."""
    with process_pool(width) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * width:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def run_p3o(*arguments: str) -> bytes:
    """Run a `p3o` command in a child and return its stdout. A failure raises its last line."""
    with process_pool(1) as pool:
        return pool.submit(_run_command, arguments).result()


def _run_command(arguments: Sequence[str]) -> bytes:
    output, errors = io.BytesIO(), io.StringIO()
    sys.argv[1:], sys.stdout, sys.stderr = arguments, io.TextIOWrapper(output, "utf-8"), errors
    try:
        runpy.run_module("p3o_teleop", run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise P3OError(errors.getvalue().strip().rpartition("\n")[2]) from None
    sys.stdout.flush()
    return output.getvalue()


def _serve_pool() -> None:
    parent = Parent(_Call)
    sys.stdout = sys.stderr  # Unlike stdout, it is not buffered, so an abrupt exit loses nothing.
    while True:
        for call in parent.receive(wait=True):
            sys.path[:] = call.import_path
            try:
                reply = Pickled.of((pickle.loads(call.pickled)(), None))
            except Exception as error:
                reply = Pickled.of((None, _sendable(error)))
            parent.send(reply)


def _sendable(error: Exception) -> Exception:
    """Attach the worker's traceback. A class from a plug-in file does not survive pickling."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(f"In a worker process:\n{trace}")
    return error


if __name__ == "__main__":
    _serve_pool()
