"""The product as a newcomer gets it."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from p3o_datasets import open_store
from p3o_teleop.cli import COMMANDS, main
from tests.commands import p3o

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_demo_from_a_folder_with_spaces_and_accents(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    installed, work = tmp_path / "mes paquets é", tmp_path / "l'été 2"
    zipfile.ZipFile(wheel).extractall(installed)
    work.mkdir()
    packages = {"p3o_teleop", "p3o_recorder", "p3o_trainer", "p3o_datasets"}
    assert {file.parent.name for file in installed.glob("*/py.typed")} == packages

    result = p3o("demo", "--json", cwd=work, env=os.environ | {"PYTHONPATH": str(installed)})
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["score_before"] < 100 < 850 < report["score_after"]
    assert report["previews"] > 0
    assert [episode.driver for episode in open_store(report["store"])] == ["scripted"]
    with Image.open(report["gif"]) as gif, Image.open(report["curve"]) as curve:
        assert gif.n_frames > 25
        assert curve.size == (1280, 720)
    assert any(installed.rglob("*.nbi")), "it ran another copy of the simulator than the wheel's"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as exited:
        main([command, "--help"])
    assert exited.value.code == 0
    assert f"p3o {command}" in capsys.readouterr().out


def test_a_misspelt_option_gets_one_line_with_the_right_one(capsys):
    with pytest.raises(SystemExit) as exited:
        main(["eval", "source", "--trakcs", "3"])
    (line,) = capsys.readouterr().err.splitlines()
    assert exited.value.code == 2
    assert "--tracks" in line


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


def test_the_doctor_names_each_fault_and_its_mend_in_plain_text(tmp_path):
    (tmp_path / "pygame-2.6.1.dist-info").mkdir()
    (tmp_path / "pygame-2.6.1.dist-info" / "METADATA").write_text("Name: pygame\nVersion: 2.6.1")
    (tmp_path / "Box2D.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NO_COLOR": "1", "COLUMNS": "300"}
    result = p3o("doctor", "--folder", tmp_path / "Box2D.py" / "laps", env=environment)
    assert result.returncode == 1
    assert result.stderr == "p3o: faults in: pygame, Box2D, display, folder\n"
    assert "pip uninstall -y pygame" in result.stdout
    assert "\x1b" not in result.stdout
