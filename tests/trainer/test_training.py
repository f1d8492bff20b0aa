import hashlib
import shutil
from contextlib import closing

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from p3o_datasets import Labels, Range, create_store, open_store
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol.messages import METHOD_NAMES
from p3o_teleop.variants import BUILT_IN, Overlay, Variant
from p3o_trainer import evaluate, load_policy, pretrain, transfer
from p3o_trainer.config import PolicyConfig, RunConfig
from p3o_trainer.experiments.laps import scripted_lap
from p3o_trainer.methods import METHODS, PRETRAIN
from p3o_trainer.policy_files import SHIPPED_SOURCE, load_agent, unpack
from p3o_trainer.runner.devices import suited_to
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run

ENV6 = BUILT_IN["env6"]


def fast_score(policy, variant=None):
    return evaluate(policy, variant, 8, engine="fast").mean


def step_until(runner, condition):
    while not condition():
        assert not runner.done
        runner.step()


def test_every_named_method_is_defined():
    assert {*METHOD_NAMES, PRETRAIN} == set(METHODS)


def test_a_quarter_of_a_lap_mends_a_failing_source_within_its_frames(store, tmp_path):
    result = transfer(store, tmp_path / "run", frames=20_000)
    assert fast_score("source", "env6") < 100
    assert fast_score(result) > 900
    run = Run.open(result)
    assert run.metrics()[-1].target_frames == result.target_frames <= 20_000
    assert [metric.index for metric in run.metrics()] == list(range(len(run.metrics())))
    assert {metric.stage for metric in run.metrics()} == {"source", "step 1", "step 2"}
    assert result.selection_score == max(m.score for m in run.metrics() if m.score is not None)
    assert run.record.source_sha256 == hashlib.sha256(SHIPPED_SOURCE.read_bytes()).hexdigest()
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Tensors("score")
    assert len(logged) == sum(metric.score is not None for metric in run.metrics())


@pytest.mark.parametrize(("method", "part"), [("p3o", "prompt"), ("p3o-repaint", "correction")])
def test_both_steps_leave_the_source_untouched(lap, tmp_path, method, part):
    config = RunConfig(method, frames=10_000, settings={"num_envs": 4, "num_steps": 8})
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
def test_step_1_alone_learns_a_look_with_no_fixed_colours(tmp_path, name):
    create_store(tmp_path / "laps").add(scripted_lap(BUILT_IN[name], 0, 0, "quarter"))
    run = transfer(tmp_path / "laps", tmp_path / "run", method="p3o-repaint-step1", frames=50_000)
    assert fast_score(run) > 850


def test_ppo_learns_to_drive_from_nothing(tmp_path):
    run = Run.open(pretrain(tmp_path / "run", settings={"updates": 30}))
    assert run.metrics()[0].score < 0 < 200 < run.metrics()[-1].score


def test_the_papers_input_and_actions_make_a_source(store, tmp_path):
    tiny = {"updates": 1, "num_envs": 2, "num_steps": 4}
    policy = PolicyConfig(size=96, actions="gaussian")
    source = tmp_path / "source"
    pretrain(source, variant=ENV6, size=96, actions="gaussian", settings=tiny)
    run = transfer(
        store,
        tmp_path / "run",
        source=source,
        method="p3o-step1",
        frames=5000,
        settings={"updates": 2},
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


def test_nan_stops_the_run_and_keeps_the_best(tmp_path):
    config = RunConfig("ppo-ft", frames=50_000, settings={"rate": 1e30, "num_envs": 4})
    with closing(Runner.create(tmp_path / "run", BUILT_IN["env0"], config)) as runner:
        runner.step()
        with pytest.raises(P3OError, match="NaN"):
            step_until(runner, lambda: False)
    assert fast_score(tmp_path / "run") > 900
    with closing(Runner.resume(tmp_path / "run")) as resumed:
        assert resumed.agent.is_finite()


def test_new_labels_are_recorded_and_never_cost_the_best_policy(store, tmp_path):
    config = RunConfig("p3o-repaint-step1", frames=40_000)
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        assert runner.done
        runner.set_demonstrations(open_store(store))
        step_until(runner, lambda: runner.done)
        best = runner.best_score
        runner.set_demonstrations(open_store(store))
        assert runner.done

        (episode,) = open_store(store)
        bad = Labels(ranges=(Range(start=100, stop=200, tag="bad"),))
        open_store(store).edit_labels(episode.id, lambda old: replace(old, ranges=bad.ranges))
        runner.set_demonstrations(open_store(store))
        assert not runner.done
        step_until(runner, lambda: runner.done)
        assert runner.best_score >= best > 850
    first_gas = int(np.flatnonzero(episode.actions[:, 1])[0])
    assert [
        lesson.episodes[0].ranges for lesson in Run.open(tmp_path / "run").record.snapshots
    ] == [
        ((first_gas, episode.frames),),
        ((first_gas, 100), (200, episode.frames)),
    ]


def test_a_look_that_hides_the_road_fails(tmp_path):
    grey = (100, 100, 100)
    hidden = Variant("hidden", grey, grey, grey, overlays=(Overlay(0, 0, 1, 0.875, grey),))
    create_store(tmp_path / "laps").add(scripted_lap(hidden, 0, 0, "quarter"))
    with pytest.raises(P3OError, match="training failed"):
        transfer(tmp_path / "laps", tmp_path / "run", frames=10_000)
    with pytest.raises(P3OError, match="training failed"):
        transfer(tmp_path / "laps", tmp_path / "run", resume=True)


def test_two_trainers_cannot_share_a_run(tmp_path):
    with (
        closing(Runner.create(tmp_path / "run", ENV6, RunConfig())),
        pytest.raises(BadInputError, match="being trained"),
    ):
        Runner.resume(tmp_path / "run")


def test_a_gpu_gets_larger_batches_only_where_frames_are_not_counted():
    method, gpu = METHODS["p3o"], torch.device("cuda")
    imitate, reinforce = suited_to(gpu, method, RunConfig()).stages
    assert (imitate, reinforce.num_envs, reinforce.minibatch_size) == (method.stages[0], 128, 512)
    assert suited_to(gpu, method, RunConfig(frames=100_000)) == method
    assert suited_to(torch.device("cpu"), method, RunConfig()) == method


def test_a_new_lap_gives_a_finished_run_its_seconds_again(lap, tmp_path):
    config = RunConfig("p3o-repaint-step1", seconds=600, settings={"Align.updates": 5})
    with closing(Runner.create(tmp_path / "run", ENV6, config)) as runner:
        runner.state.spent.seconds = 600
        runner.set_demonstrations([lap])
        step_until(runner, lambda: runner.done)
        assert [metric.stage for metric in runner.run.metrics()] == ["source"]
        runner.set_demonstrations([lap, scripted_lap(ENV6, 0, 1, frames=200)])
        runner.step()
        assert runner.run.metrics()[-1].stage == "step 1"
