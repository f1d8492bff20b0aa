"""From a store's episodes to what learners are shown."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from p3o_datasets import DamagedError, Episode, spans
from p3o_teleop.actions import GAS, STEER, STEERING_LOCK, Actions
from p3o_teleop.console import say
from p3o_teleop.observation import ZOOM_IN_FRAMES
from p3o_trainer.algos.stage import Demonstrations
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.images import to_images
from p3o_trainer.runs import Used

FRAME_LIMIT = 24_000
"""Beyond this many, demonstrations are thinned evenly, which bounds the trainer's memory."""
NEAR_A_TILE = 10
"""Frames."""
NO_DEMONSTRATIONS = Demonstrations(*torch.empty(3, 0))
_FRAMES_AT_ONCE = 256

Flags = NDArray[np.bool_]


class Selection(NamedTuple):
    episode: Episode
    usable: Flags

    @property
    def used(self) -> Used:
        return Used(self.episode.id, tuple(spans(self.usable)))

    @property
    def frames(self) -> int:
        return int(self.usable.sum()) * self.episode.stride


def select(episodes: Iterable[Episode], only: tuple[str, ...]) -> list[Selection]:
    """The episodes with frames to learn from. Waiting on the start line teaches only to wait."""
    chosen = []
    for episode in episodes:
        with _unless_damaged():
            under_way = np.maximum.accumulate(episode.actions[:, GAS] > 0)
            if (usable := episode.usable(only) & under_way).any():
                chosen.append(Selection(episode, usable))
    return chosen


def read(
    chosen: list[Selection], config: PolicyConfig, device: torch.device
) -> tuple[list[Selection], Demonstrations]:
    """Those of the chosen that could be read, and their frames."""
    thinning = -(-sum(int(usable.sum()) for _, usable in chosen) // FRAME_LIMIT)
    whole, parts = [], []
    for episode, usable in chosen:
        with _unless_damaged():
            rows = np.flatnonzero(usable)[::thinning]
            batches = np.array_split(rows, len(rows) // _FRAMES_AT_ONCE + 1)
            frames = (
                np.stack([episode.observation(row).copy() for row in batch]) for batch in batches
            )
            images = torch.cat([to_images(each, config) for each in frames])
            actions = _decisions(episode.actions, usable, max(config.repeat // episode.stride, 1))
            parts.append(
                (images, torch.tensor(actions[rows]), torch.tensor(_on_road(episode)[rows]))
            )
            whole.append(Selection(episode, usable))
    if not parts:
        return [], NO_DEMONSTRATIONS
    images, means, on_road = (torch.cat(column).to(device) for column in zip(*parts, strict=True))
    return whole, Demonstrations(images, means, on_road | ~on_road.any())


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        say(f"{error}; training goes on without it")


def _decisions(recorded: Actions, usable: Flags, frames: int) -> Actions:
    """The mean of the usable actions over each frame and the few after it."""
    actions = recorded.copy()
    actions[:, STEER] = actions[:, STEER].clip(-STEERING_LOCK, STEERING_LOCK)
    # Tools differ in how hard their gas key presses, and the agent has only one gas.
    gas = actions[usable, GAS]
    if (gas > 0).any():
        actions[:, GAS] = (actions[:, GAS] / np.quantile(gas[gas > 0], 0.75)).clip(0, 1)
    weighted = np.column_stack([actions, np.ones(len(actions))]) * usable[:, None]
    padded = np.pad(weighted, ((0, frames - 1), (0, 0)))
    sums = np.lib.stride_tricks.sliding_window_view(padded, frames, axis=0).sum(2)
    means: Actions = (sums[:, :3] / sums[:, 3:].clip(1)).astype(np.float32)
    return means


def _on_road(episode: Episode) -> Flags:
    on_road = np.arange(episode.frames) * episode.stride >= ZOOM_IN_FRAMES
    if episode.rewards is not None:
        reach = max(NEAR_A_TILE // episode.stride, 1)
        near = np.convolve(episode.rewards > 0, np.ones(2 * reach + 1))[reach:-reach]
        on_road &= near > 0
    return on_road
