"""Rollouts, episode ends, budgets and seed ranges."""

from itertools import combinations, count

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from p3o_teleop import spec
from p3o_teleop.envs.target import load_target
from p3o_teleop.errors import BadInputError
from p3o_teleop.sim.batch import Simulator
from p3o_trainer import evaluate, transfer
from p3o_trainer.algos.ppo import PPO, collect_rollout
from p3o_trainer.config import RunConfig
from p3o_trainer.envs.vector import (
    MISTAKE_COST,
    REWARD_SCALE,
    STALL_FRAMES,
    Monitor,
    VecEnv,
    score_batch,
)
from p3o_trainer.methods import Method
from p3o_trainer.policy_files import load_agent
from p3o_trainer.runner.budget import Budget, TrainState

TARGET = load_target("env0")


@pytest.fixture(scope="module")
def agent():
    return load_agent("source").agent


def test_a_rollout_bootstraps_a_time_out_from_its_final_observation(agent):
    env, twin = (VecEnv(TARGET, agent, 2, count(20_000)) for _ in range(2))
    for each in (env, twin):
        for _ in range(20):
            each.step(agent.act(each.observe()))
        each.state["frame"][0] = each.state["last_tile_frame"][0] = spec.EPISODE_FRAMES - 4
    stage, images = PPO(name="", trains="", updates=1, num_steps=1, gamma=0.5), env.observe()
    torch.manual_seed(0)
    batch = collect_rollout(agent, env, stage)
    assert env.state["frame"].tolist() == [0, 84]

    # The twin takes the same actions, but does not reset.
    rewards = twin.advance(agent.action_set.to_actions(batch.choices), 4)
    values_after = agent.forward((twin.observe(),))[1]
    expected = REWARD_SCALE * torch.tensor(rewards).float() + 0.5 * values_after
    assert torch.allclose(batch.returns, expected, atol=1e-6)
    outputs, values = agent.forward((images,))
    assert torch.equal(batch.percepts[0], images)
    assert torch.allclose(batch.advantages, expected - values, atol=1e-6)
    distribution = agent.action_set.distribution(outputs)
    assert torch.allclose(batch.log_probs, distribution.log_prob(batch.choices))


def test_reward_clipping_leaves_penalties_whole(agent):
    def rewards(**settings):
        torch.manual_seed(0)
        stage = PPO(name="", trains="", updates=1, num_steps=30, gamma=0, **settings)
        return collect_rollout(agent, VecEnv(TARGET, agent, 2, count(20_000)), stage).returns

    plain = rewards()
    assert plain.min() < 0 < 0.09 < plain.max()
    assert rewards(max_reward=0.09) == pytest.approx(plain.clamp(max=0.09), abs=1e-5)


def test_a_tracks_score_does_not_depend_on_when_the_others_end(agent):
    together = score_batch(agent, TARGET, range(3)).scores.tolist()
    assert together == [score_batch(agent, TARGET, [track]).scores[0] for track in range(3)]


def test_a_stall_ends_an_episode_with_a_penalty_and_no_bootstrap(agent):
    env = VecEnv(TARGET, agent, 1, count(20_000), monitor := Monitor())
    while not (step := env.step(torch.zeros(1, 3))).done:
        assert monitor.frames <= STALL_FRAMES + 4
    assert monitor.frames > STALL_FRAMES
    assert (step.truncated.item(), step.final_observations) == (False, None)
    assert step.rewards.item() == pytest.approx(-REWARD_SCALE * (MISTAKE_COST + 0.4))
    assert (env.state["frame"][0], monitor.worst_tracks()) == (0, (20_000,))


def test_a_finished_lap_is_a_truncation_with_no_penalty(agent):
    env = VecEnv(TARGET, agent, 1, count(20_000))
    while not (step := env.step(agent.act(env.observe()))).done:
        pass
    assert step.truncated.item()
    assert step.rewards.item() > -REWARD_SCALE * MISTAKE_COST / 2
    assert not torch.equal(step.final_observations, env.observe())


@given(frames=st.integers(5000, 300_000), num_envs=st.integers(1, 64), every=st.integers(1, 50))
def test_a_stage_stays_within_its_frames_even_if_every_score_takes_the_longest(
    frames, num_envs, every
):
    stage = PPO(name="", trains="", updates=10**6, num_envs=num_envs, score_every=every)
    budget, state = Budget(RunConfig(frames=frames), Method(stages=(stage,)), 4), TrainState()
    update, score = 4 * stage.decisions_per_update, budget.tracks * spec.EPISODE_FRAMES
    while budget.progress(stage, state) < 1:
        state.updates += 1
        state.spent.frames += update
        if budget.is_score_due(stage, state.updates):
            state.spent.frames += score
            state.updates_scored = state.updates
    state.spent.frames += score * (state.updates > state.updates_scored)
    assert frames - update - score - 500 <= state.spent.frames <= frames


def test_a_budget_reserves_time_to_score_and_refuses_too_few_frames():
    stage, state = PPO(name="", trains="", updates=100), TrainState()
    budget = Budget(RunConfig(seconds=20, frames=10_000), Method(stages=(stage,)), 4)
    state.spent.seconds = 15
    assert 0.75 < budget.progress(stage, state) < 1
    budget.scoring_seconds = 4
    assert budget.progress(stage, state) == 1
    budget.require_room(5000)
    with pytest.raises(BadInputError, match="too few"):
        budget.require_room(5001)


def test_a_run_counts_every_target_frame_and_never_drives_a_test_track(
    store, tmp_path, monkeypatch
):
    seeds, frames, start, step = [], [], Simulator.start, Simulator.step

    def spy_on_start(simulator, car, seed, look_seed):
        seeds.append(seed)
        start(simulator, car, seed, look_seed)

    def spy_on_step(simulator, *arguments):
        before, result = simulator.cars["frame"].sum(), step(simulator, *arguments)
        frames.append(simulator.cars["frame"].sum() - before)
        return result

    monkeypatch.setattr(Simulator, "start", spy_on_start)
    monkeypatch.setattr(Simulator, "step", spy_on_step)
    options = {"method": "ppo-ft", "variant": "env0", "settings": {"num_envs": 4, "updates": 2}}
    run = transfer(store, tmp_path / "run", frames=6000, **options)
    assert run.target_frames == sum(frames) <= 6000
    assert {seed for seed in seeds if seed not in spec.TRAINING_SEEDS} == {10_000, 10_001}
    assert len(set(seeds)) >= 6

    seeds.clear()
    evaluate(run, tracks=2, engine="fast")
    assert seeds == [0, 1]
    ranges = spec.TEST_SEEDS, spec.SELECTION_SEEDS, spec.TRAINING_SEEDS, spec.DRIVING_SEEDS
    assert all(low.stop <= high.start for low, high in combinations(ranges, 2))
