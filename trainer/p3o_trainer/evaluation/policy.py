"""Wraps an agent as a function from a frame to an action."""

import numpy as np
import torch

from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import FRAME_SHAPE, Actions, Pixels
from p3o_teleop.utils.plugins import is_plugin, load_plugin
from p3o_trainer.methods import Method
from p3o_trainer.nets.agent import Agent, Observation, Percepts
from p3o_trainer.policy_files import PolicyLike, Saved, decode_policy, read_policy


class LoadedPolicy:
    """Call it on every frame, and `reset` it before each episode. It repeats actions itself."""

    def __init__(self, saved: Saved, source: str | None = None, method: str | None = None) -> None:
        self.source, self.method = source, method
        """The FILE.py:NAME that another process needs to rebuild the agent, if any."""
        self.agent, self.variant = saved.agent, saved.header.variant
        self._frames = 0
        self._action = np.zeros(3, np.float32)
        self._applied: list[Actions] = []
        self._seen: Observation | None = None
        self._last: tuple[Percepts, torch.Tensor] | None = None

    def reset(self) -> None:
        self._frames = 0

    def replace_agent(self, agent: Agent) -> None:
        """Go on with newer weights. A prompt keeps its estimate of the time and the car's speed."""
        if (type(agent), agent.config) != (type(self.agent), self.agent.config):
            self._frames, self._seen = 0, None
        self.agent, self._last = agent, None

    @property
    def decides(self) -> bool:
        """Whether the next call will use its frame."""
        return self._frames % self.agent.config.repeat == 0

    def __call__(self, frame: Pixels) -> Actions:
        if self.decides:
            self._decide(np.asarray(frame))
        return self.hold()

    def hold(self) -> Actions:
        """Repeat the last decision for one frame."""
        self._frames += 1
        self._applied.append(self._action)
        return self._action.copy()

    def override(self, action: Actions) -> None:
        """Record the action that was applied instead of the last one returned, as in a takeover."""
        self._applied[-1:] = [np.asarray(action, np.float32)]

    @property
    def prompted(self) -> Pixels | None:
        """The prompt's output for the last frame that it saw, if that output is an image."""
        images = self.agent.prompted(self._last[0]) if self._last else None
        return None if images is None else images[0].contiguous().numpy()

    @property
    def probabilities(self) -> dict[str, float]:
        return self.agent.action_set.describe(self._last[1]) if self._last else {}

    @torch.inference_mode()
    def _decide(self, frame: Pixels) -> None:
        if frame.shape != FRAME_SHAPE or frame.dtype != np.uint8:
            raise BadInputError(
                f"a frame is {frame.dtype} of shape {frame.shape}; give uint8 of {FRAME_SHAPE}"
            )
        applied = torch.from_numpy(np.mean(self._applied or [self._action], 0, keepdims=True))
        first, self._applied = torch.tensor([self._frames == 0]), []
        self._seen = seen = self.agent.observe(frame[None], applied, first, self._seen)
        percepts = self.agent.perceive(seen.images)
        outputs, _ = self.agent.forward(percepts)
        overrides_act = type(self.agent).act is not Agent.act
        actions = self.agent.act(seen.images) if overrides_act else self.agent.likeliest(outputs)
        self._action, self._last = actions[0].numpy(), (percepts, outputs)


def load_policy(
    policy: PolicyLike | bytes = "source", source: str | None = None, method: str | None = None
) -> LoadedPolicy:
    """Load the best policy of a run, a policy file, or the shipped "source".

    A run never names code to run. If its source was trained elsewhere, `source` must name that
    code as FILE.py:NAME. If its method has its own `Agent` class, `method` must name the method.
    """
    if method is not None and not is_plugin(method):
        raise BadInputError(f"--method is only for a FILE.py:NAME; leave out --method {method}")
    agent_class = load_plugin(method, Method).agent if method else None
    if isinstance(policy, bytes):
        data, origin = policy, "the policy"
    else:
        data, origin = read_policy(policy), str(policy)
    return LoadedPolicy(decode_policy(data, origin, source, agent_class), source, method)
