"""Builds what learners may see of the target and the source. Only this side knows variants."""

import numpy as np
import torch
from torch import Tensor

from p3o_teleop.spec import (
    SELECTION_SEEDS,
    ZOOM_IN_FRAMES,
)
from p3o_teleop.variants import BUILT_IN, Variant
from p3o_trainer.algos.stage import Demonstrations, Materials
from p3o_trainer.envs.vector import Arena, drive_tracks
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import Saved
from p3o_trainer.runner.checkpoint import Spent

GIVE_UP_FRAMES = 100
"""On a selection track, a car with no new tile for this long is not simulated further."""
_SAMPLING_CARS = 32
_LUSR_VARIANTS = [BUILT_IN[f"env{number}"] for number in range(5)]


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
            self._agent,
            demonstrations,
            target=self._target,
            source=self._source_arena,
            source_images=self._images,
            lusr_images=lambda count: [self._images(count, each) for each in _LUSR_VARIANTS],
        )

    def score(self, tracks: int, in_source: bool) -> np.ndarray:
        variant = self._source.header.variant if in_source else self._variant
        scores, frames = drive_tracks(
            self._agent, variant, SELECTION_SEEDS[:tracks], GIVE_UP_FRAMES
        )
        self._spend(0 if in_source else frames)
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

    def _images(self, count: int, variant: Variant | None = None) -> Tensor:
        """The source drives new tracks in its own variant, drawn in that or in another."""
        agent = self._source.agent.to(self._agent.device)
        arena = self._source_arena(_SAMPLING_CARS)
        images: list[Tensor] = []
        while sum(map(len, images)) < count:
            arrived = torch.from_numpy(arena.state["frame"] >= ZOOM_IN_FRAMES)
            newest = arena.redraw_in(variant) if variant else arena.observe()[..., -3:]
            images.append(newest[arrived])
            arena.step(agent.act(arena.observe()))
        return torch.cat(images)
