"""The trainer's socket: it authenticates clients, pairs new ones and decodes requests."""

import errno
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import Invitation, KeyPair, digest, keys_folder, own_keys, write_key
from p3o_teleop.protocol.messages import Message
from p3o_trainer.service.display import Display

QUEUE_LIMIT = 64
"""Messages held for each connection, in each direction."""


class Client(NamedTuple):
    route: bytes
    key: bytes
    """The public key that the handshake verified."""
    number: int
    paired_as: str | None = None
    """The digest of the key, or None if the client is the trainer's own user."""


def reserve(address: Address) -> Address:
    """Check that the address can be listened on, before anything is written, and resolve it."""
    family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
    try:
        with socket.create_server(address, family=family) as probe:
            return Address(probe.getsockname()[0], address.port)
    except (OSError, UnicodeError, TypeError) as error:
        raise _cannot_listen(address, error) from None


def _cannot_listen(address: Address, error: Exception) -> BadInputError:
    cause = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
    if getattr(error, "errno", None) == errno.EADDRINUSE:  # which Windows words obscurely
        cause = "the port is in use"
    return BadInputError(
        f"cannot listen on {address}: {cause}; give --bind a free port on this machine"
    )


class AuthSocket:
    """Yields only well-formed requests from allowed keys, and answers pairing requests itself."""

    def __init__(self, address: Address, display: Display) -> None:
        self._display, self._keys = display, own_keys()
        self._invitation: Invitation | None = None
        self._context = zmq.Context()
        self._context.linger = 0
        # libzmq asks this socket about each handshake: https://rfc.zeromq.org/spec/27
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._router = router = self._context.socket(zmq.ROUTER)
        router.curve_server, router.curve_secretkey = True, self._keys.secret
        router.zap_domain, router.zap_enforce_domain = b"p3o", 1
        router.maxmsgsize = messages.REQUEST_BYTES_LIMIT
        router.sndhwm = router.rcvhwm = QUEUE_LIMIT
        router.handshake_ivl = 10_000
        router.tcp_keepalive, router.tcp_keepalive_idle = 1, 60
        router.ipv6 = address.is_ipv6
        try:
            router.bind(f"tcp://{address}")
        except zmq.ZMQError as error:
            self.close()
            raise _cannot_listen(address, error) from None
        self.address = Address.parse(router.getsockopt_string(zmq.LAST_ENDPOINT))
        self.sockets = self._zap, self._router

    def invite(self) -> None:
        """Print a new pairing line. The previous one stops working."""
        self._invitation = Invitation(self._keys.public, KeyPair.new())
        self._display.pairing_line(self._invitation, self.address)

    def requests(self) -> Iterator[tuple[Client, messages.JobRequest]]:
        """Yield waiting requests, up to a limit so that a flood cannot block the event loop."""
        for _ in range(QUEUE_LIMIT):
            if self._zap.poll(0):
                self._authenticate(self._zap.recv_multipart())
            if not self._router.poll(0):
                return
            route, frame, *extra = self._router.recv_multipart(copy=False)
            client = Client(route.bytes, bytes.fromhex(str(frame.get("User-Id"))), messages.PUSHED)
            try:
                envelope = messages.decode_envelope(b"" if extra else frame.bytes)
                client = client._replace(number=envelope.number)
                request = messages.decode_body(envelope, messages.Request)
            except messages.MalformedError as error:
                self._refuse(client, str(error))
                continue
            if isinstance(request, messages.Pair):
                self._pair(client, request)
            elif self.allows(client.key):
                is_own = client.key == self._keys.public
                yield client._replace(paired_as=None if is_own else digest(client.key)), request
            else:
                self._refuse(client, "the trainer no longer allows this key; pair again")

    def allows(self, key: bytes) -> bool:
        """Check a key on every request, so that revoking it affects open connections too."""
        return key == self._keys.public or _allowed_key_file(key).exists()

    def reply(self, client: Client, message: Message) -> None:
        self.send(client.route, messages.encode_envelope(client.number, message))

    def send(self, route: bytes, data: bytes) -> None:
        """Send without blocking. A client that has left or fallen behind misses the message."""
        with suppress(zmq.Again):
            self._router.send_multipart([route, data], zmq.NOBLOCK)

    def close(self) -> None:
        self._context.destroy()

    def _invited(self, key: bytes) -> bool:
        return self._invitation is not None and key == self._invitation.guest.public

    def _authenticate(self, question: list[bytes]) -> None:
        version, number, _domain, peer, _route, mechanism, key = question
        known = mechanism == b"CURVE" and (self.allows(key) or self._invited(key))
        if not known:
            self._display.refused(f"an unknown key from {peer.decode()}")
        verdict = b"200" if known else b"400"
        self._zap.send_multipart([version, number, verdict, b"", key.hex().encode(), b""])

    def _pair(self, client: Client, request: messages.Pair) -> None:
        if not self._invited(client.key):
            self._refuse(client, "this pairing code has been used; take the newest line")
            return
        path = _allowed_key_file(request.key)
        try:
            write_key(path, request.key, f"Lets {request.machine!r} use this user's trainers.")
        except OSError as error:
            self._refuse(client, f"the trainer cannot save the key: {error.strerror}")
            return
        self.reply(client, messages.Done())
        self._display.log(f"paired with {request.machine}; to end its access, delete {path}")
        self.invite()

    def _refuse(self, client: Client, reason: str) -> None:
        self._display.refused(reason)
        self.reply(client, messages.Refusal(reason))


def _allowed_key_file(key: bytes) -> Path:
    return keys_folder() / "allowed" / f"{digest(key)}.key"
