"""Builds what learners may see of the target and the source. Only this side knows variants."""

import numpy as np
import torch
from torch import Tensor

from p3o_teleop import seeds
from p3o_teleop.observation import ZOOM_IN_FRAMES
from p3o_teleop.variants import Variant
from p3o_trainer.algos.stage import Demonstrations, Materials
from p3o_trainer.arena import Arena, drive_tracks
from p3o_trainer.checkpoint import Spent
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import Saved

GIVE_UP_FRAMES = 100
"""On a selection track, a car with no new tile for this long is not simulated further."""
_SAMPLING_CARS = 32


class Worlds:
    def __init__(self, agent: Agent, variant: Variant, source: Saved, spent: Spent) -> None:
        self._agent, self._variant, self._source, self._spent = agent, variant, source, spent
        self._rng = np.random.default_rng(0)
        self._arena: Arena | None = None

    def materials(self, demonstrations: Demonstrations, seed: list[int]) -> Materials:
        """For a stage, whose randomness then depends on `seed` alone."""
        self._rng = np.random.default_rng(seed)
        torch.manual_seed(int(self._rng.integers(2**63)))
        return Materials(
            self._agent, demonstrations, self._target, self._source_arena, self._source_images
        )

    def score(self, tracks: int) -> np.ndarray:
        selection = seeds.SELECTION[:tracks]
        scores, frames = drive_tracks(self._agent, self._variant, selection, GIVE_UP_FRAMES)
        self._spend(frames)
        return scores

    def worst_tracks(self) -> tuple[int, ...]:
        return self._arena.worst_tracks() if self._arena else ()

    def _spend(self, frames: int) -> None:
        self._spent.frames += frames

    def _target(self, cars: int, render_noise: bool = False) -> Arena:
        self._arena = Arena(self._variant, self._agent, cars, self._rng, render_noise, self._spend)
        return self._arena

    def _source_arena(self, cars: int, render_noise: bool = False) -> Arena:
        return Arena(self._source.header.variant, self._agent, cars, self._rng, render_noise)

    def _source_images(self, count: int) -> Tensor:
        agent, arena = self._source.agent.to(self._agent.device), self._source_arena(_SAMPLING_CARS)
        images: list[Tensor] = []
        while sum(map(len, images)) < count:
            seen = arena.observe()
            images.append(seen[torch.from_numpy(arena.state["frame"] >= ZOOM_IN_FRAMES)])
            arena.step(agent.act(seen))
        return torch.cat(images)
