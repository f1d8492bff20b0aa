"""The product as a newcomer gets it."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from itertools import chain
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from p3o_datasets import open_store
from tests.commands import p3o, read_only

ROOT = Path(__file__).parents[1]
PACKAGES = "p3o_teleop", "p3o_recorder", "p3o_trainer", "p3o_datasets"


def install_wheel(folder):
    """Into a new environment, which borrows this one's dependencies and nothing of the checkout."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    venv.create(folder, symlinks=os.name == "posix")
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    python = shutil.which("python", path=paths["scripts"])
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*pip, *folder.glob("*.whl")], check=True, capture_output=True)
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return shutil.which("p3o", path=paths["scripts"]), Path(paths["purelib"])


def test_the_wheel_runs_the_demo_read_only_in_folders_with_spaces_and_accents(tmp_path):
    installed, work, home = (tmp_path / name for name in ("mes paquets é", "l'été 2", "Zoë B"))
    command, site = install_wheel(installed)
    work.mkdir()
    assert {file.parent.name for file in site.glob("*/py.typed")} == set(PACKAGES)

    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    environment.pop("PYTHONPATH", None)
    with read_only(installed) as prefix:
        demo = [*prefix, command, "demo", "--json"]
        result = subprocess.run(demo, cwd=work, env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    report = json.loads(result.stdout)
    assert report["score_before"] < 300 < 850 < report["score_after"]
    assert report["previews"] > 0
    assert [episode.driver for episode in open_store(report["store"])] == ["scripted"]
    with Image.open(report["gif"]) as gif, Image.open(report["curve"]) as curve:
        assert gif.n_frames > 25
        assert curve.size == (1280, 720)
    if os.name == "posix":
        assert any(home.rglob("*.nbi")), "the compiled simulator was not kept"


def test_the_torch_script_accepts_the_last_release_for_macos_13(monkeypatch):
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "run", run)
    runpy.run_path(ROOT / "scripts" / "install_torch.py")
    ((*_, requirement),) = commands
    assert "2.11.0" in Requirement(requirement).specifier


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    wanted = chain(project["dependencies"], *extras, ["box2d"])  # which Gymnasium's extra brings
    declared = {canonicalize_name(Requirement(each).name) for each in wanted}
    graph = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)
    imported = {name.partition(".")[0] for name in graph.modules}
    providers = metadata.packages_distributions()
    for name in imported - {*PACKAGES, *sys.stdlib_module_names}:
        assert declared & set(map(canonicalize_name, providers.get(name, [name]))), name


def test_the_doctor_names_each_fault_and_its_fix_in_plain_text(tmp_path):
    (tmp_path / "pygame-2.6.1.dist-info").mkdir()
    (tmp_path / "pygame-2.6.1.dist-info" / "METADATA").write_text("Name: pygame\nVersion: 2.6.1")
    (tmp_path / "Box2D.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NO_COLOR": "1"}
    result = p3o("doctor", "--folder", tmp_path / "Box2D.py" / "laps", env=environment)
    assert result.returncode == 1
    assert result.stderr == "p3o: faults in: pygame, Box2D, display, folder\n"
    assert "pip uninstall -y pygame && pip install --force-reinstall pygame-ce" in result.stdout
    assert "\x1b" not in result.stdout
