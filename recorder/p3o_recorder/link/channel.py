"""An encrypted connection to a trainer, which is either embedded or standalone."""

import threading
import time
from collections.abc import Callable
from socket import create_connection
from typing import Protocol, TypeVar

import zmq
from zmq.utils.monitor import recv_monitor_message

from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.address import LOOPBACK, Address
from p3o_teleop.protocol.auth import KeyPair, trainer_key
from p3o_teleop.protocol.messages import Failure, Listening, Message, Preview
from p3o_teleop.utils.processes import Child, Ended

Expected = TypeVar("Expected", bound=Message)

_KEY_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH
_NO_HANDSHAKE = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_BROKEN = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
_POLL_MS = 100
_HANDSHAKE_TRIES = 3
_PROBE_SECONDS = 2
_PAIR_AGAIN = "run `p3o serve --bind` there, and use the pairing line that it prints"


class UnreachableError(P3OError):
    """The request may or may not have arrived, and is worth repeating."""


class RefusedError(P3OError):
    """The trainer answered, and the answer was no."""


class KeyRefusedError(P3OError):
    """One end does not know the other's key."""


class ClosedError(UnreachableError):
    """The job has to be opened again."""


class HandshakeError(UnreachableError):
    """The connection was closed during the handshake, by the trainer or by something in between."""


class TrainerFailedError(UnreachableError):
    """An embedded trainer has exited, and will not come back by itself."""


class DeferredError(P3OError):
    """The trainer cannot do it now, and may later."""


class Channel:
    """A connection for one thread. It connects on first use, and again after any failure."""

    def __init__(
        self,
        address: Callable[[], Address],
        keys: KeyPair,
        stop: threading.Event,
        on_preview: Callable[[Preview], None] = lambda _: None,
        trainer_key: Callable[[str], bytes] = trainer_key,
    ) -> None:
        self._address, self._keys, self._stop, self._on_preview = address, keys, stop, on_preview
        self._trainer_key = trainer_key
        self._sockets: tuple[zmq.Socket[bytes], zmq.Socket[bytes]] | None = None
        self._number = messages.PUSHED

    def ask(self, request: Message, expected: type[Expected], timeout: float = 20) -> Expected:
        """Send a request and return its reply.

        A trainer that has another key cannot decrypt the handshake, so it closes the connection,
        just as a broken tunnel does. The key is blamed only if that repeats while a ZeroMQ server
        is answering at the address.
        """
        for _ in range(_HANDSHAKE_TRIES):
            try:
                return self._ask(request, expected, timeout)
            except HandshakeError:
                if self._stop.is_set() or not _greets(self._address()):
                    raise
        raise KeyRefusedError(f"the trainer at {self._address()} has an unknown key; {_PAIR_AGAIN}")

    def _ask(self, request: Message, expected: type[Expected], timeout: float) -> Expected:
        self._number += 1
        try:
            self._connect()[0].send(messages.encode_envelope(self._number, request), zmq.NOBLOCK)
        except zmq.ZMQError as error:
            self.close()
            raise UnreachableError(f"cannot connect to {self._address()}: {error}") from None
        match reply := self.listen(timeout):
            case None:
                self.close()
                raise UnreachableError(f"{self._address()} does not answer")
            case messages.Closed():
                raise ClosedError("the trainer has restarted")
            case messages.Refusal(reason, lasting):
                raise RefusedError(reason) if lasting else DeferredError(reason)
        if not isinstance(reply, expected):
            raise RefusedError(f"the trainer sent an unexpected reply, {type(reply).__name__}")
        return reply

    def listen(self, seconds: float) -> Message | None:
        """Forward previews until the reply to the last request arrives or the time is up."""
        socket, monitor = self._connect()
        poller = zmq.Poller()
        poller.register(socket, zmq.POLLIN)
        poller.register(monitor, zmq.POLLIN)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not self._stop.is_set():
            ready = dict(poller.poll(min(1 + int(1000 * left), _POLL_MS)))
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
            envelope = messages.decode_envelope(data)
            message: Message = messages.decode_body(envelope, messages.Reply)
        except messages.MalformedError as error:
            raise RefusedError(str(error)) from None
        if isinstance(message, Preview):
            self._on_preview(message)
        return message if envelope.number == self._number else None

    def _failure(self, event: int) -> P3OError:
        trainer = f"the trainer at {self._address()}"
        if event & _KEY_REFUSED:
            return KeyRefusedError(f"{trainer} does not allow this key; {_PAIR_AGAIN}")
        if event & _NO_HANDSHAKE:
            return HandshakeError(
                f"the connection to {self._address()} closed before a trainer answered; "
                "check that the trainer, and any tunnel to it, is running"
            )
        return UnreachableError(f"there is no connection to {trainer}")

    def _connect(self) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes]]:
        if self._sockets is None:
            address = self._address()
            server_key = self._trainer_key(str(address))
            socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
            socket.curve_publickey, socket.curve_secretkey = self._keys
            socket.curve_serverkey = server_key
            socket.maxmsgsize = messages.REPLY_BYTES_LIMIT
            socket.ipv6 = address.is_ipv6
            self._sockets = (
                socket,
                socket.get_monitor_socket(_KEY_REFUSED | _NO_HANDSHAKE | _BROKEN),
            )
            socket.connect(f"tcp://{address}")
        return self._sockets


def _greets(address: Address) -> bool:
    """Whether a ZeroMQ server is there. It opens each connection with the byte 0xFF."""
    try:
        with create_connection(address, _PROBE_SECONDS) as probe:
            return probe.recv(1) == b"\xff"
    except OSError:
        return False


class StartingError(UnreachableError):
    """An embedded trainer is not listening yet."""


class Trainer(Protocol):
    closing_seconds: float
    """How long a closing link keeps sending. The rest stays in the store for next time."""

    def address(self) -> Address: ...

    def revive(self) -> None: ...

    def close(self) -> None: ...


class Standalone:
    """A `p3o serve` that runs independently of this process."""

    closing_seconds = float("inf")

    def __init__(self, address: Address) -> None:
        self._address = address

    def address(self) -> Address:
        return self._address

    def revive(self) -> None:
        pass

    def close(self) -> None:
        pass


class Embedded:
    """A `p3o serve` child process, which saves and exits when this process does."""

    closing_seconds = 2.0

    def __init__(self, *options: str) -> None:
        self._command = ["p3o_teleop", "serve", "--embedded", *options]
        self._start()

    def address(self) -> Address:
        match self._heard:
            case Listening(port):
                return Address(LOOPBACK, port)
            case Failure(reason):
                raise TrainerFailedError(reason)
            case Ended() as ended:
                raise TrainerFailedError(f"the trainer {ended}; resume training to start it again")
        raise StartingError("launching the trainer")

    def require_start(self) -> None:
        """Wait until the trainer has checked its options, and raise if it refused them."""
        while self._heard is None:
            time.sleep(0.02)
        if isinstance(self._heard, Failure):
            self.close()
            raise BadInputError(self._heard.reason)

    def revive(self) -> None:
        if isinstance(self._heard, Failure | Ended):
            self._start()

    def close(self) -> None:
        self._child.close()

    def _start(self) -> None:
        self._heard: Listening | Failure | Ended | None = None
        self._child = Child(self._command, Listening | Failure, self._on_message)

    def _on_message(self, message: Listening | Failure | Ended) -> None:
        if not isinstance(self._heard, Failure):
            self._heard = message
