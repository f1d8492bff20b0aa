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
    methods, steps, _ = rows_of("paper")
    for table in tables.score_table(methods), tables.convergence_table(methods):
        assert table in page("paper.md")
    assert tables.score_table(steps) in page("paper.md")


@pytest.mark.parametrize("experiment", ["offline", "mixed", "people", "ablation"])
def test_the_results_page_has_the_reports_scores(experiment):
    scores = [re.findall(r"-?\d+ ± \d+", tables.score_table(rows)) for rows in rows_of(experiment)]
    assert all(scores)
    assert [each for grid in scores for each in grid if each not in page("results.md")] == []
