"""Where a trainer listens."""

import re
from typing import NamedTuple

from p3o_teleop.errors import BadInputError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 5730

_FORM = re.compile(
    r"(?:tcp://)?(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<host>\w[\w.-]*|\*))(?::(?P<port>\d{1,5}))?/?",
    re.ASCII,
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> "Address":
        """Read `host:port`, `[IPv6]:port` or either after `tcp://`."""
        if form := _FORM.fullmatch(text.strip().lower()):
            port = int(form["port"]) if form["port"] else default_port
            if port is not None and port < 2**16:
                return cls(form["v6"] or form["host"].replace("*", "0.0.0.0"), port)
        raise BadInputError(
            f"{text!r} is not an address; write HOST:PORT, as in {LOOPBACK}:{DEFAULT_PORT}"
        )

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"
