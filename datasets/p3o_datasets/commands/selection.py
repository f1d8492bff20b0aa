"""Moved to `arguments.py`."""

from p3o_datasets.commands.arguments import *  # noqa: F403
