"""Runs `p3o data` through the real command line, but in this process, which is far quicker."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout

from p3o_teleop.cli import main


def data(*arguments):
    """Exit status, stdout and stderr."""
    out, err, status = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(["data", *map(str, arguments)])
        except SystemExit as exit:
            status = exit.code
    out.seek(0)
    return status, out.read(), err.getvalue()


def data_json(*arguments):
    status, out, err = data(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def refusal(*arguments):
    status, _, err = data(*arguments)
    assert status == 2, err
    (line,) = err.splitlines()
    return line
