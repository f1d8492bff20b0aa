"""Proximal Policy Optimization. Pre-training, step 2 and the baselines all use it.

One update collects a rollout, estimates advantages with GAE, and then descends the clipped loss.
"""

import math
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor

from p3o_trainer.algos.stage import Count, Environment, Learner, Materials, Positive, Stage
from p3o_trainer.nets.agent import Agent, Percepts

_STATS = "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction"


class PPO(Stage, frozen=True, kw_only=True):
    trains: str
    """The attribute path of the agent's part to train."""
    in_source: bool = False
    """Drive in the source variant instead of the target."""
    randomised: bool = False
    """With `in_source`, give each episode random colours, textures and a random camera."""
    render_noise: bool = False
    """Vary the colours a little from frame to frame."""
    rate: Positive = 1e-3
    """The learning rate at the start. It falls linearly to zero."""
    muon: Annotated[float, Meta(ge=0)] = 0.0
    """If positive, hidden layers learn by Muon instead of Adam, at this multiple of `rate`."""
    num_envs: Count = 32
    num_steps: Count = 16
    """Decisions in each environment per update."""
    epochs: Count = 3
    minibatch_size: Count = 128
    max_reward: Positive = math.inf
    """Clips a decision's scaled reward, of about 0.07 a tile. It trades speed for safety."""
    gamma: float = 0.98
    gae_lambda: float = 0.9
    clip_range: float = 0.2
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


class Batch(NamedTuple):
    """A rollout, with one row per decision."""

    percepts: Percepts
    choices: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor

    def take(self, rows: Tensor) -> "Batch":
        percepts = tuple(part.index_select(0, rows) for part in self.percepts)
        return Batch(percepts, *(column[rows] for column in self[1:]))


class PPOLearner(Learner):
    def __init__(self, stage: PPO, materials: Materials) -> None:
        super().__init__()
        self.stage, self.agent = stage, materials.agent
        source = materials.randomised if stage.randomised else materials.source
        make_env = source if stage.in_source else materials.target
        self.env = make_env(stage.num_envs, stage.render_noise)
        self._minibatch_stats: list[Tensor] = []
        self.optimise(self.agent.get_submodule(stage.trains).parameters(), stage.rate, stage.muon)

    def update(self, progress: float) -> float:
        stage, losses = self.stage, []
        batch = collect_rollout(self.agent, self.env, stage)
        for _ in range(stage.epochs):
            order = torch.randperm(len(batch.choices), device=self.agent.device)
            for rows in order.tensor_split(max(len(order) // stage.minibatch_size, 1)):
                loss = self.loss(batch.take(rows))
                losses.append(self.descend(loss, progress, stage.max_grad_norm))
        means = torch.stack(self._minibatch_stats).mean(0).tolist()
        self._minibatch_stats.clear()
        self.stats = dict(zip(_STATS, means, strict=True))
        self.stats["explained_variance"] = (1 - batch.advantages.var() / batch.returns.var()).item()
        return sum(losses) / len(losses)

    def loss(self, batch: Batch) -> Tensor:
        outputs, values = self.agent.forward(batch.percepts)
        distribution = self.agent.action_set.distribution(outputs)
        log_ratio = distribution.log_prob(batch.choices) - batch.log_probs
        ratio = log_ratio.exp()
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        policy_loss = clipped_policy_loss(ratio, advantages, self.stage.clip_range)
        value_loss = (values - batch.returns).square().mean()
        entropy = distribution.entropy().mean()
        with torch.no_grad():
            approx_kl = (ratio - 1 - log_ratio).mean()
            clip_fraction = ((ratio - 1).abs() > self.stage.clip_range).float().mean()
            stats = policy_loss, value_loss, entropy, approx_kl, clip_fraction
            self._minibatch_stats.append(torch.stack(stats))
        return policy_loss + self.stage.vf_coef * value_loss - self.stage.ent_coef * entropy


@torch.no_grad()
def collect_rollout(agent: Agent, env: Environment, stage: PPO) -> Batch:
    rows, seen = [], []
    for _ in range(stage.num_steps):
        percepts = agent.perceive(env.observe())
        outputs, value = agent.forward(percepts)
        distribution = agent.action_set.distribution(outputs)
        choices = distribution.sample()
        step = env.step(agent.action_set.to_actions(choices))
        reward = step.rewards.clamp(max=stage.max_reward)
        if step.final_observations is not None:
            _, final_values = agent.forward(agent.perceive(step.final_observations))
            reward[step.truncated] += stage.gamma * final_values
        rows.append((choices, distribution.log_prob(choices), reward, value, step.done))
        seen.append(percepts)
    choices, log_probs, rewards, values, done = map(torch.stack, zip(*rows, strict=True))
    _, last_value = agent.forward(agent.perceive(env.observe()))
    all_values = torch.cat([values, last_value[None]])
    advantages = compute_gae(rewards, all_values, done, stage.gamma, stage.gae_lambda)
    columns = choices, log_probs, advantages, advantages + values
    percepts = tuple(map(torch.cat, zip(*seen, strict=True)))
    return Batch(percepts, *(column.flatten(0, 1) for column in columns))


def compute_gae(
    rewards: Tensor, values: Tensor, done: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """Generalised advantage estimation. `values` has one more row, for after the last step."""
    discounts = gamma * ~done
    advantages = rewards + discounts * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        advantages[step] += gae_lambda * discounts[step] * advantages[step + 1]
    return advantages


def clipped_policy_loss(ratio: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratio * advantages, clipped * advantages).mean()
