"""A window's link to a real trainer."""

import shutil
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
from msgspec.structs import replace

from benchmarks.faults.rig import BRIEF, VARIANT, lap, wait_for
from p3o_datasets import Episode, create_store, open_store
from p3o_recorder.link import InferenceClient, open_watch
from p3o_teleop.protocol.messages import Plan, State
from p3o_teleop.variants import load_variant
from p3o_trainer import load_policy
from p3o_trainer.evaluation.policy import LoadedPolicy
from p3o_trainer.policy_files import decode_policy
from p3o_trainer.runs import Run

ENDLESS = Plan(seconds=3600)


def reaches(link, state):
    wait_for(lambda: link.synced and link.status.state in (state, State.FAILED), state)
    assert link.status.state is state, link.status
    return link.status


def test_a_lap_is_trained_on_and_every_watcher_sees_the_run(trainer, connect, store):
    link = connect()
    link.train_on(store.path, VARIANT, BRIEF)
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
    link.train_on(store.path, VARIANT, ENDLESS)
    link.pause()
    assert reaches(link, State.PAUSED).episodes == 1
    (copy,) = (each for each in map(open_store, trainer.stores()) if ours.id in each)
    assert copy.ids() == [ours.id]

    store.edit_labels(ours.id, lambda old: replace(old, deleted=True))
    wait_for(lambda: link.status.episodes == 0, "the deletion to arrive")
    assert not copy.ids()


def test_the_trainers_copy_follows_files_that_are_removed_restored_or_replaced(
    trainer, connect, store, tmp_path
):
    removed, emptied, restored, full = episodes = [lap(10), lap(10), lap(10), lap()]
    short = lap(10)
    info = replace(short.info, id=full.id, started=full.info.started, ending="interrupted")
    for episode in *episodes[:-1], Episode(info, short.labels, short.read):
        store.add(episode)
    labels = store.path / "labels" / f"{restored.id}.json"
    backup = shutil.copy2(labels, tmp_path)
    store.edit_labels(restored.id, lambda old: old.with_tag("bad"))
    link = connect()
    link.train_on(store.path, VARIANT, ENDLESS)
    link.pause()
    assert reaches(link, State.PAUSED).episodes == 4
    (copy,) = (each for each in map(open_store, trainer.stores()) if full.id in each)

    shutil.rmtree(store.path / "episodes" / removed.id)
    (store.path / "episodes" / emptied.id / next(emptied.info.chunk_keys())).unlink()
    shutil.copy2(backup, labels)
    store.add(full)
    link.sync_now()
    reaches(link, State.PAUSED)
    assert set(copy.ids()) == {restored.id, full.id}
    assert copy[restored.id].labels.tags == ()
    assert np.array_equal(copy[full.id].actions, full.actions)


def test_a_new_run_never_learns_from_an_episode_that_was_removed_while_offline(connect, store):
    removed, kept = lap(), lap()
    store.add(removed)
    store.add(kept)
    link = connect()
    link.train_on(store.path, VARIANT, BRIEF)
    link.pause()
    reaches(link, State.PAUSED)
    link.close()

    shutil.rmtree(store.path / "episodes" / removed.id)
    link = connect()
    link.train_on(store.path, VARIANT, ENDLESS)
    reaches(link, State.TRAINING)
    run = wait_for(lambda: link.curve and Run.open(link.status.run), "training")
    assert {used.episode for each in run.record.snapshots for used in each.episodes} == {kept.id}


def test_after_every_episode_is_deleted_the_agent_is_the_source_again(connect, store):
    def drives_like_source(data):
        policy, source = LoadedPolicy(decode_policy(data)), load_policy()
        frames = episode.observations[60:]
        return all(np.array_equal(policy(frame), source(frame)) for frame in frames)

    episode, received = lap(), []
    store.add(episode)
    link = connect()
    link.feed_weights(lambda weights: received.append(weights.policy))
    link.train_on(store.path, VARIANT, BRIEF)
    best = Run.open(reaches(link, State.FINISHED).run).best
    wait_for(lambda: received[-1:] == [best.read_bytes()], "the trained policy")
    assert not drives_like_source(received[-1])

    store.edit_labels(episode.id, lambda old: replace(old, deleted=True))
    link.sync_now()
    reaches(link, State.WAITING)
    wait_for(lambda: drives_like_source(received[-1]), "the window to get the source")
    wait_for(lambda: drives_like_source(best.read_bytes()), "the run to forget the episode")
    wait_for(lambda: (now := link.preview).frame > 50 and now.agent == now.rival, "the preview")


def test_a_second_job_is_kept_and_waits_its_turn(trainer, connect, store, tmp_path):
    first, second, other_store = connect(), connect(), create_store(tmp_path / "other")
    store.add(lap())
    other_store.add(lap())
    first.train_on(store.path, VARIANT, ENDLESS)
    reaches(first, State.TRAINING)
    second.train_on(other_store.path, VARIANT, ENDLESS)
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
    link.train_on(store.path, VARIANT, BRIEF)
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
    link.train_on(store.path, VARIANT, BRIEF)
    assert run_after("") == second


@pytest.mark.parametrize(
    ("method", "reason"),
    [("p3o-repiant", 'did you mean "p3o-repaint"'), ("mine.py:METHOD", "is not a method")],
)
def test_a_method_that_is_not_built_in_is_refused(connect, store, method, reason):
    link = connect()
    link.train_on(store.path, VARIANT, replace(BRIEF, method=method))
    wait_for(lambda: link.status.state is State.REFUSED, "the refusal")
    assert reason in link.status.detail


def test_a_job_with_no_frame_to_learn_from_says_so(connect, store):
    store.add(lap())
    link = connect()
    link.train_on(store.path, VARIANT, replace(BRIEF, only=("nobody",)))
    assert "nothing to learn from" in reaches(link, State.FAILED).detail


def test_a_run_that_ends_unable_to_drive_is_reported_as_failed(connect, store):
    store.add(lap())
    link = connect()
    link.train_on(store.path, VARIANT, Plan("bc", seconds=0.01))
    assert "training failed" in reaches(link, State.FAILED).detail


@pytest.mark.skipif(sys.platform != "linux", reason="limiting another process's files needs Linux")
def test_a_lap_waits_while_the_trainers_disk_refuses_it(trainer, connect, store):
    link, server = connect(), trainer.family()["server"]
    link.train_on(store.path, VARIANT, BRIEF)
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
    link.train_on(store.path, VARIANT, ENDLESS)
    wait_for(lambda: link.curve, "training")
    trainer.family()["worker"].kill()
    failed = reaches(link, State.FAILED)
    assert "the training process" in failed.detail
    link.resume()
    assert reaches(link, State.TRAINING).run == failed.run
