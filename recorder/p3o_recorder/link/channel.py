"""One encrypted connection to a trainer, for one thread to ask questions over."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import zmq
from zmq.utils.monitor import recv_monitor_message

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol import wire
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import KeyPair, trainer_key
from p3o_teleop.protocol.messages import Message, Preview

Expected = TypeVar("Expected", bound=Message)

_TURNED_AWAY = zmq.EVENT_HANDSHAKE_FAILED_AUTH
_NO_HANDSHAKE = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_BROKEN = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
_GLANCE_MS = 100
_PAIR_AGAIN = "run `p3o serve --bind` there, and use the pairing line that it prints"


class UnreachableError(P3OError):
    """The request may or may not have arrived, and is worth repeating."""


class RefusedError(P3OError):
    """The trainer answered, and the answer was no."""


class KeyRefusedError(P3OError):
    """One end does not know the other's key."""


class ClosedError(UnreachableError):
    """The job has to be opened again."""


class DeferredError(P3OError):
    """The trainer cannot do it now, and may later."""


class Channel:
    """Connects when asked something, and anew after any failure."""

    def __init__(
        self,
        address: Callable[[], Address],
        keys: KeyPair,
        stop: threading.Event,
        on_preview: Callable[[Preview], None] = lambda _: None,
        trainer_key: Callable[[Address], bytes] = trainer_key,
    ) -> None:
        self._address, self._keys, self._stop, self._on_preview = address, keys, stop, on_preview
        self._trainer_key = trainer_key
        self._sockets: tuple[zmq.Socket[bytes], zmq.Socket[bytes]] | None = None
        self._number = wire.PUSHED

    def ask(self, request: Message, expected: type[Expected], patience: float = 20) -> Expected:
        self._number += 1
        try:
            self._connect()[0].send(wire.seal(self._number, request), zmq.NOBLOCK)
        except zmq.ZMQError as error:
            self.close()
            raise UnreachableError(f"cannot connect to {self._address()}: {error}") from None
        match reply := self.listen(patience):
            case None:
                self.close()
                raise UnreachableError(f"{self._address()} does not answer")
            case wire.Closed():
                raise ClosedError("the trainer has restarted")
            case wire.Refusal(reason, lasting):
                raise RefusedError(reason) if lasting else DeferredError(reason)
        if not isinstance(reply, expected):
            raise RefusedError(f"the trainer answered out of turn, with {type(reply).__name__}")
        return reply

    def listen(self, seconds: float) -> Message | None:
        """Pass previews on, until the last request's reply arrives or the time is up."""
        socket, monitor = self._connect()
        poller = zmq.Poller()
        poller.register(socket, zmq.POLLIN)
        poller.register(monitor, zmq.POLLIN)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not self._stop.is_set():
            ready = dict(poller.poll(min(1 + int(1000 * left), _GLANCE_MS)))
            if socket in ready:
                if (reply := self._read(socket.recv())) is not None:
                    return reply
            elif monitor in ready:
                event = recv_monitor_message(monitor)["event"]
                self.close()
                raise self._failure(event)
        return None

    def close(self) -> None:
        if self._sockets:
            socket, monitor = self._sockets
            socket.disable_monitor()
            monitor.close(linger=0)
            socket.close(linger=0)
            self._sockets = None

    def _read(self, data: bytes) -> Message | None:
        try:
            envelope = wire.unseal(data)
            message: Message = wire.contents(envelope, wire.Reply)
        except wire.MalformedError as error:
            raise RefusedError(str(error)) from None
        if isinstance(message, Preview):
            self._on_preview(message)
        return message if envelope.number == self._number else None

    def _failure(self, event: int) -> P3OError:
        trainer = f"the trainer at {self._address()}"
        if event & _TURNED_AWAY:
            return KeyRefusedError(f"{trainer} does not allow this key; {_PAIR_AGAIN}")
        if event & _NO_HANDSHAKE:
            return KeyRefusedError(
                f"{trainer} has another key than the one held here; {_PAIR_AGAIN}"
            )
        return UnreachableError(f"there is no connection to {trainer}")

    def _connect(self) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes]]:
        if self._sockets is None:
            address = self._address()
            server_key = self._trainer_key(address)
            socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
            socket.curve_publickey, socket.curve_secretkey = self._keys
            socket.curve_serverkey = server_key
            socket.maxmsgsize = wire.REPLY_BYTES_LIMIT
            socket.ipv6 = address.is_ipv6
            self._sockets = (
                socket,
                socket.get_monitor_socket(_TURNED_AWAY | _NO_HANDSHAKE | _BROKEN),
            )
            socket.connect(f"tcp://{address}")
        return self._sockets
