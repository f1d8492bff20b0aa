"""Trains and scores policies. Each name is imported on first use, as torch is slow to load."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from p3o_trainer.api import pretrain, transfer
    from p3o_trainer.evaluation.policy import load_policy
    from p3o_trainer.evaluation.scoring import evaluate
    from p3o_trainer.policy_files.onnx import export

__all__ = ["evaluate", "export", "load_policy", "pretrain", "transfer"]

_MODULES = {
    "evaluate": "evaluation.scoring",
    "export": "policy_files.onnx",
    "load_policy": "evaluation.policy",
    "pretrain": "api",
    "transfer": "api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
