"""Files that were written in each format version. They are never made again, and must open."""

import json
import shutil
from contextlib import closing
from pathlib import Path

from p3o_datasets import Range, open_store
from p3o_datasets.store.schema import FORMAT_VERSION
from p3o_datasets.store.verification import verify
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import evaluate
from p3o_trainer.experiments.results import EXPERIMENT_FORMAT
from p3o_trainer.policy_files import SHIPPED_SOURCE, load_agent, pack, unpack
from p3o_trainer.policy_files.native import POLICY_FORMAT
from p3o_trainer.rounds import read_rounds
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import RUN_FORMAT, Run

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


def test_a_store_of_format_1_opens_whole_and_drives_as_it_did():
    store = open_store(FORMAT_1 / "store.zip")
    (episode,) = store
    assert (episode.variant, episode.driver_name) == (BUILT_IN["env6"], "Zoë")
    assert episode.observations.shape == (61, 96, 96, 3)
    assert episode.labels.ranges == (Range(5, 20, "bad", "idle"),)
    assert [finding.status for finding in verify(store)] in (["ok"], ["drifted"])


def test_a_run_of_format_1_has_its_curve_and_a_policy_that_laps():
    run = Run.open(FORMAT_1 / "run")
    assert (run.variant, run.config.frames, len(run.record.snapshots)) == (
        BUILT_IN["env6"],
        20_000,
        1,
    )
    assert run.metrics()[0].score < 0 < 900 < run.metrics()[-1].best
    assert evaluate(run.path, tracks=4, engine="fast").mean > 900


def test_a_run_of_format_1_resumes_with_its_settings_under_their_new_names(tmp_path):
    path = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    record = json.loads((path / "run.json").read_text())
    record["config"]["settings"] = {"cars": 4, "Reinforce.smoothing": 0.8, "Imitate.minibatch": 8}
    (path / "run.json").write_text(json.dumps(record))
    # The sample has no source or checkpoint. This is a checkpoint's header as 0.1.0 wrote it.
    spent = {"seconds": 3.9, "frames": 16_886}
    header = {"spent": spent, "lessons": 1, "stage": 3, "spent_before_stage": spent}
    header |= dict.fromkeys(("seconds_renewed_at", "updates", "updates_scored", "scores"), 0)
    weights = unpack((path / "best.safetensors").read_bytes())[0]
    weights = {f"agent.{name}": weight for name, weight in weights.items()}
    (path / "checkpoint.safetensors").write_bytes(pack(weights, header | {"last_gain": 0}))
    shutil.copy(SHIPPED_SOURCE, path / "source.safetensors")

    with closing(Runner.resume(path)) as runner:
        ppo = runner.method.stages[-1]
        assert (ppo.num_envs, ppo.gae_lambda) == (4, 0.8)
        assert (runner.stage, runner.state.snapshots, runner.best_score > 900) == (
            "step 2",
            1,
            True,
        )


def test_a_run_of_format_2_has_its_hyperparameters_diagnostics_and_rounds():
    run = Run.open(FORMAT_2 / "run")
    assert (run.record.format, run.record.version) == (2, "0.2.0")
    kinds = [stage.kind for stage in run.record.stages]
    assert kinds == ["FitRoad", "FitRoad", "Align", "Align", "PPO"]
    assert run.config.settings["num_envs"] == run.record.stages[-1].settings["num_envs"] == 16
    assert 0 < run.metrics()[-1].stats["entropy"] < 3
    assert [each.episodes for each in read_rounds(run)] == [1]


def test_a_policy_of_format_2_laps_with_its_road_prompt():
    file = FORMAT_2 / "run" / "best.safetensors"
    assert load_agent(file).header.format == 2
    assert evaluate(file, tracks=4, engine="fast").mean > 900


def test_a_run_of_format_2_resumes_where_it_ended(tmp_path):
    path = shutil.copytree(FORMAT_2 / "run", tmp_path / "run")
    shutil.copy(SHIPPED_SOURCE, path / "source.safetensors")
    with closing(Runner.resume(path)) as runner:
        assert runner.finished
        assert runner.best_score == runner.run.metrics()[-1].best > 900


def test_the_samples_include_the_current_version_of_every_format():
    assert FORMAT_VERSION == RUN_FORMAT == POLICY_FORMAT == EXPERIMENT_FORMAT == 2
