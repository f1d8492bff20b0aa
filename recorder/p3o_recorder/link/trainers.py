"""The two kinds of trainer that a link can lead to. Both are `p3o serve`."""

from typing import Protocol

from p3o_recorder.link.channel import UnreachableError
from p3o_teleop.protocol.address import LOOPBACK, Address
from p3o_teleop.protocol.messages import Failure, Listening
from p3o_teleop.utils.processes import Child, Ended


class StartingError(UnreachableError):
    """An embedded trainer is not listening yet."""


class Trainer(Protocol):
    farewell_seconds: float
    """How long a closing link goes on sending. What is left stays in the store for next time."""

    def address(self) -> Address: ...

    def revive(self) -> None: ...

    def close(self) -> None: ...


class Standalone:
    """Somebody else starts and ends it."""

    farewell_seconds = float("inf")

    def __init__(self, address: Address) -> None:
        self._address = address

    def address(self) -> Address:
        return self._address

    def revive(self) -> None:
        pass

    def close(self) -> None:
        pass


class Embedded:
    """A child of this process, which saves and ends when this one does."""

    farewell_seconds = 2.0

    def __init__(self, *options: str) -> None:
        self._command = ["p3o_teleop", "serve", "--embedded", *options]
        self._start()

    def address(self) -> Address:
        match self._heard:
            case Listening(port):
                return Address(LOOPBACK, port)
            case Failure(reason):
                raise UnreachableError(reason)
            case Ended() as ended:
                raise UnreachableError(f"the trainer {ended}; resume starts it again")
        raise StartingError("launching the trainer")

    def revive(self) -> None:
        if isinstance(self._heard, Failure | Ended):
            self._start()

    def close(self) -> None:
        self._child.close()

    def _start(self) -> None:
        self._heard: Listening | Failure | Ended | None = None
        self._child = Child(self._command, Listening | Failure, self._hear)

    def _hear(self, message: Listening | Failure | Ended) -> None:
        if not isinstance(self._heard, Failure):
            self._heard = message
