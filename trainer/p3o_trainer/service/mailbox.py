"""Lets other threads have the server's thread make a call."""

import queue
import socket
from collections.abc import Callable
from contextlib import suppress

Post = Callable[[Callable[[], object]], None]


class Mailbox:
    """Its `bell` is a socket, so that the server can wait for it beside its own."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self.bell, self._button = socket.socketpair()
        self.bell.setblocking(False)
        self._button.setblocking(False)

    def post(self, call: Callable[[], object]) -> None:
        self._calls.put(call)
        with suppress(BlockingIOError):
            self._button.send(b"!")

    def deliver(self) -> None:
        with suppress(BlockingIOError):
            self.bell.recv(4096)
        while not self._calls.empty():
            self._calls.get()()
