"""Scoring several cars at once gives each the score that it gets alone."""

import pytest
import torch

from p3o_teleop.envs.target import load_target
from p3o_trainer.evaluation import episodes
from p3o_trainer.evaluation.episodes import drive_alone, drive_together
from p3o_trainer.evaluation.policy import load_policy

SEEDS = 10_000, 10_001


@pytest.fixture
def envs():
    return [load_target("env0").make_env() for _ in SEEDS]


def test_cars_in_lockstep_score_as_they_do_alone(envs, monkeypatch):
    policy = load_policy()
    alone = [drive_alone(policy, envs[0], seed) for seed in SEEDS]
    monkeypatch.delattr(episodes, "drive_alone")
    assert drive_together(policy, envs, SEEDS) == alone
    assert envs[0].frame != envs[1].frame
    assert all(result.finished for result in alone)


def test_a_near_tie_between_actions_is_decided_alone(envs, monkeypatch):
    policy = load_policy()
    with torch.no_grad():
        policy.agent.policy.action.weight *= 1e-6
        policy.agent.policy.action.bias *= 1e-6
    monkeypatch.setattr(episodes, "drive_alone", lambda _policy, env, seed: (seed, env.frame))
    assert drive_together(policy, envs, SEEDS) == [(seed, 0) for seed in SEEDS]
