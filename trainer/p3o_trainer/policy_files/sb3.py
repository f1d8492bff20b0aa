"""Reads a Stable-Baselines3 checkpoint without running the code that it holds.

The zip's `data` member is JSON. Beside each pickled object it has that object's attributes as
text, and only those are read. The sizes of the layers come from the weights.
"""

import io
import json
import pickle
import re
import zlib
from pathlib import Path
from typing import Any, get_args
from zipfile import BadZipFile, ZipFile

import msgspec
import torch
from torch import Tensor

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.sources import SB3Checkpoint
from p3o_teleop.spec import DISCRETE_ACTIONS, HIGH, LOW
from p3o_teleop.utils.console import say
from p3o_trainer.nets.sb3 import Activation, SB3Config, SB3Policy

MEMBER_BYTES_LIMIT = 512 * 2**20

_PPO, _SAC = "stable_baselines3.common.policies", "stable_baselines3.sac.policies"
_PREFIXES = {
    _PPO: {
        "features_extractor.": "extractor.",
        "pi_features_extractor.": "extractor.",  # It wins if the extractor is not shared.
        "mlp_extractor.policy_net.": "latent.",
        "mlp_extractor.shared_net.": "shared.",
        "action_net.": "mean.",
        "log_std": "log_std",
    },
    _SAC: {
        "actor.features_extractor.": "extractor.",
        "actor.latent_pi.": "latent.",
        "actor.mu.0.": "mean.",
        "actor.mu.": "mean.",
        "actor.log_std.": "deviation.",
        "actor.log_std": "log_std",
    },
}
"""For each algorithm, the names of the actor's weights in the checkpoint and in `SB3Policy`."""
_EXTRACTORS = [
    f"<class 'stable_baselines3.common.torch_layers.{name}'>"
    for name in ("NatureCNN", "FlattenExtractor")
]


class _UnsupportedError(Exception):
    """The message names a part of the checkpoint that cannot be rebuilt."""


def read_checkpoint(checkpoint: SB3Checkpoint) -> SB3Policy:
    path, digest = checkpoint.path, checkpoint.sha256()
    try:
        with ZipFile(path) as archive:
            data = json.loads(_read(archive, "data"))
            weights = _actor_weights(data, _read(archive, "policy.pth"))
            has_info = "system_info.txt" in archive.namelist()
            system = _read(archive, "system_info.txt") if has_info else b""
        skip = checkpoint.skip or _skip_of_rl_zoo(path)
        fields = _input_of(data, checkpoint.grey, system) | _actor_of(data, weights)
        config = msgspec.convert(fields | {"sha256": digest, "skip": skip or 1}, SB3Config)
        policy = SB3Policy(config)
        policy.load_state_dict(weights)
    except (_UnsupportedError, msgspec.ValidationError) as error:
        raise BadInputError(
            f"{path} cannot be used as it is: {str(error)[:200]}; "
            "wrap it in a ForeignPolicy and give FILE.py:NAME"
        ) from None
    except (
        *(BadZipFile, zlib.error, EOFError, pickle.UnpicklingError, RuntimeError),
        *(LookupError, ValueError, TypeError, AttributeError, OverflowError),
    ) as error:
        cause = "its weights are not plain tensors" if isinstance(error, pickle.PickleError) else ""
        cause = cause or " ".join(str(error).split())[:120]
        raise BadInputError(
            f"{path} is damaged or not a Stable-Baselines3 checkpoint ({cause}); "
            "give the file that model.save() wrote"
        ) from None
    if not skip:
        say(f"{path} does not record a frame skip, so none is used; set one as {path}:skip=N")
    policy.variant = checkpoint.variant
    return policy


def _read(archive: ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MEMBER_BYTES_LIMIT:
        raise ValueError(f"its {name} is over {MEMBER_BYTES_LIMIT:,} bytes")
    return archive.read(name)


def _skip_of_rl_zoo(path: Path) -> int | None:
    """RL Zoo lists the wrappers in a config.yml, which is beside the checkpoint or just below."""
    for config in [*path.parent.glob("CarRacing*/config.yml"), *path.parent.glob("config.yml")]:
        if found := re.search(rb"\.FrameSkip:\s+skip: (\d{1,2})\b", config.read_bytes()):
            return int(found[1])
    return None


def _actor_weights(data: dict[str, Any], saved: bytes) -> dict[str, Tensor]:
    module = data["policy_class"]["__module__"]
    if module not in _PREFIXES:
        raise _UnsupportedError(f"its policy class is from {module}, and is not PPO's or SAC's")
    theirs = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
    ours = {}
    for old, new in _PREFIXES[module].items():
        for name in [each for each in theirs if each.startswith(old)]:
            ours[new + name.removeprefix(old)] = theirs.pop(name)
    if any(name.startswith("shared.") for name in ours):
        raise _UnsupportedError("its net_arch has shared layers")
    if not all(each.isfinite().all() for each in ours.values()):
        raise ValueError("a weight is NaN or infinite")
    return ours


def _input_of(data: dict[str, Any], grey: str | None, system: bytes) -> dict[str, object]:
    space = data["observation_space"]
    shape: list[int] = space.get("_shape") or space.get("shape") or []
    if len(shape) != 3:
        described = f"of shape {tuple(shape)}" if shape else space[":type:"]
        raise _UnsupportedError(f"its observation, {described}, is not an image")
    low, high = _numbers(space["low"])[0], _numbers(space["high"])[0]
    if low != 0 or high not in (1, 255):
        raise _UnsupportedError(f"its pixels run from {low:g} to {high:g}, as with VecNormalize")
    channels, height, width = shape
    if channels > min(height, width):
        raise _UnsupportedError("its images do not have their channels first")
    if grey is None and channels % 3:
        # Gymnasium's wrapper used OpenCV's weights before version 1.0.
        grey = "gymnasium" if re.search(rb"Gymnasium: [1-9]", system) else "opencv"
    normalises = space["dtype"] == "uint8" and data["policy_kwargs"].get("normalize_images", True)
    return {
        "height": height,
        "width": width,
        "grey": grey,
        "stack": channels if grey else channels // 3,
        "divides": high == 1 or bool(normalises),
    }


def _actor_of(data: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, object]:
    options, is_sac = data["policy_kwargs"], data["policy_class"]["__module__"] == _SAC
    if (extractor := options.get("features_extractor_class", _EXTRACTORS[0])) not in _EXTRACTORS:
        raise _UnsupportedError(f"it has its own features extractor, {extractor}")
    activation = "ReLU" if is_sac else "Tanh"
    if named := options.get("activation_fn"):
        found = re.fullmatch(r"<class 'torch\.nn\.modules\.activation\.(\w+)'>", named)
        if not found or (activation := found[1]) not in get_args(Activation):
            raise _UnsupportedError(f"its activation is {named}")

    space, use_sde = data["action_space"], bool(data.get("use_sde"))
    bounds = [_numbers(space.get(key, "")) for key in ("low", "high")]
    is_discrete = "Discrete'" in space[":type:"] and str(space.get("n")) == str(
        len(DISCRETE_ACTIONS)
    )
    rescale = bounds == [[-1] * 3, [1] * 3]
    if not (is_discrete or rescale or bounds == [LOW.tolist(), HIGH.tolist()]):
        described = f"from {bounds[0]} to {bounds[1]}" if bounds[0] else space.get("n", "choices")
        raise _UnsupportedError(f"its actions ({described}) are not CarRacing's")
    continuous_head = "sde" if use_sde else "sac" if is_sac else "gaussian"
    features = weights.get("extractor.linear.0.bias")
    return {
        "features": None if features is None else len(features),
        "hidden": [len(bias) for key, bias in weights.items() if re.match(r"latent.*bias", key)],
        "activation": activation,
        "head": "discrete" if is_discrete else continuous_head,
        "full_std": options.get("full_std", True),
        "use_expln": options.get("use_expln", False),
        "clip_mean": max(options.get("clip_mean", 2.0), 0) if is_sac and use_sde else 0,
        "squash": is_sac or options.get("squash_output", False),
        "rescale": rescale,
    }


def _numbers(printed_array: str) -> list[float]:
    return [float(each) for each in re.findall(r"-?(?:inf|\d+\.?\d*)", printed_array[:200])]
