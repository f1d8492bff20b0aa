import errno
import hashlib
import shutil
import zlib
from contextlib import closing

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from p3o_datasets import Episode, Labels, Range, create_store, open_store
from p3o_teleop import __version__
from p3o_teleop.errors import BadInputError, P3OError, TooLowError
from p3o_teleop.protocol.options import METHOD_NAMES
from p3o_teleop.variants import BUILT_IN, Overlay, Variant
from p3o_trainer import evaluate, load_policy, pretrain, transfer
from p3o_trainer.config import PolicyConfig, RunConfig
from p3o_trainer.experiments.laps import scripted_lap
from p3o_trainer.methods import METHODS, PRETRAIN
from p3o_trainer.policy_files import SHIPPED_SOURCE, load_agent, unpack
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run

ENV6 = BUILT_IN["env6"]


def fast_score(policy, variant=None):
    return evaluate(policy, variant, 8, engine="fast").mean


def weights_in(file):
    tensors = unpack(file.read_bytes())[0]
    return zlib.crc32(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors)))


def step_until(runner, condition):
    while not condition():
        assert not runner.done
        runner.step()


def test_every_named_method_is_defined():
    assert {*METHOD_NAMES, PRETRAIN} == set(METHODS)


def test_a_quarter_of_a_lap_repairs_a_failing_source_within_its_frames(store, tmp_path):
    result = transfer(store, tmp_path / "run", frames=20_000)
    assert fast_score("source", "env6") < 100
    assert fast_score(result) > 900
    run = Run.open(result)
    assert run.metrics()[-1].target_frames == result.target_frames <= 20_000
    assert [metric.index for metric in run.metrics()] == list(range(len(run.metrics())))
    assert {metric.stage for metric in run.metrics()} == {"source", "step 1", "step 2"}
    assert result.selection_score == max(m.score for m in run.metrics() if m.score is not None)
    assert run.record.source_sha256 == hashlib.sha256(SHIPPED_SOURCE.read_bytes()).hexdigest()
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("score")
    assert len(logged) == sum(metric.score is not None for metric in run.metrics())
    assert run.record.version == __version__
    assert (run.record.stages[-1].kind, run.record.stages[-1].settings["gamma"]) == ("PPO", 0.98)
    assert [file.name for file in (run.path / "tensorboard").iterdir()] == [
        "events.out.tfevents.p3o"  # TensorBoard's default name holds the host name.
    ]


@pytest.mark.parametrize(
    ("method", "part", "step_1"),
    [
        ("p3o", "prompt", {"BC.updates": 20}),
        ("p3o-repaint", "correction", {"FitRoad.updates": 5, "Align.updates": 20}),
    ],
)
def test_both_steps_leave_the_source_untouched(lap, tmp_path, method, part, step_1):
    config = RunConfig(method, frames=10_000, settings=step_1 | {"num_envs": 4, "num_steps": 8})
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        runner.set_demonstrations([lap])
        step_until(runner, lambda: runner.stage == "step 2")
        before = [weight.clone() for weight in runner.agent.get_submodule(part).parameters()]
        step_until(runner, lambda: runner.state.updates > 0)
        after = runner.agent.get_submodule(part).parameters()
        assert not all(map(torch.equal, before, after))
        weights = runner.agent.state_dict()
    for name, weight in load_agent("source").agent.state_dict().items():
        assert weights[name].numpy().tobytes() == weight.numpy().tobytes()


@pytest.mark.parametrize("name", ["noise", "shuffle"])
def test_step_1_alone_learns_a_variant_with_no_fixed_colours(tmp_path, name):
    create_store(tmp_path / "laps").add(scripted_lap(BUILT_IN[name], 0, 0, "quarter"))
    run = transfer(tmp_path / "laps", tmp_path / "run", method="p3o-repaint-step1", frames=50_000)
    assert fast_score(run) > 850


def test_ppo_learns_to_drive_from_nothing(tmp_path):
    run = Run.open(pretrain(tmp_path / "run", settings={"updates": 50}))
    assert run.metrics()[0].score < 0 < 200 < run.metrics()[-1].score
    first, last = run.metrics()[1], run.metrics()[-1]
    policy_loss, value_loss, entropy = map(last.stats.get, ("policy_loss", "value_loss", "entropy"))
    assert last.loss == pytest.approx(policy_loss + 0.5 * value_loss - 0.005 * entropy, abs=1e-5)
    assert entropy < first.stats["entropy"] <= np.log(7 * 3)
    assert 0 < first.stats["approx_kl"] < 0.1
    assert 0 < max(metric.stats["clip_fraction"] for metric in run.metrics()[1:]) < 0.5
    assert first.stats["explained_variance"] < last.stats["explained_variance"] < 1


def test_the_papers_input_and_actions_make_a_source(store, tmp_path):
    tiny = {"updates": 1, "num_envs": 2, "num_steps": 4}
    policy = PolicyConfig(size=96, actions="gaussian")
    source = tmp_path / "source"
    pretrain(source, variant=ENV6, size=96, actions="gaussian", settings=tiny)
    run = tmp_path / "run"
    with pytest.raises(TooLowError):
        transfer(
            store, run, source=source, method="p3o-step1", frames=5000, settings={"updates": 2}
        )
    shutil.rmtree(source)
    driver = load_policy(run)
    assert driver.agent.config == policy
    assert driver(np.zeros((96, 96, 3), np.uint8)).dtype == np.float32


def test_a_resumed_run_keeps_its_weights_optimiser_and_curve(tmp_path):
    config = RunConfig(
        "ppo-ft", frames=100_000, settings={"num_envs": 4, "num_steps": 8, "score_every": 64}
    )
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        step_until(runner, lambda: runner.state.updates > 0)
    run, updates = Run.open(tmp_path / "run"), runner.state.updates
    curve, saved = run.metrics(), unpack(run.checkpoint.read_bytes())[0]
    with (run.path / "metrics.jsonl").open("a") as log:
        log.write('{"index": 9')

    Runner.resume(run.path).close()
    assert unpack(run.checkpoint.read_bytes())[0].keys() == saved.keys()
    with closing(Runner.resume(run.path)) as runner:
        assert torch.equal(runner.agent.policy.value.weight, saved["agent.policy.value.weight"])
        runner.step()
    steps = unpack(run.checkpoint.read_bytes())[0]["optimiser0.0.step"]
    assert steps / runner.state.updates == saved["optimiser0.0.step"] / updates
    assert runner.state.updates > updates
    assert Run.open(run.path).metrics()[:-1] == curve


def test_a_clone_resumes_from_a_checkpoint_that_predates_its_path_head(lap, tmp_path):
    config = RunConfig("bc", offline=True, settings={"updates": 10**6, "path_weight": 0})
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        runner.set_demonstrations([lap])
        step_until(runner, lambda: runner.state.updates > 0)
        updates = runner.state.updates
    with closing(Runner.resume(tmp_path / "run")) as runner:
        stages = (replace(runner.method.stages[0], path_weight=3.0),)
        runner.method = replace(runner.method, stages=stages)
        runner.set_demonstrations([lap])
        runner.step()
        assert runner.state.updates > updates


def test_nan_stops_the_run_and_keeps_the_best(tmp_path):
    config = RunConfig("ppo-ft", frames=50_000, settings={"rate": 1e30, "num_envs": 4})
    with closing(Runner.create(tmp_path / "run", BUILT_IN["env0"], config)) as runner:
        runner.step()
        with pytest.raises(P3OError, match="NaN"):
            step_until(runner, lambda: False)
    assert fast_score(tmp_path / "run") > 900
    with closing(Runner.resume(tmp_path / "run")) as resumed:
        assert resumed.agent.is_finite()


def test_new_data_keeps_the_best_policy_and_withdrawn_data_discards_it(store, tmp_path):
    config = RunConfig("p3o-repaint-step1", frames=10_000, settings={"Align.updates": 150})
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        assert runner.done
        untrained = weights_in(runner.run.best)
        (episode,) = open_store(store)
        episode.labels = Labels(ranges=(Range(start=100, stop=200, tag="bad"),))
        runner.set_demonstrations([episode])
        step_until(runner, lambda: runner.done)
        runner.set_demonstrations([episode])
        assert runner.done

        best = weights_in(runner.run.best)
        runner.set_demonstrations(open_store(store))
        assert not runner.done
        assert weights_in(runner.run.best) == best != untrained

        runner.state.spent.frames = 10_000
        runner.set_demonstrations([episode])
        assert (runner.best_score, weights_in(runner.run.best)) == (None, untrained)
        assert weights_in(runner.run.previous) == best
        step_until(runner, lambda: runner.done)
        assert runner.best_score > 850

    with closing(Runner.resume(tmp_path / "run")) as runner:
        runner.set_demonstrations([])
        assert weights_in(runner.run.best) == weights_in(runner.run.latest) == untrained
    first_gas = int(np.flatnonzero(episode.actions[:, 1])[0])
    cut, whole = ((first_gas, 100), (200, episode.frames)), ((first_gas, episode.frames),)
    snapshots = Run.open(tmp_path / "run").record.snapshots
    ranges = [[used.ranges for used in snapshot.episodes] for snapshot in snapshots]
    assert ranges == [[cut], [whole], [cut], []]


def test_an_episode_whose_frames_are_damaged_is_left_out(lap, tmp_path, capsys):
    def read(key):
        return b"damaged" if key.startswith("observations/c.3.") else lap.read(key)

    damaged = Episode(replace(lap.info, id="0" * 32), Labels(), read)
    config = RunConfig("bc", frames=10_000, settings={"score_every": 16})
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        runner.set_demonstrations([damaged, lap])
        step_until(runner, lambda: runner.state.updates)
    assert [used.episode for used in runner.run.record.snapshots[-1].episodes] == [lap.id]
    assert "continues without it" in capsys.readouterr().err


def test_a_full_disk_leaves_no_half_made_run(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Run, "write", refuse)
        with pytest.raises(OSError, match="No space"):
            Runner.create(tmp_path / "run", ENV6, RunConfig())
    assert not list(tmp_path.iterdir())
    Runner.create(tmp_path / "run", ENV6, RunConfig()).close()


def test_a_variant_that_hides_the_road_fails(tmp_path):
    grey = (100, 100, 100)
    hidden = Variant("hidden", grey, grey, grey, overlays=(Overlay(0, 0, 1, 0.875, grey),))
    create_store(tmp_path / "laps").add(scripted_lap(hidden, 0, 0, "quarter"))
    with pytest.raises(P3OError, match="training failed"):
        transfer(
            tmp_path / "laps", tmp_path / "run", frames=10_000, settings={"FitRoad.updates": 9}
        )
    with pytest.raises(P3OError, match="training failed"):
        transfer(tmp_path / "laps", tmp_path / "run", resume=True)


def test_two_trainers_cannot_share_a_run(tmp_path):
    with (
        closing(Runner.create(tmp_path / "run", ENV6, RunConfig())),
        pytest.raises(BadInputError, match="being trained"),
    ):
        Runner.resume(tmp_path / "run")


def test_a_new_lap_gives_a_finished_run_its_seconds_again(lap, tmp_path):
    config = RunConfig("p3o-repaint-step1", seconds=600, settings={"Align.updates": 5})
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        runner.state.spent.seconds = 600
        runner.set_demonstrations([lap])
        with pytest.raises(TooLowError):
            step_until(runner, lambda: runner.done)
        assert [metric.stage for metric in runner.run.metrics()] == ["source"]
        runner.set_demonstrations([lap, scripted_lap(ENV6, 0, 1, frames=200)])
        runner.step()
        assert runner.run.metrics()[-1].stage == "step 1"
