"""A window's link to a real trainer."""

import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
from msgspec.structs import replace

from benchmarks.faults.rig import BRIEF, VARIANT, lap, wait_for
from p3o_datasets import create_store, open_store
from p3o_recorder.link import InferenceClient, open_watch
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.variants import load_variant
from p3o_trainer import load_policy
from p3o_trainer.runs import Run
from tests.commands import p3o

ENDLESS = Plan(seconds=3600)


def reaches(link, state):
    wait_for(lambda: link.synced and link.status.state in (state, State.FAILED), state)
    assert link.status.state is state, link.status
    return link.status


def test_a_lap_is_trained_on_and_every_watcher_sees_the_run(trainer, connect, store):
    link = connect()
    link.teach(store.path, VARIANT, BRIEF)
    reaches(link, State.WAITING)
    before = wait_for(lambda: link.preview, "a preview before any lap")
    assert before.ghost is None

    episode = lap()
    store.add(episode)
    link.sync_now()
    status = reaches(link, State.FINISHED)
    assert (status.episodes, status.lap_score, link.unsent) == (1, episode.score, 0)
    assert status.method == BRIEF.method
    assert "bc" in status.methods
    assert list(link.curve) == Run.open(status.run).metrics() != []

    preview = wait_for(lambda: (now := link.preview).ghost and now, "the lap's track")
    assert (preview.track_seed, preview.look_seed) == (episode.seed, episode.look_seed)
    assert np.array_equal(preview.ghost, episode.poses[min(preview.frame, episode.frames)])
    assert preview.decision.prompted.ndim == 3
    assert "gas" in preview.decision.probabilities

    for target in trainer.address, status.run:
        with open_watch(target) as late:
            wait_for(lambda late=late: late.preview, "a late watcher's preview")
            assert (late.curve, late.variant) == (link.curve, VARIANT)

    # The inference worker drives as the run's best policy does.
    policy = load_policy(status.run)
    with closing(InferenceClient(link)) as agent:
        assert not agent.action().any()
        wait_for(lambda: agent.ready, "the inference worker")
        for frame in episode.observations[100:130]:
            agent.show(frame)
            wait_for(lambda: agent.answered, "an answer")
            assert np.array_equal(agent.action(), policy(frame))


def test_only_the_jobs_own_variant_is_sent_and_labels_from_elsewhere_follow(
    trainer, connect, store
):
    ours, other = lap(), lap(10, load_variant("env2"))
    store.add(ours)
    store.add(other)
    link = connect()
    link.teach(store.path, VARIANT, ENDLESS)
    link.pause()
    assert reaches(link, State.PAUSED).episodes == 1
    (copy,) = (each for each in map(open_store, trainer.stores()) if ours.id in each)
    assert copy.ids() == [ours.id]

    assert p3o("data", "delete", store.path, ours.id).returncode == 0
    wait_for(lambda: link.status.episodes == 0, "the deletion to arrive")
    assert copy[ours.id].labels == store[ours.id].labels


def test_a_second_job_is_kept_and_waits_its_turn(trainer, connect, store, tmp_path):
    first, second, other_store = connect(), connect(), create_store(tmp_path / "other")
    store.add(lap())
    other_store.add(lap())
    first.teach(store.path, VARIANT, ENDLESS)
    reaches(first, State.TRAINING)
    second.teach(other_store.path, VARIANT, ENDLESS)
    assert "another job" in reaches(second, State.BUSY).detail
    assert trainer.holds(other_store.path)
    first.pause()
    reaches(second, State.TRAINING)
    first.resume()
    reaches(first, State.BUSY)


def test_restarting_and_switching_method_keep_the_earlier_runs(connect, store):
    def run_after(earlier):
        return wait_for(lambda: (run := link.status.run) not in ("", earlier) and run, "a run")

    link = connect()
    link.teach(store.path, VARIANT, BRIEF)
    first = run_after("")
    link.restart()
    second = run_after(first)
    link.switch_method("bc")
    cloned = run_after(second)
    link.switch_method(BRIEF.method)
    assert run_after(cloned) == second
    methods = [Run.open(run).config.method for run in (first, second, cloned)]
    assert methods == [BRIEF.method, BRIEF.method, "bc"]

    link.close()
    link = connect()
    link.teach(store.path, VARIANT, BRIEF)
    assert run_after("") == second


@pytest.mark.parametrize(
    ("method", "reason"),
    [("p3o-repiant", 'did you mean "p3o-repaint"'), ("mine.py:METHOD", "is not a method")],
)
def test_a_method_that_is_not_built_in_is_refused(connect, store, method, reason):
    link = connect()
    link.teach(store.path, VARIANT, replace(BRIEF, method=method))
    wait_for(lambda: link.status.state is State.REFUSED, "the refusal")
    assert reason in link.status.detail


def test_a_job_with_no_frame_to_learn_from_says_so(connect, store):
    store.add(lap())
    link = connect()
    link.teach(store.path, VARIANT, replace(BRIEF, only=("nobody",)))
    assert "nothing to learn from" in reaches(link, State.FAILED).detail


@pytest.mark.skipif(sys.platform != "linux", reason="limiting another process's files needs Linux")
def test_a_lap_waits_while_the_trainers_disk_refuses_it(trainer, connect, store):
    link, server = connect(), trainer.family()["server"]
    link.teach(store.path, VARIANT, BRIEF)
    link.pause()
    reaches(link, State.PAUSED)
    usual = server.rlimit(psutil.RLIMIT_FSIZE)
    server.rlimit(psutil.RLIMIT_FSIZE, (50_000, usual[1]))
    try:
        store.add(lap())
        link.sync_now()
        wait_for(lambda: "cannot use its disk" in link.status.detail, "the news")
        assert link.unsent == 1
    finally:
        server.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert reaches(link, State.PAUSED).episodes == 1
    assert trainer.holds(store.path)


def test_a_killed_worker_is_reported_and_resume_goes_on_with_the_same_run(trainer, connect, store):
    link = connect()
    store.add(lap())
    link.teach(store.path, VARIANT, ENDLESS)
    wait_for(lambda: link.curve, "training")
    trainer.family()["worker"].kill()
    failed = reaches(link, State.FAILED)
    assert "the training process" in failed.detail
    link.resume()
    assert reaches(link, State.TRAINING).run == failed.run
