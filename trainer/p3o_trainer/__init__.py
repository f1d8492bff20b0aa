"""Trains and scores policies. Each name is imported on first use, as torch is slow to load."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from p3o_trainer.evaluation import evaluate
    from p3o_trainer.loaded_policy import load_policy
    from p3o_trainer.offline import pretrain, transfer

__all__ = ["evaluate", "load_policy", "pretrain", "transfer"]

_MODULES = {
    "evaluate": "evaluation",
    "load_policy": "loaded_policy",
    "pretrain": "offline",
    "transfer": "offline",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
