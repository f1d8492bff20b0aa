"""Lets the agent drive, and turns what happened into a batch for PPO."""

from typing import NamedTuple

import torch
from torch import Tensor

from p3o_trainer.algos.losses import advantages_of
from p3o_trainer.algos.stage import Environment
from p3o_trainer.nets.agent import Agent, Percepts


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
def roll_out(
    agent: Agent, environment: Environment, steps: int, discount: float, smoothing: float
) -> Batch:
    rows, seen = [], []
    for _ in range(steps):
        percepts = agent.perceive(environment.observe())
        outputs, value = agent.forward(percepts)
        distribution = agent.action_set.distribution(outputs)
        choices = distribution.sample()
        outcome = environment.step(agent.action_set.to_actions(choices))
        # The value a moment before the cut stands in for the value after it.
        reward = outcome.rewards + discount * value * outcome.cut_short
        rows.append((choices, distribution.log_prob(choices), reward, value, outcome.ended))
        seen.append(percepts)
    choices, log_probabilities, rewards, values, ended = map(torch.stack, zip(*rows, strict=True))
    _, last_value = agent.forward(agent.perceive(environment.observe()))
    advantages = advantages_of(
        rewards, torch.cat([values, last_value[None]]), ended, discount, smoothing
    )
    columns = choices, log_probabilities, advantages, advantages + values
    percepts = tuple(map(torch.cat, zip(*seen, strict=True)))
    return Batch(percepts, *(column.flatten(0, 1) for column in columns))
