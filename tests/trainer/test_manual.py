"""Runs the manual's commands and examples."""

import re
import runpy
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from p3o_teleop.cli import COMMANDS, main
from p3o_teleop.errors import BadInputError, TooLowError
from p3o_trainer import load_policy, transfer
from p3o_trainer.runs import Run
from p3o_trainer.service.scheduler import RunViewer

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def follow(page):
    """Save each TOML block under the name in its first line, and run the others in order."""
    variables = {}
    text = (ROOT / "docs" / page).read_text("utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "python":
            exec(code, variables)
        else:
            for line in code.splitlines():
                main(shlex.split(line)[1:])
    return variables


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_gives_the_scores_that_it_says(capsys):
    follow("tutorial.md")
    at_home, lost, taught = map(float, re.findall(r"^(\S+) ± ", capsys.readouterr().out, re.M))
    assert lost < 0 < 900 < min(at_home, taught)
    assert Path("snow.png").exists()


def test_the_variant_and_experiment_pages_make_their_files():
    follow("variants.md")
    follow("experiments.md")
    assert Path("night.png").exists()
    assert "p3o-repaint-step1" in Path("results/report.md").read_text("utf-8")


def test_the_python_page_scores_what_evaluate_does(store):
    variables = follow("python.md")
    assert variables["score"] == variables["scores"].scores[0] > 850
    assert variables["frames"].shape == (64, 96, 96, 3)


def test_a_users_method_runs_its_own_stage(store):
    method = f"{ROOT / 'examples' / 'own_method.py'}:method"
    with suppress(TooLowError):  # The budget is too small for this method to drive.
        transfer(store, "run", method=method, frames=8000)
    run = Run.open("run")
    assert load_policy("run").agent.kind == "plain"
    assert [*dict.fromkeys(each.stage for each in run.metrics())] == ["source", "match", "tune"]


def test_a_stable_baselines_policy_is_prompted_and_stays_frozen(store, monkeypatch):
    example = str(ROOT / "examples" / "sb3_source.py")
    monkeypatch.setattr(sys, "argv", [example, "1"])
    theirs = runpy.run_path(example, run_name="__main__")["source"]().network.state_dict()
    source, settings = f"{example}:source", {"updates": 1, "num_envs": 2, "Align.updates": 20}
    with pytest.raises(TooLowError):  # The source was trained for only one rollout.
        transfer(store, "run", source=source, frames=8000, settings=settings)
    run = Run.open("run")
    assert run.metrics()[-1].stage == "step 2"

    ours = load_policy(run.latest, source).agent.foreign.network.state_dict()
    assert all(ours[name].equal(weight) for name, weight in theirs.items())
    with pytest.raises(BadInputError, match="--source"):
        load_policy(run.path)
    with pytest.raises(BadInputError, match="give that option again"):
        RunViewer(run.path)


def test_the_notebook_runs():
    notebook = nbformat.read(ROOT / "examples" / "quickstart.ipynb", 4)
    outputs = [
        each
        for cell in NotebookClient(notebook).execute().cells
        for each in cell.get("outputs", ())
    ]
    assert {"image/png", "image/gif"} <= {kind for each in outputs for kind in each.get("data", ())}
    assert re.search(r"before -\d+, after 9\d\d", "".join(each.get("text", "") for each in outputs))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_exist(page):
    text = page.read_text("utf-8")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    assert set(re.findall(r"(?:`|^ *)p3o ([a-z]+)", text, re.M)) <= set(COMMANDS)
