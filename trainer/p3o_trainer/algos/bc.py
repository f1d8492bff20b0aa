"""Fits part of the agent to the demonstrator's actions: the paper's step 1, and cloning."""

import torch
from torch import Tensor, nn

from p3o_trainer.algos.stage import Count, Learner, Materials, Positive, Stage
from p3o_trainer.nets.images import scene_rows


class BC(Stage, frozen=True, kw_only=True):
    trains: str
    """The attribute path of the agent's part to train."""
    adapter: bool = True
    """Add the paper's FC layer after the action layer. It absorbs the demonstrator's habits."""
    rate: Positive = 1e-3
    minibatch_size: Count = 128

    def start(self, materials: Materials) -> Learner:
        return BCLearner(self, materials)


class BCLearner(Learner):
    def __init__(self, stage: BC, materials: Materials) -> None:
        super().__init__()
        self.stage, self.agent, self.data = stage, materials.agent, materials.demonstrations
        width = self.agent.action_set.width
        adapter = nn.Linear(width, width, device=self.agent.device)
        nn.init.eye_(adapter.weight)
        nn.init.zeros_(adapter.bias)
        self.extras["adapter"] = adapter if stage.adapter else nn.Identity()
        trained = self.agent.get_submodule(stage.trains)
        self.optimise([*trained.parameters(), *self.extras.parameters()], stage.rate)

    def update(self, progress: float) -> float:
        rows = torch.randint(len(self.data.images), (self.stage.minibatch_size,))
        with torch.no_grad():
            percepts = self.agent.perceive(_mix_up_gauges(self.data.images[rows]))
        outputs = self.extras["adapter"](self.agent.forward(percepts)[0])
        choices = self.agent.action_set.to_choices(self.data.actions[rows])
        loss = -self.agent.action_set.distribution(outputs).log_prob(choices).mean()
        return self.descend(loss, progress)


def _mix_up_gauges(images: Tensor) -> Tensor:
    """Swap the steering and spin gauges between images, since they reveal the last action."""
    size = images.shape[1]
    gauges = images[:, scene_rows(size) :, size // 3 :]
    gauges[:] = gauges.roll(1, 0)
    return images
