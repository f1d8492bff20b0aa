"""The names of the devices and of the built-in methods, which a window must know without torch."""

from typing import Literal

from p3o_teleop.errors import BadInputError, suggest

Device = Literal["auto", "cpu", "cuda", "mps"]

DEFAULT_METHOD = "p3o-repaint"
METHOD_NAMES = (
    DEFAULT_METHOD, "p3o", "bc", "bc-ppo", "ppo-ft", "ppo", "lusr", "wappo", "pad", "randomised",
    "zero-shot", "random", "p3o-repaint-step1", "p3o-repaint-step2", "p3o-step1", "p3o-step2",
)  # fmt: skip


def require_method(name: str) -> None:
    if name not in METHOD_NAMES:
        raise BadInputError(f'"{name}" is not a method; {suggest(name, METHOD_NAMES)}')
