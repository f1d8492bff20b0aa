"""Runs the manual's commands and examples."""

import inspect
import math
import re
import runpy
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import nbformat
import pytest
from nbclient import NotebookClient

import p3o_trainer
from p3o_teleop.cli import COMMANDS, main
from p3o_teleop.errors import BadInputError, TooLowError
from p3o_trainer import load_policy, transfer
from p3o_trainer.experiments import tables
from p3o_trainer.experiments.results import ResultsFolder
from p3o_trainer.runs import Run
from p3o_trainer.service.scheduler import RunViewer

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES += sorted((ROOT / "docs").glob("*.md"))


def read(page):
    return (ROOT / "docs" / page).read_text("utf-8")


def follow(page):
    """Save each TOML block under the name in its first line, and run the others in order."""
    variables = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", read(page), re.DOTALL):
        if language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "python":
            exec(code, variables)
        else:
            for line in code.splitlines():
                main(shlex.split(line)[1:])
    return variables


def test_the_tutorial_gives_the_scores_that_it_says(capsys):
    follow("tutorial.md")
    at_home, lost, taught = map(float, re.findall(r"^(\S+) ± ", capsys.readouterr().out, re.M))
    assert lost < 300 < 900 < min(at_home, taught)
    assert Path("snow.png").exists()
    assert Path("first-run/fit.png").exists()


def test_the_variant_and_experiment_pages_make_their_files():
    follow("variants.md")
    follow("experiments.md")
    assert Path("night.png").exists()
    assert "p3o-repaint-step1" in Path("results/report.md").read_text("utf-8")


def test_the_python_page_scores_what_evaluate_does(store):
    variables = follow("python.md")
    assert variables["score"] == variables["scores"].scores[0] > 850
    assert variables["images"].shape == (len(variables["actions"]), 96, 96, 3)


@pytest.mark.parametrize("name", p3o_trainer.__all__)
def test_the_python_page_lists_each_functions_arguments(name):
    listed = re.search(rf"^    {name}\((.*?)\)$", read("python.md"), re.M | re.S)[1]
    arguments = inspect.signature(getattr(p3o_trainer, name)).parameters.keys() - {"started"}
    assert set(re.findall(r"(?:^|,)\s*(\w+)", listed)) == arguments


def test_the_papers_page_gives_each_methods_share_of_its_sources_score():
    grids, _ = ResultsFolder(ROOT / "experiments" / "results" / "paper").read()
    own_steps, rows = map(tables.arrange, grids.values())
    rows["p3o, within the paper's steps"] = own_steps["p3o"]
    for method in rows.keys() - {"p3o-step1", "p3o-step2"}:
        ours = fmean(tables.estimate(seeds).mean for seeds in rows[method].values())
        row = f"| {method} | {ours:.0f} | {ours / 937:.0%} |"
        if theirs := tables.PAPER_SCORES.get(method.partition(",")[0]):
            row += f" {fmean(theirs):.0f} | {fmean(theirs) / 816.2:.0%} |"
        assert row in read("paper.md")


def test_a_users_method_runs_its_own_stage(store):
    method = f"{ROOT / 'examples' / 'own_method.py'}:method"
    with suppress(TooLowError):  # The budget is too small for this method to drive.
        transfer(store, "run", method=method, frames=8000)
    run = Run.open("run")
    assert load_policy("run").agent.kind == "plain"
    assert [*dict.fromkeys(each.stage for each in run.metrics())] == ["source", "match", "tune"]


def test_the_example_network_is_trained_and_the_source_stays_frozen(store):
    method = f"{ROOT / 'examples' / 'own_network.py'}:method"
    with suppress(TooLowError):  # The budget is too small for this method to drive.
        transfer(store, "run", method=method, frames=8000, settings={"BC.updates": 80})
    run = Run.open("run")
    losses = [each.loss for each in run.metrics() if each.stage == "imitate"]
    assert losses[-1] < math.log(7 * 3)  # The loss of a uniform policy.
    assert run.metrics()[-1].stage == "tune"
    frozen = load_policy(run.latest, method=method).agent.policy.state_dict()
    source = load_policy().agent.policy.state_dict()
    assert all(frozen[name].equal(weight) for name, weight in source.items())


def test_a_stable_baselines_policy_is_prompted_and_stays_frozen(store, monkeypatch):
    example = str(ROOT / "examples" / "sb3_source.py")
    monkeypatch.setattr(sys, "argv", [example, "1"])
    theirs = runpy.run_path(example, run_name="__main__")["source"]().network.state_dict()
    source = f"{example}:source"
    settings = {"updates": 1, "num_envs": 2, "FitRoad.updates": 3, "Align.updates": 20}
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
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            anchors = {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
            assert anchor in anchors, f"{link}#{anchor}"
    assert set(re.findall(r"(?:`|^ *)p3o ([a-z]+)", text, re.M)) <= set(COMMANDS)
