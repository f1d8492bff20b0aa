"""Two network namespaces of our own, joined by a wire that is slow, lossy and can be cut.

The wire is a thread between two TUN devices, so it needs no netem. Linux only, as root.
"""

import os
import random
import select
import shutil
import struct
import subprocess
import threading
import time
import uuid
from collections import deque
from contextlib import ExitStack
from pathlib import Path

LAPTOP, WORKSTATION = "192.0.2.1", "192.0.2.2"
"""Reserved for examples, and known only inside the two namespaces."""

_TUN = Path("/dev/net/tun")
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def available():
    if not (shutil.which("ip") and shutil.which("unshare") and os.access(_TUN, os.W_OK)):
        return False
    return (
        subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
    )


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network(ExitStack):
    def __init__(self, delay, loss, seed):
        """`delay` in seconds and `loss` as a share of packets apply in each direction."""
        super().__init__()
        self.cut = False
        self.packets = self.dropped = 0
        self._delay, self._loss, self._random = delay, loss, random.Random(seed)
        self._names = {host: f"p3o{uuid.uuid4().hex[:8]}" for host in (LAPTOP, WORKSTATION)}
        self._closing = threading.Event()

    def __enter__(self):
        thread = threading.Thread(target=self._carry, args=[*map(self._add_host, self._names)])
        thread.start()
        self.callback(thread.join)
        self.callback(self._closing.set)
        return self

    def on(self, host):
        """What to put before a command to run it there."""
        return ["ip", "netns", "exec", self._names[host]]

    def _add_host(self, host):
        import fcntl

        name = self._names[host]
        _ip("netns", "add", name)
        self.callback(_ip, "netns", "delete", name)
        device = os.open(_TUN, os.O_RDWR)
        self.callback(os.close, device)
        fcntl.ioctl(
            device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TUN | _IFF_NO_PI)
        )
        _ip("link", "set", name, "netns", name)
        _ip("-n", name, "address", "add", f"{host}/30", "dev", name)
        _ip("-n", name, "link", "set", name, "up")
        _ip("-n", name, "link", "set", "lo", "up")
        return device

    def _carry(self, one, other):
        in_flight = deque()
        while not self._closing.is_set():
            wait = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else 0.1
            for device in select.select([one, other], [], [], wait)[0]:
                packet = os.read(device, 65536)
                self.packets += 1
                if self.cut or self._random.random() < self._loss:
                    self.dropped += 1
                else:
                    far_end = other if device == one else one
                    in_flight.append((time.monotonic() + self._delay, far_end, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                os.write(*in_flight.popleft()[1:])
