"""The code that the recorder and the trainer share. Importing it registers the environments."""

import os

from gymnasium import register

__version__ = "0.2.0"

# pygame prints a greeting on stdout, which would corrupt the output of `--json`.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

register(
    "P3O/CarRacing-v0",
    entry_point="p3o_teleop.envs.box2d:VariantCarRacing",
    max_episode_steps=1000,
    reward_threshold=900,
)
register(
    "P3O/CarRacingFast-v0",
    entry_point="p3o_teleop.envs.fast:FastCarRacing",
    vector_entry_point="p3o_teleop.envs.fast:FastCarRacingVector",
    max_episode_steps=1000,
    reward_threshold=900,
)
