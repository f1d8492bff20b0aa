import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from benchmarks.faults.rig import VARIANT, lap
from p3o_datasets import episode_to_bytes, open_store
from p3o_datasets.store.labels import Range
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol import messages
from p3o_teleop.protocol.auth import digest
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.variants import load_variant
from p3o_trainer.config import RunConfig
from p3o_trainer.runner.runner import Runner
from p3o_trainer.service.jobs import DiskLimit, Job, RetryLaterError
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


def test_labels_replace_the_copys_even_if_they_are_older(tmp_path, store):
    copy, episode = StoreCopy(tmp_path / "copy", VARIANT), lap(10)
    store.add(episode)
    older = store.edit_labels(episode.id, lambda old: old.with_tag("good"))
    store.edit_labels(episode.id, lambda old: old.with_tag("bad"))
    give(copy, store[episode.id])
    copy.take(*pieces(msgpack.encode(older), labels_of=episode.id))
    assert open_store(copy.path)[episode.id].labels.tags == ("good",)


def test_a_damaged_episode_in_the_copy_is_replaced_when_it_is_sent_again(tmp_path):
    copy, episode = StoreCopy(tmp_path / "copy", VARIANT), lap(10)
    give(copy, episode)
    whole = copy.contents.manifest
    (copy.path / "labels" / f"{episode.id}.json").write_text("damaged")
    copy = StoreCopy(copy.path, VARIANT)
    assert copy.contents.manifest != whole
    assert not copy.contents.episodes
    give(copy, episode)
    assert copy.contents.manifest == StoreCopy(copy.path, VARIANT).contents.manifest == whole


def test_an_episode_with_a_damaged_chunk_is_asked_for_again_and_then_trained_on(tmp_path):
    episode = lap(10)
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan())
        give(job.copy, episode)
        job.finish(job.data_version)
    whole = job.copy.contents.manifest
    (job.copy.path / "episodes" / episode.id / next(episode.info.chunk_keys())).write_text("")
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.copy.find_damage()
        assert job.copy.contents.manifest != whole
        give(job.copy, episode)
        assert job.copy.contents.manifest == whole
        assert job.has_work
    assert (open_store(job.copy.path)[0].observations == episode.observations).all()


def test_a_finished_job_trains_again_when_a_withdrawn_episode_returns(tmp_path):
    episode = lap(10)
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan())
        give(job.copy, episode)
        job.finish(job.data_version)
        job.copy.remove([episode.id])
        job.start(job.data_version)
        give(job.copy, episode)
        assert job.has_work


@pytest.mark.parametrize("withdrawal", ["removed", "marked bad"])
def test_a_run_is_outdated_once_its_frames_are_withdrawn(tmp_path, withdrawal):
    episode = lap()
    with closing(Job(tmp_path, "job", VARIANT)) as job:
        job.follow(Plan())
        give(job.copy, episode)
        with closing(Runner.create(job.run, VARIANT, RunConfig())) as runner:
            runner.set_demonstrations([episode])
        give(job.copy, lap(10))
        assert not job.is_outdated
        if withdrawal == "removed":
            job.copy.remove([episode.id])
        else:
            labels = episode.labels.with_range(Range(100, 150, "bad"))
            job.copy.take(*pieces(msgpack.encode(labels), labels_of=episode.id))
        assert job.is_outdated


def test_the_disk_limit_covers_all_of_a_clients_jobs_and_runs_and_no_one_elses(tmp_path):
    def limit():
        return DiskLimit(tmp_path, 1_000_000, {})

    for name, owner in ("a", "laptop"), ("b", "laptop"), ("c", "desktop"):
        with closing(Job(tmp_path, name, VARIANT)) as job:
            limit().assign(job, owner)
            job.follow(Plan())
            job.run.mkdir(parents=True)
            (job.run / "weights").write_bytes(bytes(400_000))
    limit().charge("desktop", 300_000)
    limit().charge(None, 10**12)
    with pytest.raises(BadInputError, match=r"0\.001 GB .* --disk-limit"):
        limit().charge("laptop", 300_000)
    running = limit()
    running.charge("laptop", 150_000)
    with pytest.raises(BadInputError):
        running.charge("laptop", 150_000)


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
