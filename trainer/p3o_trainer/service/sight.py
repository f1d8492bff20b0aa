"""A policy's last decision, as it is sent to a window."""

from p3o_teleop.protocol.messages import Sight
from p3o_trainer.evaluation.policy import LoadedPolicy


def sight_of(policy: LoadedPolicy) -> Sight:
    prompted = policy.prompted
    return Sight(policy.probabilities, b"" if prompted is None else prompted.tobytes())
