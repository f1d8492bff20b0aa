"""The one PPO: pre-training, step 2, fine-tuning and the baselines all go through it."""

import torch
from torch import Tensor

from p3o_trainer.algos.losses import clipped_policy_loss
from p3o_trainer.algos.rollout import Batch, roll_out
from p3o_trainer.algos.stage import Count, Learner, Materials, Positive, Stage


class Reinforce(Stage, frozen=True, kw_only=True):
    trains: str
    """The agent's part to train, by its attribute path."""
    in_source: bool = False
    """Drive in the source's look, and not in the target."""
    render_noise: bool = False
    """Vary the colours a little from frame to frame."""
    rate: Positive = 1e-3
    cars: Count = 32
    steps: Count = 16
    """Decisions by each car between updates."""
    epochs: Count = 3
    minibatch: Count = 128
    discount: float = 0.98
    smoothing: float = 0.9
    """GAE's lambda."""
    clip: float = 0.2
    """How far one update may move an action's probability ratio from 1."""
    value_weight: float = 0.5
    entropy_weight: float = 0.005
    max_gradient_norm: float = 0.5

    @property
    def decisions_per_update(self) -> int:
        return self.cars * self.steps

    @property
    def drives_in_target(self) -> bool:
        return not self.in_source

    def start(self, materials: Materials) -> Learner:
        return PPO(self, materials)


class PPO(Learner):
    def __init__(self, stage: Reinforce, materials: Materials) -> None:
        super().__init__()
        self.stage, self.agent = stage, materials.agent
        make = materials.source if stage.in_source else materials.target
        self.environment = make(stage.cars, stage.render_noise)
        self.optimise(self.agent.get_submodule(stage.trains).parameters(), stage.rate)

    def update(self, progress: float) -> float:
        stage = self.stage
        batch = roll_out(self.agent, self.environment, stage.steps, stage.discount, stage.smoothing)
        losses = []
        for _ in range(stage.epochs):
            order = torch.randperm(len(batch.choices), device=self.agent.device)
            for rows in order.tensor_split(max(len(order) // stage.minibatch, 1)):
                loss = self.loss(batch.take(rows))
                losses.append(self.descend(loss, progress, stage.max_gradient_norm))
        return sum(losses) / len(losses)

    def loss(self, batch: Batch) -> Tensor:
        outputs, values = self.agent.forward(batch.percepts)
        distribution = self.agent.action_set.distribution(outputs)
        ratio = (distribution.log_prob(batch.choices) - batch.log_probabilities).exp()
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        return (
            clipped_policy_loss(ratio, advantages, self.stage.clip)
            + self.stage.value_weight * (values - batch.returns).square().mean()
            - self.stage.entropy_weight * distribution.entropy().mean()
        )
