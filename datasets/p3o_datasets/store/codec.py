"""Moved to `schema.py`."""

from p3o_datasets.store.schema import *  # noqa: F403
