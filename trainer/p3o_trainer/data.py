"""From a store's episodes to what learners are shown."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from p3o_datasets import DamagedError, Episode, spans
from p3o_datasets.store.schema import CHUNK_FRAMES
from p3o_teleop.spec import GAS, STEER, STEERING_LOCK, ZOOM_IN_FRAMES, Actions
from p3o_teleop.utils.console import say
from p3o_trainer.algos.stage import Demonstrations
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.images import to_images
from p3o_trainer.runs import UsedFrames

MOST_FRAMES = 24_000
"""Beyond this many, demonstrations are thinned evenly, which bounds the trainer's memory."""
WIDEST_STEP = 5
"""To thin them further, whole chunks are passed over, which bounds the time to read them."""
NEAR_A_TILE = 10
"""Frames."""
NO_DEMONSTRATIONS = Demonstrations(*torch.empty(3, 0))

Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]


class Selection(NamedTuple):
    episode: Episode
    usable: Flags

    @property
    def used(self) -> UsedFrames:
        return UsedFrames(self.episode.id, tuple(spans(self.usable)))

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


class DemonstrationLoader:
    """It remembers the last lesson's images, so a new lap costs only its own frames."""

    def __init__(self, config: PolicyConfig, device: torch.device) -> None:
        self._config, self._device = config, device
        self._images: dict[tuple[str, bytes], Tensor] = {}

    def read(self, chosen: list[Selection]) -> tuple[list[Selection], Demonstrations]:
        """Those of the chosen that could be read, and their frames."""
        whole, keys, parts = [], [], []
        for (episode, usable), rows in zip(chosen, _thinned(chosen), strict=True):
            with _unless_damaged():
                key = episode.id, rows.tobytes()
                images = self._images[key] if key in self._images else self._decode(episode, rows)
                held = max(self._config.repeat // episode.stride, 1)
                actions = _decisions(episode.actions, usable, held)[rows]
                parts.append((images, torch.tensor(actions), torch.tensor(_on_road(episode)[rows])))
                whole.append(Selection(episode, usable))
                keys.append(key)
        if not parts:
            return [], NO_DEMONSTRATIONS
        columns = (torch.cat(column).to(self._device) for column in zip(*parts, strict=True))
        images, means, on_road = columns
        views = images.tensor_split(np.cumsum([len(part[0]) for part in parts])[:-1].tolist())
        self._images = dict(zip(keys, views, strict=True))
        return whole, Demonstrations(images, means, on_road | ~on_road.any())

    def _decode(self, episode: Episode, rows: Rows) -> Tensor:
        size, (chunks, places) = self._config.size, np.divmod(rows, CHUNK_FRAMES)
        images = [torch.empty((0, size, size, 3), dtype=torch.uint8)]
        for chunk in np.unique(chunks).tolist():
            frames = episode.chunk("observations", chunk)[places[chunks == chunk]]
            images.append(to_images(frames, self._config))
        return torch.cat(images).to(self._device)


def _thinned(chosen: list[Selection]) -> Iterator[Rows]:
    thinning = math.ceil(sum(int(usable.sum()) for _, usable in chosen) / MOST_FRAMES)
    chunk_step = math.ceil(thinning / WIDEST_STEP)
    for number, (_, usable) in enumerate(chosen):
        rows = np.flatnonzero(usable)[:: math.ceil(thinning / chunk_step)]
        yield rows[(rows // CHUNK_FRAMES + number) % chunk_step == 0]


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
