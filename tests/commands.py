"""Runs `p3o` as a user does."""

import json
import os
import subprocess
from contextlib import contextmanager

from p3o_teleop.utils.processes import P3O


def p3o(*arguments, **options):
    command = [*P3O, *map(str, arguments)]
    options.setdefault("timeout", 300)
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def p3o_json(*arguments, **options):
    result = p3o(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments, **options):
    """The one line with which the command refuses bad input."""
    result = p3o(*arguments, **options)
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    return line


@contextmanager
def read_only(folder):
    """Gives what to put before a command, so that even root cannot write in the folder."""
    modes = {path: path.stat().st_mode for path in (folder, *folder.rglob("*/"))}
    folders = [path for path in modes if path.is_dir() and not path.is_symlink()]
    for path in folders:
        path.chmod(0o555)
    try:
        is_root = os.name == "posix" and os.geteuid() == 0
        yield ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * is_root
    finally:
        for path in folders:
            path.chmod(modes[path])
