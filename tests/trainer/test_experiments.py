import csv
import os
import signal
import threading
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import METHOD_NAMES
from p3o_trainer.experiments.report import write_report
from p3o_trainer.experiments.results import ResultsFolder
from p3o_trainer.experiments.running import CellCounts, run_experiment
from tests.commands import p3o_json

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
SMALL = """
methods = ["ppo-ft", "p3o-repaint-step1"]
variants = "env2"
seeds = [0, 1]
driving = "quarter"
frames = 5000
tracks = 1
"""
OWN_METHOD = """
from p3o_trainer.algos.stage import Stage
from p3o_trainer.methods import Method

def broken():
    return Method(stages=(Stage(name="unwritten", updates=1),), needs_demonstrations=False)
"""


def write(tmp_path, text):
    (tmp_path / "grid.toml").write_text(text)
    return tmp_path / "grid.toml"


def results_in(folder):
    (results,) = ResultsFolder(folder).read()[0].values()
    return results


def test_the_smoke_grid_runs_and_reports_every_method(tmp_path):
    counts = p3o_json("experiment", EXPERIMENTS / "smoke.toml", "--out", tmp_path, "--workers", 1)
    assert counts == {"finished": len(METHOD_NAMES), "skipped": 0, "failed": 0}
    files = p3o_json("report", tmp_path)["files"]
    assert [Path(file).name for file in files] == ["report.md", "results.csv", "curves-1.png"]
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert {row["method"] for row in rows} == set(METHOD_NAMES)
    assert max(int(row["target_frames"]) for row in rows) <= int(rows[0]["frames"])


def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path):
    grid = write(tmp_path, SMALL + "settings = { updates = 2 }")
    assert run_experiment(grid, tmp_path / "local", workers=1) == CellCounts(finished=4)

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            while not (busy := [name for name, tasks in client.processing().items() if tasks]):
                time.sleep(0.05)
            os.kill(pids[busy[0]], signal.SIGKILL)
            killed.append(busy[0])

        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        counts = run_experiment(grid, tmp_path / "cluster", cluster.scheduler_address)
    assert killed
    assert counts == CellCounts(finished=4)

    def essence(folder):
        return [
            (each.cell, each.outcome.scores, [point.score for point in each.outcome.curve])
            for each in results_in(folder)
        ]

    assert essence(tmp_path / "cluster") == essence(tmp_path / "local")


def test_only_changed_cells_run_again_and_a_failure_stops_no_other(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_METHOD)
    text = (
        'variants = "env2"\nframes = 5000\ntracks = 1\nmethods = ["mine.py:broken", "zero-shot"]\n'
    )
    out = tmp_path / "out"
    assert run_experiment(write(tmp_path, text), out, workers=1) == CellCounts(finished=1, failed=1)
    changed = text.replace('"mine.py:broken", ', "").replace("tracks = 1", "tracks = [1, 2]")
    assert run_experiment(write(tmp_path, changed), out, workers=1) == CellCounts(
        finished=1, skipped=1
    )
    assert [len(result.outcome.scores) for result in results_in(out)] == [1, 2]
    assert "zero-shot, tracks 2" in write_report(out)[0].read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("wrong", "right", "message"),
    [
        ("ppo-tf", "ppo-ft", 'did you mean "ppo-ft"'),
        ("evn2", "env2", 'did you mean "env2"'),
        ("trakcs", "tracks", 'did you mean "tracks"'),
        ("[]", "[0, 1]", "check its lists"),
        ("frames = 500\n#", "frames", "too few"),
    ],
)
def test_a_mistake_is_refused_before_any_cell_starts(tmp_path, wrong, right, message):
    with pytest.raises(BadInputError, match=message):
        run_experiment(write(tmp_path, SMALL.replace(right, wrong)), tmp_path / "out")
    assert not (tmp_path / "out").exists()
