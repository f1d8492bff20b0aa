"""Takeovers, laps finished, and the rounds of a run."""

import json
from contextlib import closing, suppress
from shutil import copytree

import numpy as np
import pytest
import torch

from p3o_teleop.cli import main
from p3o_teleop.envs.laps import nearest_tile
from p3o_teleop.envs.scripted import TAKEOVER_FRAME_LIMIT, ScriptedDriver, ScriptedSupervisor
from p3o_teleop.envs.target import load_target, play
from p3o_teleop.errors import BadInputError, TooLowError
from p3o_teleop.variants import BUILT_IN
from p3o_trainer import evaluate, load_policy
from p3o_trainer.config import RunConfig
from p3o_trainer.evaluation.episodes import ScoredEpisode
from p3o_trainer.experiments.laps import scripted_lap, supervised_lap
from p3o_trainer.experiments.running import run_experiment
from p3o_trainer.nets.agent import Agent, CloneAgent
from p3o_trainer.rounds import read_rounds
from p3o_trainer.runner.runner import Runner
from p3o_trainer.runs import Run
from p3o_trainer.service.worker import measure_round

VARIANT = BUILT_IN["env6"]


def learn(runner, episodes):
    with suppress(TooLowError):
        runner.set_demonstrations(episodes)
        while not runner.done:
            runner.step()
    return runner.run.best.read_bytes()


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A run of two rounds, the policy of each, and the episodes."""
    path = tmp_path_factory.mktemp("rounds") / "run"
    config = RunConfig("bc", frames=40_000, device="cpu", settings={"updates": 10})
    with closing(Runner.create(path, VARIANT, config)) as runner:
        lap = scripted_lap(VARIANT, 0, 0, frames=200)
        first = learn(runner, [lap])
        correction = supervised_lap(VARIANT, runner.load_best(), 0, 1, "takeovers")
        return path, (first, learn(runner, [lap, correction])), (lap, correction)


def printed(capsys, *arguments):
    main([*map(str, arguments), "--tracks=2", "--engine=fast", "--json"])
    return json.loads(capsys.readouterr().out)


def test_the_supervisor_takes_over_late_and_hands_back_on_the_road():
    env, supervisor, log = load_target(VARIANT).make_env("fast"), ScriptedSupervisor(0), []
    env.reset(1_000_000)

    def drive(env):
        action = supervisor.act(env.track, env.pose)
        log.append((action is not None, nearest_tile(env.track, env.pose)[1]))
        return [0, 0.3 * (env.pose.speed < 30), 0] if action is None else action

    list(play(env, drive, 700))
    driving, distances = np.array(log).T
    start, stop = np.flatnonzero(np.diff(driving))[:2] + 1
    assert distances[start] > 6
    assert distances[stop] < 5


def test_the_supervisor_keeps_control_of_a_driver_that_relapses_at_once():
    env, driving = load_target(VARIANT).make_env("fast"), []
    supervisor = ScriptedSupervisor(0, frame_limit=400)
    env.reset(1_000_000)
    while not supervisor.has_had_enough:
        driving.append((action := supervisor.act(env.track, env.pose)) is not None)
        env.advance([0, 0, 0.8] if action is None else action)
    assert np.count_nonzero(np.diff(driving)) == 3
    assert sum(driving) == 400


def test_an_experiment_stops_correcting_when_the_takeover_time_is_used(tmp_path):
    grid = tmp_path / "grid.toml"
    grid.write_text(
        'methods = "bc"\nvariants = "env6"\ndriving = "quarter"\noffline = true\ntracks = 1\n'
        "corrections = 3\ncorrections_per_round = 2\ntakeover_seconds = 1\n"
        "settings = { updates = 3, takeover_weight = 2 }"
    )
    run_experiment(grid, tmp_path / "out", workers=1)
    *_, row = (tmp_path / "out" / "results.jsonl").read_text().splitlines()
    assert json.loads(row)["outcome"]["takeover_frames"] == 50


def test_a_slow_lap_is_finished_after_the_standard_episode_and_a_stall_is_not():
    env = load_target(VARIANT).make_env()
    for stops_at, finished in [(10_000, True), (1010, False)]:
        driver, episode = ScriptedDriver(0), ScoredEpisode(env, 0)
        while episode.result is None:
            episode.advance(driver.act(env.track, env.pose) if env.frame < stops_at else [0, 0, 1])
        assert episode.result.score < 800
        assert episode.result.finished is finished


@pytest.mark.parametrize("engine", ["gymnasium", "fast"])
def test_evaluation_counts_the_laps_finished(engine):
    assert evaluate("source", "env0", 1, engine=engine).laps_finished == 1
    assert evaluate("source", "stripes", 1, engine=engine).laps_finished == 0


def test_a_clone_acts_on_the_mean_once_it_is_fitted():
    config = load_policy().agent.config
    clone, outputs = CloneAgent(config), torch.full((1, 10), -30.0)
    outputs[0, [3, 6, 8, 9]] = torch.tensor([0.75, 0.25, 0.6, 0.4]).log()
    assert clone.likeliest(outputs).equal(Agent(config).likeliest(outputs))
    clone.gas.fill_(0.5)
    assert clone.likeliest(outputs)[0].tolist() == pytest.approx([0.1, 0.2, 0], abs=1e-6)


def test_the_control_has_as_many_frames_as_the_takeovers(taught):
    path, _, (_, correction) = taught
    control = supervised_lap(VARIANT, load_policy(f"{path}@1"), 0, 1, "laps")
    assert 0 < control.usable().sum() == correction.usable().sum() <= TAKEOVER_FRAME_LIMIT
    assert set(control.drivers) == {"scripted"}


def test_report_and_eval_score_each_round_on_the_same_tracks(taught, capsys):
    path, policies, (_, correction) = taught
    first, second = printed(capsys, "report", path)["rounds"]
    seconds = correction.usable().sum() / 50
    assert (first["change"], first["takeovers"]) == ("1 episode", 0)
    assert second["change"] == f"+{seconds:.1f} s of corrections"
    assert second["human_seconds"] == pytest.approx(first["human_seconds"] + seconds, abs=0.11)
    compared = printed(capsys, "eval", f"{path}@1", path)["policies"]
    for each, row, policy in zip(compared, (first, second), policies, strict=True):
        scores = evaluate(load_policy(policy), tracks=2, engine="fast").scores
        assert each["scores"] == row["scores"] == list(scores)
    assert compared[1]["difference"]["mean"] == pytest.approx(second["mean"] - first["mean"])
    with pytest.raises(BadInputError, match="has no round 3; give 1 to 2"):
        load_policy(f"{path}@3")


def test_a_restored_round_is_the_best_and_no_round_is_lost(taught, tmp_path):
    path, (first, second), episodes = taught
    path = copytree(path, tmp_path / "run")
    main(["restore", str(path), "1"])
    run = Run.open(path)
    assert [each.restores for each in read_rounds(run)] == [None, None, 1]
    assert (path / "rounds" / "2.safetensors").read_bytes() == second != first
    with closing(Runner.resume(path)) as runner:
        assert learn(runner, episodes) == first
    assert measure_round(str(path))
    assert [each.result is not None for each in read_rounds(run)] == [False, False, True]
