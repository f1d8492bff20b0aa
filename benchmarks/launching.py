"""Runs `p3o` and measures its time and memory, on Linux or macOS."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from p3o_teleop.utils.processes import P3O


class Launch(NamedTuple):
    output: bytes
    seconds: float
    megabytes: float
    """The peak memory of its largest process."""


def megabytes_of(usage):
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def launch(*arguments, check=True, checkout=None):
    """`checkout` is a folder with another version of the project, to run in place of this one."""
    environment = dict(os.environ)
    if checkout:
        packages = (Path(checkout, name) for name in ("", "recorder", "trainer", "datasets"))
        environment["PYTHONPATH"] = os.pathsep.join(map(str, packages))
    command = [*P3O, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert not (check and status), f"p3o {arguments[0]} failed"
    return Launch(output, time.perf_counter() - started, megabytes_of(usage))
