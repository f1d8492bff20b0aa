"""A workspace and keys that version 0.1.0 wrote."""

import shutil
from contextlib import closing
from pathlib import Path, PurePosixPath

from benchmarks.faults.rig import VARIANT
from p3o_recorder.link.sender import job_name
from p3o_teleop.protocol.address import Address
from p3o_teleop.protocol.auth import trainer_key
from p3o_teleop.protocol.messages import Plan
from p3o_trainer.service.jobs import Job
from tests.test_stored_formats import FORMAT_1

RUN = "20270102-190451-p3o-repaint-step1-37799d"


def test_a_job_comes_back_to_its_episodes_and_its_run(tmp_path):
    folder = tmp_path / "jobs" / "job"
    shutil.unpack_archive(FORMAT_1 / "store.zip", folder / "store")
    shutil.copy(Path(__file__).with_name("stored") / "job-0.1.0.json", folder / "job.json")
    shutil.copytree(FORMAT_1 / "run", tmp_path / "runs" / RUN)
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan("p3o-repaint-step1", seconds=2, frames=20_000))
        assert (job.run.name, job.record.variant) == (RUN, VARIANT)
        assert [each.frames for each in job.copy.contents.episodes.values()] == [60]


def test_a_store_keeps_the_name_of_its_job():
    assert job_name("0" * 32, PurePosixPath("/laps"), VARIANT) == "af17c91a488551247bc8164f"


def test_a_paired_trainer_is_still_known(tmp_path, monkeypatch):
    monkeypatch.setenv("P3O_HOME", str(tmp_path))
    path = tmp_path / "keys" / "trainers" / "10b84267f2fb4f4d1ad4c833.key"
    path.parent.mkdir(parents=True)
    path.write_text(f"{bytes(range(32)).hex()}\nThe trainer at lab:5730.\n")
    assert trainer_key(str(Address("lab", 5730))) == bytes(range(32))
