"""The manual's tables, against the results that are committed."""

import re
from pathlib import Path

import pytest

from p3o_trainer.experiments import tables
from p3o_trainer.experiments.results import ResultsFolder

ROOT = Path(__file__).parents[2]


def rows_of(experiment):
    grids, unfinished = ResultsFolder(ROOT / "experiments" / "results" / experiment).read()
    assert not unfinished
    return [tables.arrange(results) for results in grids.values()]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8").replace("**", "").replace("−", "-")


def test_the_papers_page_has_the_reports_tables():
    own_steps, methods = rows_of("paper")
    for table in (
        *map(tables.score_table, (own_steps, methods)),
        tables.convergence_table(own_steps),
    ):
        assert table in page("paper.md")


@pytest.mark.parametrize("experiment", ["corrections", "seasons"])
def test_the_corrections_page_has_the_reports_laps(experiment):
    text = "".join(map(tables.laps_table, rows_of(experiment)))
    shares = re.findall(r"\d+% \(\d+% to \d+%\)", text)
    assert shares and [each for each in shares if each not in page("corrections.md")] == []


@pytest.mark.parametrize("experiment", ["offline", "mixed", "people", "ablation", "step2"])
def test_the_results_page_has_the_reports_scores(experiment):
    scores = [re.findall(r"-?\d+ ± \d+", tables.score_table(rows)) for rows in rows_of(experiment)]
    assert all(scores)
    assert [each for grid in scores for each in grid if each not in page("results.md")] == []
