"""Policy files: our own format, checkpoints of Stable-Baselines3 to read, and ONNX to write."""

from p3o_trainer.policy_files.native import (
    AGENTS,
    SHIPPED_SOURCE,
    PolicyLike,
    Saved,
    Tensors,
    decode_policy,
    decode_source,
    encode_policy,
    load_agent,
    needs_code,
    pack,
    read_policy,
    unpack,
    wrap_foreign,
)

__all__ = [
    "AGENTS",
    "SHIPPED_SOURCE",
    "PolicyLike",
    "Saved",
    "Tensors",
    "decode_policy",
    "decode_source",
    "encode_policy",
    "load_agent",
    "needs_code",
    "pack",
    "read_policy",
    "unpack",
    "wrap_foreign",
]
