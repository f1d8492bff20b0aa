"""A policy's last decision, as it is sent to a window."""

from p3o_teleop.messages import Sight
from p3o_trainer.loaded_policy import LoadedPolicy


def sight_of(policy: LoadedPolicy) -> Sight:
    prompted = policy.prompted
    return Sight(policy.probabilities, b"" if prompted is None else prompted.tobytes())
