"""Files that were written in each format version. They are never made again, and must open."""

from pathlib import Path

from p3o_datasets import Range, open_store
from p3o_datasets.store.verification import verify
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import evaluate
from p3o_trainer.runs import Run

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"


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
