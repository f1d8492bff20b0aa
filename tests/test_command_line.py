"""What all commands have in common."""

import os
import re
import subprocess
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from p3o_teleop.cli import COMMANDS, main
from p3o_teleop.cli.arguments import parse
from p3o_teleop.utils.processes import P3O
from tests.commands import p3o

ROOT = Path(__file__).parents[1]


def test_the_version_is_the_changelogs_newest(capsys):
    main(["--version"])
    newest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[1]
    assert capsys.readouterr().out == f"p3o-teleop {newest}\n"


def test_a_pipe_gets_plain_utf_8_whatever_the_code_page(tmp_path):
    (tmp_path / "look.toml").write_text('name = "夜"', "utf-8")
    result = p3o(
        "variants", tmp_path / "look.toml", env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert "夜" in result.stdout, result.stderr
    assert "\x1b" not in result.stdout


def test_a_tilde_that_the_shell_left_means_the_home_folder(tmp_path, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    main(["variants", "env6", "--out=~/look.png"])
    assert list(tmp_path.rglob("*.png")) == [tmp_path / "home" / "look.png"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as exited:
        main([command, "--help"])
    assert exited.value.code == 0
    assert f"p3o {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval source --trakcs 3", 'did you mean "--tracks"'),
        ("drive --varient=env1", 'did you mean "--variant"'),
        ("data list laps --jsno", 'did you mean "--json"? (see p3o data list --help)'),
        ("data lst laps", 'did you mean "list"'),
        ("eval source --engine fsat", 'did you mean "fast"'),
        ("experiment", "give FILE and --out"),
        ("data list a b", 'unexpected argument "b"'),
        ("experiment a --out", "--out needs a value"),
        ("experiment a --out b --workers two", "--workers has an invalid value; it takes INT"),
        ("--version --json", "takes no other arguments"),
    ],
)
def test_a_mistake_gets_one_line_with_the_fix(command, message, capsys):
    with pytest.raises(SystemExit) as exited:
        main(command.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert exited.value.code == 2
    assert message in line


def test_help_before_a_command_describes_that_command(capsys):
    with pytest.raises(SystemExit):
        main(["help", "experiment"])
    assert "--scheduler" in capsys.readouterr().out


def test_bash_completes_a_subcommand():
    script = (
        p3o("completion", "bash").stdout
        + """
        COMP_WORDS=(p3o data ver); COMP_CWORD=2
        $(complete -p p3o | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${COMPREPLY[@]}"
    """
    )
    result = subprocess.run(["bash"], input=script, capture_output=True, encoding="utf-8")
    assert result.stdout.split() == ["verify"]


@given(st.lists(st.lists(st.sampled_from(["a", "b=c", "Zoë B"]), min_size=1), min_size=1))
def test_a_list_may_be_given_in_parts_and_none_is_lost(parts):
    def command(store: str, /, only: tuple[str, ...] = (), json: bool = False):
        return store, only, json

    arguments = [
        "laps",
        "--only=-first",
        "--json",
        *(w for part in parts for w in ("--only", *part)),
    ]
    assert parse(command, "p3o", arguments)() == ("laps", ("-first", *chain(*parts)), True)


def test_a_closed_pipe_is_not_reported():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        result = subprocess.run([*P3O, "variants", "--json"], stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")
