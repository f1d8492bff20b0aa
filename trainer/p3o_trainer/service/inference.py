"""The inference worker: it turns a window's frames into actions, so the window needs no torch."""

from typing import TYPE_CHECKING

import numpy as np

from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Action, Decision, Failure, Frame, Loaded, Weights
from p3o_teleop.spec import FRAME_SHAPE
from p3o_teleop.utils.processes import Parent

if TYPE_CHECKING:
    from p3o_trainer.evaluation.policy import LoadedPolicy


def decision_of(policy: "LoadedPolicy") -> Decision:
    prompted = policy.prompted
    return Decision(policy.probabilities, b"" if prompted is None else prompted.tobytes())


def main() -> None:
    parent = Parent(Weights | Frame)
    from p3o_trainer.evaluation.policy import LoadedPolicy
    from p3o_trainer.policy_files import decode_policy
    from p3o_trainer.threads import use_threads

    use_threads(1)
    policy: LoadedPolicy | None = None
    while True:
        for message in parent.receive(wait=True):
            if isinstance(message, Weights):
                try:
                    policy = LoadedPolicy(decode_policy(message.policy))
                    parent.send(Loaded())
                except P3OError as error:
                    parent.send(Failure(str(error)))
            elif policy:
                if message.first:
                    policy.reset()
                elif message.applied:
                    policy.override(np.array(message.applied, np.float32))
                frame = np.frombuffer(message.rgb, np.uint8).reshape(FRAME_SHAPE)
                action = tuple(policy(frame.copy()).tolist())
                parent.send(Action(message.number, action, decision_of(policy)))


if __name__ == "__main__":
    main()
