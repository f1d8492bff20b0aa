"""From a store's episodes to what learners are shown."""

from collections.abc import Iterable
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
        try:
            episode.check()
        except DamagedError as error:
            say(f"{error}; training goes on without it")
            continue
        under_way = np.maximum.accumulate(episode.actions[:, GAS] > 0)
        if (usable := episode.usable(only) & under_way).any():
            chosen.append(Selection(episode, usable))
    return chosen


def demonstrations_of(
    chosen: list[Selection], config: PolicyConfig, device: torch.device
) -> Demonstrations:
    thinning = -(-sum(int(usable.sum()) for _, usable in chosen) // FRAME_LIMIT)
    parts = []
    for episode, usable in chosen:
        rows = np.flatnonzero(usable)[::thinning]
        images = to_images(episode.array("observations")[rows], config)
        actions = _decisions(episode.actions, usable, max(config.repeat // episode.stride, 1))
        parts.append((images, torch.tensor(actions[rows]), torch.tensor(_on_road(episode)[rows])))
    columns = [torch.cat(column).to(device) for column in zip(*parts, strict=True)]
    if not columns[2].any():
        columns[2][:] = True
    return Demonstrations(*columns)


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
