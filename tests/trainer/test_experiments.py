import csv
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.options import METHOD_NAMES
from p3o_teleop.utils.plugins import isolated_imports, load_plugin
from p3o_trainer import evaluate
from p3o_trainer.experiments import running, tables, tasks
from p3o_trainer.experiments.grid import plan_grids
from p3o_trainer.experiments.report import write_report
from p3o_trainer.experiments.results import Cell, CellResult, Index, Outcome, ResultsFolder
from p3o_trainer.experiments.running import CellCounts, run_experiment
from p3o_trainer.methods import Method
from tests.commands import p3o_json

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
STORED = Path(__file__).parents[1] / "stored"
ZERO_SHOT = 'methods = "zero-shot"\nvariants = "env2"\nframes = 5000\ntracks = 1\n'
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
PARKED_METHOD = """
from p3o_trainer.methods import Method
from p3o_trainer.nets.agent import Agent

class Parked(Agent):
    def likeliest(self, outputs):
        return 0 * super().likeliest(outputs)

def m():
    return Method(agent=Parked, stages=(), needs_demonstrations=False)
"""


def write(tmp_path, text):
    (tmp_path / "grid.toml").write_text(text)
    return tmp_path / "grid.toml"


@pytest.fixture
def in_process(monkeypatch):
    """Run cells on a thread, which saves importing torch in a new process for each grid."""
    monkeypatch.setattr(running, "process_pool", ThreadPoolExecutor)


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def results_in(folder):
    (results,) = ResultsFolder(folder).read()[0].values()
    return results


def test_the_smoke_grid_runs_and_reports_every_method(tmp_path):
    counts = p3o_json("experiment", EXPERIMENTS / "smoke.toml", "--out", tmp_path, "--workers", 1)
    assert counts == {"finished": len(METHOD_NAMES), "skipped": 0, "failed": 0}
    files = p3o_json("report", tmp_path)["files"]
    names = ["report.md", "results.csv", "scores.csv", "curves.csv", "curves-1.png"]
    assert [Path(file).name for file in files] == names
    rows = read_csv(tmp_path / "results.csv")
    assert {row["method"] for row in rows} == set(METHOD_NAMES)
    assert max(int(row["target_frames"]) for row in rows) <= int(rows[0]["frames"])


def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path, in_process):
    brief = """
    [[grid]]
    methods = "ppo-ft"
    settings = { updates = 2 }
    [[grid]]
    methods = "p3o-repaint-step1"
    settings = { "FitRoad.updates" = 2, "Align.updates" = 2 }
    """
    grid = write(tmp_path, SMALL + brief)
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


def test_only_changed_cells_run_again_and_a_failure_stops_no_other(tmp_path, in_process):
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
        ("seed = 3\nseeds", "seeds", 'both "seed" and "seeds"'),
        ('store = "laps"\ndriving', "driving", "no effect"),
        ('"ppo"', '"p3o-repaint-step1"', '"driving" has no effect on ppo-ft'),
    ],
)
def test_a_mistake_is_refused_before_any_cell_starts(tmp_path, wrong, right, message):
    with pytest.raises(BadInputError, match=message):
        run_experiment(write(tmp_path, SMALL.replace(right, wrong)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def planned(file):
    ((cell,),) = plan_grids(file).values()
    return cell


def write_plugin(folder, tracks):
    """The method's number of selection tracks comes from a module three imports away."""
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text("def method():\n    import helper\n    return helper.METHOD\n")
    (folder / "helper.py").write_text(
        "from p3o_trainer.methods import Method\nfrom parts.outer import TRACKS\n"
        "METHOD = Method(stages=(), needs_demonstrations=False, selection_tracks=TRACKS)\n"
    )
    (folder / "parts" / "outer.py").write_text("from .inner import TRACKS\n")
    (folder / "parts" / "inner.py").write_text(f"TRACKS = {tracks}\n")
    return write(folder, ZERO_SHOT.replace("zero-shot", "mine.py:method"))


def test_a_change_to_a_file_that_a_plugin_imports_runs_its_cells_again(tmp_path, in_process):
    grid, out = write_plugin(tmp_path, 1), tmp_path / "out"
    assert run_experiment(grid, out) == CellCounts(finished=1)
    (tmp_path / "unrelated.py").write_text("")
    assert run_experiment(grid, out) == CellCounts(skipped=1)
    assert planned(write_plugin(tmp_path, 10)).method.selection_tracks == 10
    assert run_experiment(grid, out) == CellCounts(finished=1)


def test_a_plugins_own_agent_is_the_one_that_is_scored(tmp_path, in_process):
    (tmp_path / "mine.py").write_text(PARKED_METHOD)
    run_experiment(write(tmp_path, ZERO_SHOT.replace("zero-shot", "mine.py:m")), tmp_path / "out")
    (parked,) = results_in(tmp_path / "out")
    assert parked.outcome.scores[0] < 0


def test_a_worker_with_no_shared_disk_gets_the_files_that_a_plugin_imports(tmp_path):
    plugin = planned(write_plugin(tmp_path / "laptop", 7)).plugin
    shutil.rmtree(tmp_path / "laptop")
    with isolated_imports():
        assert load_plugin(plugin.install(tmp_path / "worker"), Method).selection_tracks == 7


def test_a_change_to_the_learning_code_changes_every_key(tmp_path, monkeypatch):
    grid = write(tmp_path, ZERO_SHOT)
    before = planned(grid).key
    for name in "p3o_teleop", "p3o_datasets", "p3o_trainer":
        shutil.copytree(tasks.files(name), tmp_path / name, ignore=shutil.ignore_patterns("*.nb?"))
    monkeypatch.setattr(tasks, "files", tmp_path.joinpath)
    monkeypatch.setattr("p3o_trainer.experiments.grid.code_digest", tasks.code_digest.__wrapped__)
    assert planned(grid).key == before
    with (tmp_path / "p3o_trainer" / "algos" / "ppo.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert planned(grid).key != before


def test_a_shared_cell_is_one_seed_and_its_policy_and_scores_can_be_kept(tmp_path, in_process):
    grid, out = write(tmp_path, ZERO_SHOT + "[[grid]]\n[[grid]]\n"), tmp_path / "out"
    assert run_experiment(grid, out) == CellCounts(finished=1)
    assert run_experiment(grid, out, keep_policies=True) == CellCounts(finished=1)
    assert run_experiment(grid, out, keep_policies=True) == CellCounts(skipped=1)
    assert "±" not in write_report(out)[0].read_text("utf-8").partition("### Scores")[2]
    (summary,), (track,) = read_csv(out / "results.csv"), read_csv(out / "scores.csv")
    assert (summary["ci95"], summary["key"]) == ("", track["key"])
    assert round(evaluate(out / summary["policy"], tracks=1).mean, 1) == float(track["score"])


@pytest.mark.parametrize("method", ["zero-shot", "bc"])  # The first task of bc is its lap.
def test_a_cancelled_dask_task_fails_only_its_own_cell(tmp_path, monkeypatch, method):
    text = f'{ZERO_SHOT}[[grid]]\nmethods = "{method}"\n[[grid]]\nseeds = 1\n'
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with (
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        submit, submitted = client.submit, []

        def cancel_the_first(*arguments, **options):
            if submitted:
                return submit(*arguments, **options)
            submitted.append(submit(*arguments, **options, workers=["absent"]))
            threading.Timer(0.2, submitted[0].cancel).start()
            return submitted[0]

        monkeypatch.setattr(client, "submit", cancel_the_first)
        executor = nullcontext((client.get_executor(pure=False), 1))
        monkeypatch.setattr(running, "_executor", lambda *_: executor)
        counts = run_experiment(write(tmp_path, text), tmp_path / "out")
    assert counts == CellCounts(finished=1, failed=1)


def result(scores, **fields):
    outcome = Outcome(list(scores), seconds=1, target_frames=1, repeat=4, curve=[])
    return CellResult(key=str(fields), cell=Cell(**{"variant": "env1"} | fields), outcome=outcome)


@pytest.mark.parametrize(("seed_spread", "track_spread"), [(0, 100), (100, 0), (100, 100)])
def test_the_interval_includes_both_the_seeds_and_the_tracks(seed_spread, track_spread):
    rng = np.random.default_rng(0)
    seeds, tracks = rng.normal(0, seed_spread, 30), rng.normal(500, track_spread, 50)
    standard_error = np.sqrt(seeds.var() / 30 + tracks.var() / 50)
    estimate = tables.estimate([result(tracks + each) for each in seeds])
    assert estimate.ci95 == pytest.approx(1.96 * standard_error, rel=0.05)


def test_the_mean_of_all_variants_is_given_only_for_a_complete_row():
    results = [result([0, 100], variant="fog"), result([800, 900], variant="night")]
    results.append(result([1, 2], variant="fog", method="bc"))
    header, _, complete, partial = tables.score_table(tables.arrange(results)).splitlines()
    assert header.endswith("| night | mean of all |")
    assert complete.endswith("| 450 ± 635 (450) |") and partial.endswith("|  |  |")


def test_the_interquartile_mean_ignores_the_extremes():
    estimate = tables.estimate([result([-100, 900, 910, 1000]), result([0, 920, 930, 990])])
    assert (estimate.mean, estimate.iqm) == (693.75, 915)


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        ({}, True),
        ({"laps": 1}, False),
        ({"frames": 10_000}, False),
        ({"driving": "shuffled"}, False),
        ({"settings": {"updates": 1}}, False),
    ],
)
def test_the_papers_rows_appear_only_on_its_protocol(changes, shown):
    rows = tables.arrange([result([1, 2], **{"method": "p3o", "laps": 4} | changes)])
    assert ("in the paper" in tables.score_table(rows)) == shown


def test_a_partial_last_line_is_dropped_and_other_damage_is_named(tmp_path):
    folder, file = ResultsFolder(tmp_path), tmp_path / "results.jsonl"
    first, second = result([1], seed=0), result([2], seed=1)
    index = Index({"grid": [first.key, second.key]})
    with folder.writing(index):
        folder.add(first)
        folder.add(second)
        with pytest.raises(BadInputError, match="another experiment"), folder.writing(index):
            pass
    file.write_bytes(file.read_bytes()[:-20])
    assert folder.read() == ({"grid": [first]}, 1)
    with folder.writing(index):
        folder.add(second)
    assert folder.read() == ({"grid": [first, second]}, 0)
    file.write_bytes(file.read_bytes().replace(b"outcome", b"\xff", 1))
    with pytest.raises(BadInputError, match="line 2"):
        folder.read()


@pytest.mark.parametrize("sample", ["format-1-experiment", "format-2/experiment"])
def test_stored_results_open_whole_and_their_folder_can_be_run_again(tmp_path, in_process, sample):
    out = shutil.copytree(STORED / sample, tmp_path / "out")
    tuned, zero_shot = results_in(out)
    assert tuned.cell.settings == {"updates": 1, "num_envs": 4}
    assert [point.stage for point in tuned.outcome.curve] == ["source", "PPO"]
    assert zero_shot.outcome.scores == [927.0, 941.5]
    write_report(out)
    assert [row["score"] for row in read_csv(out / "curves.csv")] == ["928.2", "926.1"]

    assert run_experiment(write(tmp_path, ZERO_SHOT), out) == CellCounts(finished=1)
    assert [len(each.outcome.scores) for each in results_in(out)] == [1]
    assert tuned.key in (out / "results.jsonl").read_text("utf-8")
