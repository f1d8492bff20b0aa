"""PAD (Hansen et al., 2021): an inverse-dynamics loss adapts the encoder, with no reward."""

from collections import deque

import torch
from torch import Tensor

from p3o_trainer.algos.ppo import PPO, Batch, PPOLearner
from p3o_trainer.algos.stage import (
    Count,
    Environment,
    Learner,
    Materials,
    Positive,
    Stage,
    StepResult,
)
from p3o_trainer.nets.inverse_dynamics import InverseDynamicsAgent

_STEPS_KEPT = 16


class Transitions:
    """Wraps an environment, and keeps its latest (image, action, next image) triples."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._steps: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_STEPS_KEPT)

    def observe(self) -> Tensor:
        return self._env.observe()

    def step(self, actions: Tensor) -> StepResult:
        before = self._env.observe()
        result = self._env.step(actions)
        continuing = ~result.done
        self._steps.append((before[continuing], actions[continuing], self.observe()[continuing]))
        return result

    def sample(self, count: int) -> list[Tensor]:
        steps = [self._steps[i] for i in torch.randperm(len(self._steps))[:4].tolist()]
        rows = torch.randperm(sum(len(step[0]) for step in steps))[:count]
        return [torch.cat(column)[rows] for column in zip(*steps, strict=True)]


class PADPretraining(PPO, frozen=True, kw_only=True):
    """PPO in the source, on an encoder that is shared with the inverse-dynamics head."""

    in_source: bool = True
    render_noise: bool = True
    dynamics_weight: Positive = 1.0

    def start(self, materials: Materials) -> Learner:
        return PADPretrainer(self, materials)


class PADPretrainer(PPOLearner):
    stage: PADPretraining
    agent: InverseDynamicsAgent
    env: Transitions

    def __init__(self, stage: PADPretraining, materials: Materials) -> None:
        super().__init__(stage, materials)
        self.env = Transitions(self.env)

    def loss(self, batch: Batch) -> Tensor:
        dynamics = self.agent.dynamics_loss(*self.env.sample(len(batch.choices) // 2))
        return super().loss(batch) + self.stage.dynamics_weight * dynamics


class PAD(Stage, frozen=True, kw_only=True):
    """Drives in the target, and trains only the shared convolutions, on the agent's own actions."""

    rate: Positive = 3e-4
    num_envs: Count = 16
    num_steps: Count = 4
    """Decisions in each environment per update."""
    minibatch_size: Count = 64

    @property
    def decisions_per_update(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def drives_in_target(self) -> bool:
        return True

    def start(self, materials: Materials) -> Learner:
        return PADLearner(self, materials)


class PADLearner(Learner):
    def __init__(self, stage: PAD, materials: Materials) -> None:
        super().__init__()
        assert isinstance(materials.agent, InverseDynamicsAgent)
        self.stage, self.agent = stage, materials.agent
        self.env = Transitions(materials.target(stage.num_envs))
        self.optimise(self.agent.convolutions.parameters(), stage.rate)

    def update(self, progress: float) -> float:
        agent = self.agent
        for _ in range(self.stage.num_steps):
            with torch.no_grad():
                outputs, _ = agent.forward(agent.perceive(self.env.observe()))
            choices = agent.action_set.distribution(outputs).sample()
            self.env.step(agent.action_set.to_actions(choices))
        loss = agent.dynamics_loss(*self.env.sample(self.stage.minibatch_size))
        return self.descend(loss, progress)
