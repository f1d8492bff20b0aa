"""The trainer's one socket, and who may use it."""

import errno
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import wire
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import Invitation, KeyPair, digest, keys_folder, own_keys, write_key
from p3o_teleop.protocol.messages import Message
from p3o_trainer.service.display import Display

QUEUE_LIMIT = 64
"""Messages held for each connection, in each direction."""


class Caller(NamedTuple):
    route: bytes
    key: bytes
    """Its public key, which the handshake proved."""
    number: int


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


class Gate:
    """Lets through only well-formed requests from allowed keys, and deals with pairing itself."""

    def __init__(self, address: Address, display: Display) -> None:
        self._display, self._keys = display, own_keys()
        self._invitation: Invitation | None = None
        self._context = zmq.Context()
        self._context.linger = 0
        # libzmq asks this socket about each handshake: https://rfc.zeromq.org/spec/27
        self._doorman = self._context.socket(zmq.REP)
        self._doorman.bind("inproc://zeromq.zap.01")
        self._router = router = self._context.socket(zmq.ROUTER)
        router.curve_server, router.curve_secretkey = True, self._keys.secret
        router.zap_domain, router.zap_enforce_domain = b"p3o", 1
        router.maxmsgsize = wire.REQUEST_BYTES_LIMIT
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
        self.sockets = self._doorman, self._router

    def invite(self) -> None:
        """Print a pairing line, which takes the place of the last one."""
        self._invitation = Invitation(self._keys.public, KeyPair.new())
        self._display.pairing_line(self._invitation, self.address)

    def requests(self) -> Iterator[tuple[Caller, wire.JobRequest]]:
        """What is waiting, but only so much that a flood cannot hold up the rest of the loop."""
        for _ in range(QUEUE_LIMIT):
            if self._doorman.poll(0):
                self._vet(self._doorman.recv_multipart())
            if not self._router.poll(0):
                return
            route, frame, *extra = self._router.recv_multipart(copy=False)
            caller = Caller(route.bytes, bytes.fromhex(str(frame.get("User-Id"))), wire.PUSHED)
            try:
                envelope = wire.unseal(b"" if extra else frame.bytes)
                caller = caller._replace(number=envelope.number)
                request = wire.contents(envelope, wire.Request)
            except wire.MalformedError as error:
                self._refuse(caller, str(error))
                continue
            if isinstance(request, wire.Pair):
                self._pair(caller, request)
            elif self.allows(caller.key):
                yield caller, request
            else:
                self._refuse(caller, "the trainer no longer allows this key; pair again")

    def allows(self, key: bytes) -> bool:
        """Asked for every request, so that deleting a file ends an open connection's access too."""
        return key == self._keys.public or _allowance(key).exists()

    def reply(self, caller: Caller, message: Message) -> None:
        self.send(caller.route, wire.seal(caller.number, message))

    def send(self, route: bytes, data: bytes) -> None:
        """Never waits: a client that has gone or fallen behind misses it."""
        with suppress(zmq.Again):
            self._router.send_multipart([route, data], zmq.NOBLOCK)

    def close(self) -> None:
        self._context.destroy()

    def _invited(self, key: bytes) -> bool:
        return self._invitation is not None and key == self._invitation.guest.public

    def _vet(self, question: list[bytes]) -> None:
        version, number, _domain, peer, _route, mechanism, key = question
        known = mechanism == b"CURVE" and (self.allows(key) or self._invited(key))
        if not known:
            self._display.refused(f"an unknown key from {peer.decode()}")
        verdict = b"200" if known else b"400"
        self._doorman.send_multipart([version, number, verdict, b"", key.hex().encode(), b""])

    def _pair(self, caller: Caller, request: wire.Pair) -> None:
        if not self._invited(caller.key):
            self._refuse(caller, "this pairing code has been used; take the newest line")
            return
        path = _allowance(request.key)
        try:
            write_key(path, request.key, f"Lets {request.machine!r} use this user's trainers.")
        except OSError as error:
            self._refuse(caller, f"the trainer cannot save the key: {error.strerror}")
            return
        self.reply(caller, wire.Done())
        self._display.log(f"paired with {request.machine}; to end its access, delete {path}")
        self.invite()

    def _refuse(self, caller: Caller, reason: str) -> None:
        self._display.refused(reason)
        self.reply(caller, wire.Refusal(reason))


def _allowance(key: bytes) -> Path:
    return keys_folder() / "allowed" / f"{digest(key)}.key"
