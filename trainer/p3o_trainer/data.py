"""Turns a store's episodes into the demonstrations that learners get."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from p3o_datasets import DamagedError, Episode, spans
from p3o_datasets.store.schema import CHUNK_FRAMES
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Round
from p3o_teleop.spec import (
    FPS,
    FRAME_SHAPE,
    GAS,
    STEER,
    STEERING_LOCK,
    TEST_SEEDS,
    ZOOM_IN_FRAMES,
    Actions,
    Pixels,
)
from p3o_teleop.utils.console import say
from p3o_trainer.algos.path import bearings_ahead
from p3o_trainer.algos.stage import DemoEpisode, Demonstrations
from p3o_trainer.config import PolicyConfig
from p3o_trainer.envs.source import open_loop
from p3o_trainer.nets.images import to_images
from p3o_trainer.runs import UsedFrames

MAX_FRAMES = 24_000
"""Beyond this many, the flat frames are thinned evenly, which bounds the trainer's memory."""
MAX_STEP = 5
"""To thin them further, whole chunks are skipped, which bounds the time to read them."""
NEAR_TILE_FRAMES = 10
_DECODE_FRAMES = 1000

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


def on_test_track(episode: Episode) -> bool:
    return episode.seed is not None and episode.seed in TEST_SEEDS


def select(episodes: Iterable[Episode], only: tuple[str, ...]) -> list[Selection]:
    """Return the episodes that have frames to learn from.

    Frames before the first gas are left out, since they would teach the agent to wait.
    """
    chosen = []
    for episode in episodes:
        if on_test_track(episode):
            continue
        try:
            under_way = np.maximum.accumulate(episode.actions[:, GAS] > 0)
            if (usable := episode.usable(only) & under_way).any():
                chosen.append(Selection(episode, usable))
        except DamagedError as error:
            say(f"{error}; training continues without it")
    return chosen


def round_of(chosen: list[Selection]) -> Round:
    """Count the driving that a round learns from."""
    corrections = [each for each in chosen if _is_correction(each.episode)]
    return Round(
        episodes=len(chosen) - len(corrections),
        seconds=sum(each.frames for each in chosen) / FPS,
        takeovers=sum(len(each.used.ranges) for each in corrections),
        takeover_seconds=sum(each.frames for each in corrections) / FPS,
    )


def _is_correction(episode: Episode) -> bool:
    return bool((episode.drivers == "agent").any())


class DemonstrationLoader:
    """Keeps the images that it last decoded, so a new episode costs only its own frames."""

    def __init__(self, config: PolicyConfig, device: torch.device, *, rewards: bool = True) -> None:
        self._config, self._device, self._rewards = config, device, rewards
        self._images: dict[tuple[str, bytes], Tensor] = {}
        self.damaged: dict[str, DamagedError] = {}
        """The episodes whose frames raised an error when a learner used them, by id."""

    def load(self, chosen: list[Selection]) -> Demonstrations:
        self.damaged = {}
        return Demonstrations(tuple(map(self._ordered, chosen)), lambda: self._flatten(chosen))

    def _ordered(self, selection: Selection) -> DemoEpisode:
        episode = selection.episode

        def frames(rows: ArrayLike) -> Tensor:
            try:
                return torch.from_numpy(_read_frames(episode, rows))
            except DamagedError as error:
                self.damaged[episode.id] = error
                raise

        actions, usable = torch.tensor(episode.actions), torch.tensor(selection.usable)
        return DemoEpisode(actions, episode.drivers, usable, episode.stride, frames)

    def _flatten(self, chosen: list[Selection]) -> tuple[Tensor, ...]:
        keys, parts = [], []
        for (episode, usable), rows in zip(chosen, _thinned(chosen), strict=True):
            keys.append(key := (episode.id, rows.tobytes()))
            held = max(self._config.repeat // episode.stride, 1)
            actions = torch.tensor(_decisions(episode.actions, usable, held)[rows])
            try:
                images = self._images[key] if key in self._images else self._decode(episode, rows)
                on_road = torch.tensor(_on_road(episode, self._rewards)[rows])
                takeovers = torch.full_like(on_road, _is_correction(episode))
                parts.append(
                    (images, actions, on_road, takeovers, _bearings(episode, usable)[rows])
                )
            except DamagedError as error:
                self.damaged[episode.id] = error
        if self.damaged:
            raise next(iter(self.damaged.values()))
        if not parts:
            raise P3OError("a stage used the demonstrations; give its method needs_demonstrations")
        columns = (torch.cat(column).to(self._device) for column in zip(*parts, strict=True))
        images, means, on_road, takeovers, bearings = columns
        sizes = [len(part[0]) for part in parts]
        self._images = dict(zip(keys, torch.split(images, sizes), strict=True))
        return images, means, on_road | ~on_road.any(), takeovers, bearings

    def _decode(self, episode: Episode, rows: Rows) -> Tensor:
        batches = np.array_split(rows, len(rows) // _DECODE_FRAMES + 1)
        images = [to_images(_read_frames(episode, batch), self._config) for batch in batches]
        return torch.cat(images).to(self._device)


def _read_frames(episode: Episode, rows: ArrayLike) -> Pixels:
    """Decode each chunk that holds one of the rows, once."""
    checked = np.arange(episode.observation_count)[np.asarray(rows, np.intp)]
    chunks, places = np.divmod(checked, CHUNK_FRAMES)
    frames = np.empty((len(checked), *FRAME_SHAPE), np.uint8)
    for chunk in np.unique(chunks).tolist():
        frames[chunks == chunk] = episode.chunk("observations", chunk)[places[chunks == chunk]]
    return frames


def _thinned(chosen: list[Selection]) -> Iterator[Rows]:
    thinning = math.ceil(sum(int(usable.sum()) for _, usable in chosen) / MAX_FRAMES)
    chunk_step = math.ceil(thinning / MAX_STEP)
    for number, (_, usable) in enumerate(chosen):
        rows = np.flatnonzero(usable)[:: math.ceil(thinning / chunk_step)]
        yield rows[(rows // CHUNK_FRAMES + number) % chunk_step == 0]


def _decisions(recorded: Actions, usable: Flags, frames: int) -> Actions:
    """Return the mean of the usable actions over each frame and the few after it."""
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


def _bearings(episode: Episode, usable: Flags) -> Tensor:
    """An episode that skips frames has no path, because its actions are incomplete."""
    poses = open_loop(torch.tensor(episode.actions))
    return bearings_ahead(poses, torch.tensor(usable & (episode.stride == 1)))


def _on_road(episode: Episode, use_rewards: bool) -> Flags:
    on_road = np.arange(episode.frames) * episode.stride >= ZOOM_IN_FRAMES
    if use_rewards and episode.rewards is not None:
        reach = max(NEAR_TILE_FRAMES // episode.stride, 1)
        near = np.convolve(episode.rewards > 0, np.ones(2 * reach + 1))[reach:-reach]
        on_road &= near > 0
    return on_road
