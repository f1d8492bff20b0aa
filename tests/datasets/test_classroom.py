import csv
import io
import json

import numpy as np
import pytest

from p3o_datasets import Setup, make_episode, open_store
from p3o_teleop.errors import P3OError
from p3o_teleop.sim.track import make_track
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import evaluate
from p3o_trainer.leaderboard import leaderboard
from p3o_trainer.runs import Run
from tests.datasets.laps import fingerprint, made_up, made_up_arrays
from tests.datasets.shell import data, data_json


def test_users_text_stays_text_in_csv(store):
    names = ["=1+1", " @SUM(A1)", "-2+x", "007", "3/4", 'Zoë, "Z"', "two\nlines"]
    for seed, name in enumerate(names):
        store.add(made_up(2, seed, name=name, rewards=np.array([-1.0, -1.5])))
    out = data("list", store.path, "--csv")[1]
    assert out.startswith("\ufeff")
    rows = list(csv.DictReader(io.StringIO(out[1:])))
    expected = ["'=1+1", "' @SUM(A1)", "'-2+x", "'007", "'3/4", 'Zoë, "Z"', "two lines"]
    assert [row["driver"] for row in rows] == expected
    assert (rows[0]["id"], rows[0]["score"]) == (store[0].id, "-2.5")


def driven(name, frames, ending, off_road=0, agent=0):
    poses = np.zeros((frames + 1, 11), np.float32)
    poses[:, :2] = make_track(7).centres[0]
    poses[:off_road, :2] = 300
    drivers = np.array([2] * agent + [0] * (frames - agent), np.uint8)
    setup = Setup(variant=BUILT_IN["env1"], seed=7, driver="human", driver_name=name)
    return make_episode(setup, ending, **made_up_arrays(frames), poses=poses, drivers=drivers)


def test_the_summary_counts_each_drivers_own_driving(store):
    store.add(driven("Ada", 60, "lap", off_road=15))
    store.add(driven("ada", 50, "lap"))
    store.add(driven("Ada", 20, "kept"))
    store.add(driven("Ada", 30, "lap", off_road=10, agent=10))
    store.add(made_up(30, name="Ravi"))
    store.add(broken := made_up(30, name="Ravi"))
    (store.path / "episodes" / broken.id / "drivers" / "c.0").unlink()
    summary = data_json("summary", store.path)
    assert [list(row.values()) for row in summary["drivers"]] == [
        ["Ada", "human", 4, 2, 0.05, 1.0, 10.0],
        ["Ravi", "unknown", 1, 0, 0.01, None, None],
    ]
    assert list(summary["damaged"]) == [broken.id]


def test_emptying_the_bin_says_what_will_go_and_waits_for_a_yes(recorded, tmp_path):
    kept, binned = recorded
    data_json("merge", tmp_path / "backup", recorded.path)
    data_json("delete", recorded.path, binned.id)
    before = fingerprint(recorded.path)
    status, _, err = data("empty-bin", recorded.path)
    assert status == 2 and binned.short_id in err and kept.short_id not in err
    assert fingerprint(recorded.path) == before
    assert data_json("empty-bin", recorded.path, "--yes") == {"removed": [binned.id]}
    assert recorded.ids() == [kept.id] and data_json("verify", recorded.path, "--quick")["ok"]
    data_json("merge", recorded.path, tmp_path / "backup")
    assert open_store(recorded.path)[binned.id].labels.deleted


def test_the_leaderboard_ranks_those_it_can_and_lists_the_rest(store, tmp_path, capsys):
    ada, broken = made_up(260, name="Ada"), made_up(260, name="Broken")
    crawl = np.tile(np.float32([0, 0.001, 0]), (260, 1))
    ravi = made_up(260, variant="env6", name="Ravi/..", actions=crawl)
    short = made_up(20, name="Short")
    for each in ada, broken, ravi, short:
        store.add(each)
    store.edit_labels(ada.id, lambda labels: labels.with_tag("Ravi/.."))
    (store.path / "episodes" / broken.id / "actions" / "c.0.0").unlink()
    options = {"tracks": 2, "engine": "fast"}
    with pytest.raises(P3OError, match="2 drivers could not be ranked"):
        leaderboard(store.path, out=tmp_path / "runs", updates=2, json=True, **options)
    board = json.loads(capsys.readouterr().out)
    assert list(board["failed"]) == ["Broken", "Short"]
    first, second = board["drivers"]
    assert (first["driver"], first["rank"], second["rank"]) == ("Ada", 1, 2)
    assert first["score"] > second["score"]
    assert first["score"] == round(evaluate(first["run"], **options).mean, 1)
    assert ada.id in str(Run.open(tmp_path / "runs" / "1-Ada").record)
    assert ada.id not in str(Run.open(tmp_path / "runs" / "3-Ravi").record)
