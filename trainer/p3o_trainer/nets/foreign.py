"""The default method's prompts before a torch policy that was trained elsewhere."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from p3o_teleop.spec import SIZE, Pixels
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.action_sets import ActionSet
from p3o_trainer.nets.agent import Agent, Percepts
from p3o_trainer.nets.images import to_floats, to_levels
from p3o_trainer.nets.policy import FEATURES, Encoder
from p3o_trainer.nets.prompts import Repaint
from p3o_trainer.nets.road import RoadPrompt


class ForeignPolicy(ActionSet, ABC):
    """What `--source FILE.py:NAME` returns. It also defines `distribution` and `to_actions`."""

    variant = "env1"
    """The variant that it was trained in: a built-in name or a TOML file."""
    repeat = 1
    """Frames for which it holds each action."""
    stack = 1
    """Number of stacked frames, one per decision."""

    @abstractmethod
    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor | None]:
        """The outputs for `distribution`, and the value if it has one, with gradients to `frames`.

        `frames` are floats from 0 to 255, shape (N, stack, 96, 96, 3), the oldest first.
        """

    def to_choices(self, actions: Tensor) -> Tensor:
        raise NotImplementedError("a policy trained elsewhere is not fitted to actions")


class Critic(nn.Module):
    """The policy's own value, if any, was learned on other rewards, so it is only an input here."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(Encoder(SIZE), nn.LayerNorm(FEATURES), nn.ReLU())
        self.value = nn.Linear(FEATURES + 1, 1)

    def forward(self, images: Tensor, theirs: Tensor | None) -> Tensor:
        hint = images.new_zeros(len(images)) if theirs is None else theirs.detach().asinh()
        value: Tensor = self.value(torch.cat([self.encoder(images), hint.view(-1, 1)], 1))
        return value.squeeze(1)


class ForeignAgent(Agent):
    kind = "foreign"
    state_size = RoadPrompt.state_size
    added_in_format_2 = ("road.", "prompt.correction.")

    def __init__(self, foreign: ForeignPolicy) -> None:
        nn.Module.__init__(self)
        self.config = PolicyConfig(96, foreign.repeat, foreign.stack, sees_score=True)
        self.foreign = foreign.eval()
        self.prompt = nn.ModuleDict({"repaint": Repaint(SIZE), "critic": Critic()})
        self.prompt["correction"] = correction = nn.Conv2d(3, 3, 3, padding=1, bias=False)
        nn.init.zeros_(correction.weight)
        self.road = RoadPrompt(SIZE, foreign.repeat)

    @classmethod
    def around(cls, source: Agent) -> Agent:
        assert isinstance(source, cls)
        return cls(source.foreign)

    @property
    def action_set(self) -> ActionSet:
        return self.foreign

    @property
    def is_prompted(self) -> bool:
        return bool(self.road.fitted or self.prompt["repaint"].fitted)

    def preprocess(
        self, frames: Pixels | Tensor, actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        images, state = super().preprocess(frames, actions, state)
        return self.road.forward(images, actions, state) if self.road.fitted else (images, state)

    def forward(self, percepts: Percepts) -> tuple[Tensor, Tensor]:
        repainted = self._repainted(percepts)
        outputs, value = self.foreign.forward((repainted + 1) * 127.5)
        return outputs, self.prompt["critic"](repainted[:, -1].detach(), value)

    def prompted(self, percepts: Percepts) -> Tensor:
        return to_levels(self._repainted(percepts)[:, -1])

    def _repainted(self, percepts: Percepts) -> Tensor:
        frames = to_floats(torch.unflatten(percepts[0], 3, (-1, 3)).movedim(3, 1).contiguous())
        repainted: Tensor = self.prompt["repaint"](frames.flatten(0, 1))
        if self.road.fitted:  # Step 2 needs something to train in place of the colour prompt.
            change = self.prompt["correction"](repainted.permute(0, 3, 1, 2))
            repainted = repainted + change.permute(0, 2, 3, 1)
        return repainted.view_as(frames)
