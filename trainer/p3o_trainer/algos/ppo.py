"""Proximal Policy Optimization. Pre-training, step 2 and the baselines all use it."""

from typing import NamedTuple

import torch
from torch import Tensor

from p3o_trainer.algos.stage import Count, Environment, Learner, Materials, Positive, Stage
from p3o_trainer.nets.agent import Agent, Percepts


def compute_gae(
    rewards: Tensor, values: Tensor, ended: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """Generalised advantage estimates. `values` has one row more: the value after the last step."""
    carried = gamma * ~ended
    errors = rewards + carried * values[1:] - values[:-1]
    advantages = errors.clone()
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += gae_lambda * carried[step] * advantages[step + 1]
    return advantages


def clipped_policy_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


class Batch(NamedTuple):
    """One row for each decision."""

    percepts: Percepts
    choices: Tensor
    log_probabilities: Tensor
    advantages: Tensor
    returns: Tensor

    def take(self, rows: Tensor) -> "Batch":
        percepts = tuple(part.index_select(0, rows) for part in self.percepts)
        return Batch(percepts, *(column[rows] for column in self[1:]))


@torch.no_grad()
def collect_rollout(
    agent: Agent, environment: Environment, steps: int, gamma: float, gae_lambda: float
) -> Batch:
    rows, seen = [], []
    for _ in range(steps):
        percepts = agent.perceive(environment.observe())
        outputs, value = agent.forward(percepts)
        distribution = agent.action_set.distribution(outputs)
        choices = distribution.sample()
        outcome = environment.step(agent.action_set.to_actions(choices))
        # The value a moment before the cut stands in for the value after it.
        reward = outcome.rewards + gamma * value * outcome.truncated
        rows.append((choices, distribution.log_prob(choices), reward, value, outcome.ended))
        seen.append(percepts)
    choices, log_probabilities, rewards, values, ended = map(torch.stack, zip(*rows, strict=True))
    _, last_value = agent.forward(agent.perceive(environment.observe()))
    advantages = compute_gae(
        rewards, torch.cat([values, last_value[None]]), ended, gamma, gae_lambda
    )
    columns = choices, log_probabilities, advantages, advantages + values
    percepts = tuple(map(torch.cat, zip(*seen, strict=True)))
    return Batch(percepts, *(column.flatten(0, 1) for column in columns))


class PPO(Stage, frozen=True, kw_only=True):
    trains: str
    """The agent's part to train, by its attribute path."""
    in_source: bool = False
    """Drive in the source's look, and not in the target."""
    render_noise: bool = False
    """Vary the colours a little from frame to frame."""
    rate: Positive = 1e-3
    num_envs: Count = 32
    num_steps: Count = 16
    """Decisions by each car between updates."""
    epochs: Count = 3
    minibatch_size: Count = 128
    gamma: float = 0.98
    gae_lambda: float = 0.9
    """GAE's lambda."""
    clip_range: float = 0.2
    """How far one update may move an action's probability ratio from 1."""
    vf_coef: float = 0.5
    ent_coef: float = 0.005
    max_grad_norm: float = 0.5

    @property
    def decisions_per_update(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def drives_in_target(self) -> bool:
        return not self.in_source

    def start(self, materials: Materials) -> Learner:
        return PPOLearner(self, materials)


class PPOLearner(Learner):
    def __init__(self, stage: PPO, materials: Materials) -> None:
        super().__init__()
        self.stage, self.agent = stage, materials.agent
        make = materials.source if stage.in_source else materials.target
        self.environment = make(stage.num_envs, stage.render_noise)
        self.optimise(self.agent.get_submodule(stage.trains).parameters(), stage.rate)

    def update(self, progress: float) -> float:
        stage = self.stage
        batch = collect_rollout(
            self.agent, self.environment, stage.num_steps, stage.gamma, stage.gae_lambda
        )
        losses = []
        for _ in range(stage.epochs):
            order = torch.randperm(len(batch.choices), device=self.agent.device)
            for rows in order.tensor_split(max(len(order) // stage.minibatch_size, 1)):
                loss = self.loss(batch.take(rows))
                losses.append(self.descend(loss, progress, stage.max_grad_norm))
        return sum(losses) / len(losses)

    def loss(self, batch: Batch) -> Tensor:
        outputs, values = self.agent.forward(batch.percepts)
        distribution = self.agent.action_set.distribution(outputs)
        ratio = (distribution.log_prob(batch.choices) - batch.log_probabilities).exp()
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        return (
            clipped_policy_loss(ratio, advantages, self.stage.clip_range)
            + self.stage.vf_coef * (values - batch.returns).square().mean()
            - self.stage.ent_coef * distribution.entropy().mean()
        )
