"""Stores of CarRacing episodes: recording, reading, labelling and exchanging them."""

from p3o_datasets.store.episode import (
    EPISODE_BYTES_LIMIT,
    Episode,
    episode_from_bytes,
    episode_to_bytes,
    make_episode,
)
from p3o_datasets.store.labels import Labels, Range, spans
from p3o_datasets.store.recording import Writer
from p3o_datasets.store.schema import FRAME_LIMIT, DamagedError, DriverKind, Ending, Info, Setup
from p3o_datasets.store.store import Store, create_store, open_store, require_room_for_store

__all__ = [
    "EPISODE_BYTES_LIMIT",
    "FRAME_LIMIT",
    "DamagedError",
    "DriverKind",
    "Ending",
    "Episode",
    "Info",
    "Labels",
    "Range",
    "Setup",
    "Store",
    "Writer",
    "create_store",
    "episode_from_bytes",
    "episode_to_bytes",
    "make_episode",
    "open_store",
    "require_room_for_store",
    "spans",
]
