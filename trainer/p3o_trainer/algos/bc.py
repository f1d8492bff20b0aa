"""Fits part of the agent to the demonstrator's actions: the paper's step 1, and cloning."""

from copy import deepcopy
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, smooth_l1_loss

from p3o_teleop.spec import GAS, STEER
from p3o_trainer.algos.path import BEARING_DISTANCES
from p3o_trainer.algos.stage import Count, Learner, Materials, Positive, Stage
from p3o_trainer.nets.agent import CloneAgent, Percepts
from p3o_trainer.nets.images import scene_rows
from p3o_trainer.nets.policy import FEATURES

_BEARING_SCALE = 3.0


class BC(Stage, frozen=True, kw_only=True):
    trains: str
    """The attribute path of the agent's part to train."""
    adapter: bool = True
    """Add the paper's FC layer after the action layer. It absorbs the demonstrator's habits."""
    rate: Positive = 1e-3
    minibatch_size: Count = 128
    noise: float = 0.0
    """The standard deviation of noise in the scene, in levels. It hides the ground's pattern."""
    mirror: bool = False
    """Mirror half of each minibatch, so that the agent learns to turn both ways."""
    shift: Annotated[int, Meta(ge=0)] = 0
    """Move the scene by up to this many pixels each way."""
    path_weight: float = 0.0
    """The weight of a loss for predicting the driven path, which is steadier than key presses."""
    label_smoothing: float = 0.0
    """The weight of random labels, which keep every choice likely enough for PPO to try it."""
    takeover_weight: Positive = 1.0
    """How much a takeover's frame counts in the loss, relative to any other frame."""
    preference: float = 0.0
    """The weight of a loss that prefers a takeover's actions to those that the agent would take."""

    def start(self, materials: Materials) -> Learner:
        return BCLearner(self, materials)


class BCLearner(Learner):
    def __init__(self, stage: BC, materials: Materials) -> None:
        super().__init__()
        self.stage, self.agent, self.data = stage, materials.agent, materials.demonstrations
        self.corrected = deepcopy(self.agent) if stage.preference else None
        """The agent as it was before this stage."""
        if isinstance(self.agent, CloneAgent):
            gas = torch.cat([each.actions[each.usable, GAS] for each in self.data.episodes])
            self.agent.gas.fill_(gas[gas > 0].quantile(0.75) if (gas > 0).any() else 1)
        width = self.agent.action_set.width
        adapter = nn.Linear(width, width, device=self.agent.device)
        nn.init.eye_(adapter.weight)
        nn.init.zeros_(adapter.bias)
        self.extras["adapter"] = adapter if stage.adapter else nn.Identity()
        if stage.path_weight:
            self.extras["path"] = nn.Linear(FEATURES, len(BEARING_DISTANCES)).to(self.agent.device)
        trained = self.agent.get_submodule(stage.trains)
        self.optimise([*trained.parameters(), *self.extras.parameters()], stage.rate)

    def update(self, progress: float) -> float:
        stage, action_set = self.stage, self.agent.action_set
        rows = torch.randint(len(self.data.images), (stage.minibatch_size,))
        images, actions = _mix_up_gauges(self.data.images[rows]), self.data.actions[rows]
        takeovers, rejected = self.data.takeovers[rows], torch.zeros_like(actions)
        bearings = self.data.bearings[rows]
        if self.corrected and takeovers.any():
            before = self.corrected.forward(self.corrected.perceive(images[takeovers]))[0]
            rejected[takeovers] = action_set.mean_action(before)
        if stage.shift:
            _shift(images, stage.shift)
        if stage.mirror:
            half = len(rows) // 2
            _mirror(images[:half])
            actions[:half, STEER] *= -1
            rejected[:half, STEER] *= -1
            bearings[:half] *= -1
        if stage.noise:
            _add_noise(images, stage.noise)

        with torch.no_grad():
            percepts = self.agent.perceive(images)
        outputs, path_loss = self._predict(percepts, bearings)
        outputs = self.extras["adapter"](outputs)
        distribution = action_set.distribution(outputs)
        log_probs = distribution.log_prob(action_set.to_choices(actions))
        weights = torch.where(takeovers, stage.takeover_weight, 1.0)
        loss = -(weights * log_probs).sum() / weights.sum() + stage.path_weight * path_loss
        if stage.label_smoothing:
            random = action_set.distribution(torch.zeros_like(outputs)).sample()
            loss = loss - stage.label_smoothing * distribution.log_prob(random).mean()
        if self.corrected:
            margins = log_probs - distribution.log_prob(action_set.to_choices(rejected))
            loss = loss - stage.preference * (logsigmoid(margins) * takeovers).mean()
        return self.descend(loss, progress)

    def _predict(self, percepts: Percepts, bearings: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the action outputs, and the error of the path that the same layers predict."""
        if not self.stage.path_weight:
            return self.agent.forward(percepts)[0], 0.0
        hidden = self.agent.policy.trunk(self.agent.features(percepts))
        wanted = _BEARING_SCALE * bearings.nan_to_num()
        errors = smooth_l1_loss(self.extras["path"](hidden), wanted, reduction="none", beta=0.3)
        return self.agent.policy.action(hidden), (errors * bearings.isfinite()).mean()


def _mix_up_gauges(images: Tensor) -> Tensor:
    """Swap the steering and spin gauges between images, since they reveal the last action."""
    size = images.shape[1]
    gauges = images[:, scene_rows(size) :, size // 3 :]
    gauges[:] = gauges.roll(1, 0)
    return images


def _shift(images: Tensor, pixels: int) -> None:
    """Move each quarter of the scenes by its own offset, and repeat their borders."""
    for scenes in images[:, : scene_rows(images.shape[1])].chunk(4):
        for axis in 1, 2:
            offset, side = int(torch.randint(-pixels, pixels + 1, ())), scenes.shape[axis]
            places = (torch.arange(side, device=images.device) + offset).clamp(0, side - 1)
            scenes[:] = scenes.index_select(axis, places)


def _mirror(images: Tensor) -> None:
    """Mirror the scene, and mark the image in the blank place of the score.

    With a camera that is turned or off centre, a mirrored scene calls for other actions than a
    real one that resembles it. The mark lets the network tell the two apart.
    """
    rows = scene_rows(images.shape[1])
    images[:, :rows] = images[:, :rows].flip(2)
    images[:, rows:, :2] = 255


def _add_noise(images: Tensor, deviation: float) -> None:
    """Add a tint to each scene, and one pattern of brightness to all of them."""
    scenes = images[:, : scene_rows(images.shape[1])]
    count, height, width, channels = scenes.shape
    tints = torch.randn(count, 1, 1, channels, device=images.device).repeat(1, 1, width, 1)
    pattern = torch.randn(height, width, 1, device=images.device).repeat(1, 1, channels)
    scenes[:] = scenes.float().add_(tints, alpha=deviation).add_(deviation * pattern).clamp_(0, 255)
