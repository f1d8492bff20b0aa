"""What the window says about each training method."""

from typing import NamedTuple

from p3o_teleop.protocol.messages import State, Status


class MethodInfo(NamedTuple):
    description: str
    learns_from_driving: bool
    """Whether the method imitates the driver, so that episodes and corrections change it."""
    uses_source: bool
    """Whether it starts from the source policy, so that comparing the two makes sense."""


_METHODS = {
    "p3o-repaint": MethodInfo(
        "Learns where the road is from the path that you drove, redraws it for the pretrained "
        "policy, then practises.",
        True,
        True,
    ),
    "p3o": MethodInfo(
        "The P3O paper's method. Trains an input network for the pretrained policy by "
        "imitation, then by PPO.",
        True,
        True,
    ),
    "bc": MethodInfo(
        "Behaviour cloning. Copies your driving from scratch, with no pretrained policy and no "
        "reward.",
        True,
        False,
    ),
    "bc-ppo": MethodInfo(
        "Copies your driving from scratch, then practises by PPO until it outdrives you.",
        True,
        False,
    ),
    "ppo-ft": MethodInfo(
        "Fine-tunes the pretrained policy by PPO, from reward alone. It ignores your driving.",
        False,
        True,
    ),
    "ppo": MethodInfo(
        "Learns from scratch by PPO, from reward alone. It ignores your driving, and is slow.",
        False,
        False,
    ),
    "lusr": MethodInfo(
        "Learns features that are the same in many variants, and drives from those. It ignores "
        "your driving.",
        False,
        False,
    ),
    "wappo": MethodInfo(
        "Matches the features of your frames to those of the source variant. It ignores your "
        "actions.",
        False,
        True,
    ),
    "pad": MethodInfo(
        "Adapts the pretrained policy by guessing its own actions from its frames. It ignores "
        "your driving.",
        False,
        True,
    ),
    "randomised": MethodInfo(
        "Trains the pretrained policy in many random variants, but not in yours. It ignores your "
        "driving.",
        False,
        True,
    ),
    "zero-shot": MethodInfo("The pretrained policy as it is, with no training.", False, True),
    "random": MethodInfo("An untrained policy, for comparison.", False, False),
    "p3o-repaint-step1": MethodInfo(
        "Only the first step of p3o-repaint, which learns the road from your driving.", True, True
    ),
    "p3o-repaint-step2": MethodInfo(
        "Only the second step of p3o-repaint, which practises. It ignores your driving.",
        False,
        True,
    ),
    "p3o-step1": MethodInfo("Only the first step of p3o, which imitates your driving.", True, True),
    "p3o-step2": MethodInfo(
        "Only the second step of p3o, which is PPO. It ignores your driving.", False, True
    ),
}


def method_info(name: str) -> MethodInfo:
    """Describe a method. Nothing is claimed for one that only a remote trainer knows."""
    return _METHODS.get(name, MethodInfo("", learns_from_driving=False, uses_source=False))


def needs_more_driving(status: Status) -> bool:
    """Whether training ended with a low score, which further episodes or corrections may raise."""
    is_low = status.detail.startswith("training failed: the best score")
    return (
        is_low and status.state is State.FAILED and method_info(status.method).learns_from_driving
    )
