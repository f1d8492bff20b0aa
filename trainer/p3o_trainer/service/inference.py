"""The inference worker: it turns a window's frames into actions, so the window needs no torch."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Action, Decision, Failure, Frame, Loaded, Weights
from p3o_teleop.spec import FRAME_SHAPE
from p3o_teleop.utils.processes import Parent

if TYPE_CHECKING:
    from p3o_trainer.evaluation.policy import LoadedPolicy


def load(policy: str | bytes, code: str) -> "LoadedPolicy":
    """Load a policy file. The user's FILE.py:NAME, if any, runs only if the policy needs it."""
    from p3o_trainer.evaluation.policy import load_policy
    from p3o_trainer.policy_files import needs_code, read_policy

    data = policy if isinstance(policy, bytes) else read_policy(policy)
    return load_policy(data, code if code and needs_code(data) else None)


def decision_of(policy: "LoadedPolicy") -> Decision:
    prompted = policy.prompted
    return Decision(policy.probabilities, b"" if prompted is None else prompted.tobytes())


class Inference:
    """Follows one episode after another with the newest policy.

    A prompt estimates the car's speed from all of the episode's actions, so a policy that arrives
    while the car is under way takes over in the next episode.
    """

    def __init__(self, policy: "LoadedPolicy") -> None:
        self.newest = self._policy = policy
        self._under_way = False

    def answer(self, message: Frame) -> Action:
        frame = np.frombuffer(message.rgb, np.uint8).reshape(FRAME_SHAPE).copy()
        starts = message.first or (not self._under_way and self._policy is not self.newest)
        if starts:
            self._policy, self._under_way = self.newest, False
            self._policy.reset()
        if starts or not message.applied:
            action = self._policy(frame)
        # This frame stands in for any that the window did not send.
        for applied in message.applied:
            self._policy.override(np.array(applied, np.float32))
            action, self._under_way = self._policy(frame), True
        return Action(message.number, tuple(action.tolist()), decision_of(self._policy))


def main() -> None:
    parent = Parent(Weights | Frame)
    from p3o_trainer.threads import use_threads

    use_threads(1)
    inference: Inference | None = None
    while True:
        for message in parent.receive(wait=True):
            if isinstance(message, Weights):
                try:
                    policy = load(message.policy, sys.argv[1])
                    inference = inference or Inference(policy)
                    inference.newest = policy
                    parent.send(Loaded())
                except P3OError as error:
                    parent.send(Failure(str(error)))
            elif inference:
                parent.send(inference.answer(message))


if __name__ == "__main__":
    main()
