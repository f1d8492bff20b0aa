"""Runs `p3o` as a user does."""

import json
import subprocess
import sys

P3O = [sys.executable, "-m", "p3o_teleop"]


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
