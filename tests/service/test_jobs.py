import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from benchmarks.faults.rig import VARIANT, lap
from p3o_datasets import Labels, episode_to_bytes, open_store
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import digest
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.variants import load_variant
from p3o_trainer.config import RunConfig
from p3o_trainer.runner.runner import Runner
from p3o_trainer.service.jobs import Job, RetryLaterError
from p3o_trainer.service.scheduler import RunViewer
from p3o_trainer.service.uploads import StoreCopy


def pieces(data, count=1, labels_of=None):
    step = -(-len(data) // count)
    return [
        messages.Upload(
            "job", digest(data), len(data), start, data[start : start + step], labels_of
        )
        for start in range(0, len(data), step)
    ]


def give(copy, episode):
    copy.take(*pieces(episode_to_bytes(episode)))


@settings(max_examples=15)
@given(st.lists(st.integers(0, 5), max_size=12))
def test_episodes_are_stored_once_however_their_pieces_are_repeated_and_mixed(strays):
    episodes = lap(10), lap(10)
    parts = [part for each in episodes for part in pieces(episode_to_bytes(each), 3)]
    with tempfile.TemporaryDirectory() as folder:
        copy = StoreCopy(Path(folder) / "store", VARIANT)
        for part in [*(parts[index] for index in strays), *parts]:
            copy.take(part)
        stored = open_store(copy.path)
        assert {each.id for each in stored} == {each.id for each in episodes}
        assert all((each.observations == episodes[0].observations).all() for each in stored)


def test_labels_that_arrive_late_do_not_undo_newer_ones(tmp_path):
    copy, episode = StoreCopy(tmp_path / "store", VARIANT), lap(10)
    give(copy, episode)
    for labels in Labels(revision=2, deleted=True), Labels(revision=1, note="older"):
        copy.take(*pieces(msgpack.encode(labels), labels_of=episode.id))
    assert copy.contents.revisions == {episode.id: 2}
    assert (copy.contents.episodes, copy.contents.lap) == (0, None)


def test_a_job_refuses_an_episode_in_another_variant(tmp_path):
    copy = StoreCopy(tmp_path / "store", load_variant("env2"))
    with pytest.raises(BadInputError, match="not in this job's variant"):
        give(copy, lap(10))
    assert not open_store(copy.path).ids()


def test_a_job_keeps_a_run_for_each_plan_and_remembers_which_is_current(tmp_path):
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan())
        first = job.run
        job.follow(Plan("bc"))
        cloned = job.run
        job.restart()
        cloned_again = job.run
        job.follow(Plan("p3o-repaint"))
        assert job.run == first
        job.follow(Plan("bc"))
    assert len({first, cloned, cloned_again}) == 3
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan())
        assert (job.run, job.plan.method) == (cloned_again, "bc")


def test_a_finished_or_failed_job_has_work_again_after_a_new_lap(tmp_path):
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan())
        assert not job.has_work
        for stop in job.finish, lambda data_version: job.fail(data_version, "NaN"):
            give(job.copy, lap(10))
            assert job.has_work
            stop(job.data_version)
            assert not job.has_work
        give(job.copy, lap(10))
        assert job.has_work
        assert not job.failure


def test_two_trainers_in_one_workspace_never_share_a_job(tmp_path):
    with closing(Job(tmp_path, "job", VARIANT)), pytest.raises(RetryLaterError, match="another"):
        Job(tmp_path, "job", VARIANT)


def test_a_shown_run_is_training_just_while_something_has_it_open(tmp_path):
    with closing(Runner.create(tmp_path / "run", VARIANT, RunConfig())):
        viewer = RunViewer(tmp_path / "run")
        assert viewer.status(None).state is State.TRAINING
    viewer.tick()
    assert viewer.status(None).state is State.FINISHED
