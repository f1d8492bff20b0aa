"""The vector environment that learners see: images in, shaped rewards out."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from torch import Tensor

from p3o_teleop.envs.external import Hold, Reset
from p3o_teleop.envs.laps import FINISHED_SHARE, GIVE_UP_FRAMES
from p3o_teleop.envs.target import ExternalTarget, Target, load_target
from p3o_teleop.errors import BadInputError
from p3o_teleop.sim.physics import FRAME_COST
from p3o_teleop.spec import EPISODE_FRAMES, FRAME_SHAPE, TRAINING_SEEDS, ZOOM_IN_FRAMES
from p3o_teleop.utils.processes import usable_cores
from p3o_teleop.variants import BUILT_IN, Variant
from p3o_teleop.variants.builtin import mixed_variant
from p3o_teleop.variants.effects import CAR, EVEN_KERB, ROAD, Palette
from p3o_trainer.algos.stage import Demonstrations, Materials, StepResult
from p3o_trainer.envs.source import open_loop, painter_for
from p3o_trainer.nets.agent import Agent, Observation
from p3o_trainer.nets.images import to_images
from p3o_trainer.policy_files import Saved

OFF_ROAD_COST = 0.25
"""Penalty per wheel off the road per frame. It keeps the car away from where tiles are missed."""
MISTAKE_COST = 60.0
"""Penalty for each run of missed tiles, and for stalling, which would otherwise avoid them."""
STALL_FRAMES = 60
"""A training episode ends after this many frames without a new tile."""
REWARD_SCALE = 1 / 50
RENDER_NOISE = 12
"""The most levels by which the ground, patches and road vary from frame to frame."""

_LAP_SHARE = 0.95
_SAMPLING_ENVS = 32
_LUSR_VARIANTS = [BUILT_IN[f"env{number}"] for number in range(5)]


@dataclass
class Monitor:
    """Counts the frames that environments simulate, and keeps their recent episodes."""

    frames: int = 0
    episodes: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=200))
    """The score and track seed of each."""

    def worst_tracks(self) -> tuple[int, ...]:
        return tuple(seed for _, seed in sorted(self.episodes)[:5])


class VecEnv:
    """A batch of cars on the fast simulator. Each new episode takes the next of `seeds`."""

    def __init__(
        self,
        target: Target,
        agent: Agent,
        num_envs: int,
        seeds: Iterator[int],
        monitor: Monitor | None = None,
        render_noise: np.random.Generator | None = None,
        variants: Iterator[Variant] | None = None,
    ) -> None:
        """If there are `variants`, each new episode is drawn in the next of them."""
        self._variants = variants
        self._agent, self.config, self.device = agent, agent.config, agent.device
        threads = usable_cores() if agent.device.type != "cpu" else 1
        sim = target.make_simulator(num_envs, threads=threads, show_score=self.config.sees_score)
        assert sim is not None
        self.simulator, self.state = sim, sim.cars
        self._seeds, self._monitor, self._noise = seeds, monitor or Monitor(), render_noise
        self._track_seeds = [0] * num_envs
        self._seen: Observation | None = None
        self._is_stale, self._actions = True, torch.zeros(num_envs, 3)
        for car in range(num_envs):
            self._reset(car)

    def observe(self) -> Tensor:
        if self._seen is None or self._is_stale:
            self._seen, self._is_stale = self._observe(slice(None)), False
        return self._seen.images

    def act(self) -> Tensor:
        """Return the agent's likeliest actions. Cars whose episodes are over cost it no time."""
        cars = np.flatnonzero(~self.state["terminated"]).tolist()
        if self._seen is None or len(cars) == len(self._actions):
            return self._agent.act(self.observe())
        seen, actions = self._observe(cars), torch.zeros_like(self._actions)
        self._seen.images[cars], self._seen.state[cars] = seen
        actions[cars] = self._agent.act(seen.images)
        return actions

    def observe_in(self, variant: Variant) -> Tensor:
        """Draw the current frames in another variant."""
        return to_images(self.simulator.observe_in(variant), self.config).to(self.device)

    def advance(self, actions: Tensor, frames: int) -> NDArray[np.float64]:
        """Hold the actions and return CarRacing's own rewards. No episode is restarted."""
        self._is_stale, self._actions, before = True, actions, self.state["frame"].sum()
        rewards = self.simulator.step(actions.cpu().numpy(), frames)[0]
        self._monitor.frames += int(self.state["frame"].sum() - before)
        return rewards

    def stalled(self, frames: int) -> NDArray[np.bool_]:
        """Return which cars have found no new tile for more than `frames`."""
        stalled: NDArray[np.bool_] = self.state["frame"] - self.state["last_tile_frame"] > frames
        return stalled

    def step(self, actions: Tensor) -> StepResult:
        """Take one decision with shaped rewards, and restart the episodes that end."""
        state, skips = self.state, self.state["skips"].copy()
        rewards = self.advance(actions, self.config.repeat)
        rewards -= MISTAKE_COST * (state["skips"] - skips)
        rewards -= OFF_ROAD_COST * self.config.repeat * (state["on_road"] == 0).sum(axis=1)

        # The image does not show that a lap is nearly over, so its end counts as a truncation.
        share_visited = state["visited_count"] / state["tile_count"]
        out_of_time = state["frame"] >= EPISODE_FRAMES
        done = state["terminated"] | out_of_time | self.stalled(STALL_FRAMES)
        truncated = done & (out_of_time | (share_visited > _LAP_SHARE))
        rewards -= MISTAKE_COST * (done & ~truncated)
        final = (
            self._observe(np.flatnonzero(truncated).tolist()).images if truncated.any() else None
        )
        for car in np.flatnonzero(done).tolist():
            self._monitor.episodes.append((state["score"][car], self._track_seeds[car]))
            self._reset(car)
        tensor = partial(torch.as_tensor, device=self.device)
        scaled = (REWARD_SCALE * rewards).astype(np.float32)
        return StepResult(tensor(scaled), tensor(done), tensor(truncated), final)

    def _observe(self, cars: slice | list[int]) -> Observation:
        palettes = self._noisy_palettes(self._noise) if self._noise else None
        frames, first = self.simulator.observe(palettes), torch.from_numpy(self.state["frame"] == 0)
        last = self._seen and Observation(self._seen.images[cars], self._seen.state[cars])
        return self._agent.observe(frames[cars], self._actions[cars], first[cars], last)

    def _reset(self, car: int) -> None:
        self._track_seeds[car] = seed = next(self._seeds)
        if self._variants:
            self.simulator.variants[car] = next(self._variants)
        self.simulator.start(car, seed, look_seed=seed)

    def _noisy_palettes(self, rng: np.random.Generator) -> Palette:
        """Without noise, a policy can depend on exact levels, which differ between machines."""
        palettes, uniform = self.simulator.palettes.copy(), rng.uniform
        cars = len(palettes)
        palettes[:, : ROAD + 1] += uniform(-RENDER_NOISE, RENDER_NOISE, (cars, ROAD + 1, 3))
        palettes[:, CAR] = uniform(0, 255, (cars, 3))
        road = palettes[:, ROAD : ROAD + 1]
        palettes[:, EVEN_KERB:] += uniform(0, 1, (cars, 2, 1)) * (road - palettes[:, EVEN_KERB:])
        return palettes.clip(0, 255)


class ExternalVecEnv:
    """Copies of a user's own environment, on every core. Its rewards are scaled, but not shaped."""

    def __init__(
        self,
        target: ExternalTarget,
        agent: Agent,
        num_envs: int,
        seeds: Iterator[int],
        monitor: Monitor,
    ) -> None:
        self._pool, self._agent = target.make_pool(num_envs), agent
        self._seeds, self._monitor = seeds, monitor
        self.frame, self._last_tile_frame, self._track_seeds = np.zeros((3, num_envs), np.int64)
        self.scores, self.share_visited = np.zeros((2, num_envs))
        self.terminated, self.truncated = np.zeros((2, num_envs), np.bool_)
        self.standard_reward = True
        """Whether every reward so far was CarRacing's own, so that the usual scores apply."""
        self._frames = np.zeros((num_envs, *FRAME_SHAPE), np.uint8)
        self._seen: Observation | None = None
        self._is_stale, self._actions = True, torch.zeros(num_envs, 3)
        self._reset(range(num_envs))

    def observe(self) -> Tensor:
        if self._seen is None or self._is_stale:
            self._seen, self._is_stale = self._observe(), False
        return self._seen.images

    def advance(self, actions: Tensor) -> NDArray[np.float64]:
        """Take one decision in each episode that has not ended, and return the rewards."""
        self._is_stale, self._actions, before = True, actions, self.scores.copy()
        frames = np.minimum(self._agent.config.repeat, EPISODE_FRAMES - self.frame)
        cars, held = np.flatnonzero(~self.terminated & ~self.truncated), actions.cpu().numpy()
        readings = self._pool.run({car: Hold(held[car], frames[car]) for car in cars.tolist()})
        for car, reading in zip(cars, readings, strict=True):
            self._frames[car], self.terminated[car] = reading.frame, reading.terminated
            self.frame[car] += len(reading.rewards)
            self.scores[car] += sum(reading.rewards)
            self._monitor.frames += len(reading.rewards)
            self.truncated[car] = reading.truncated or self.frame[car] >= EPISODE_FRAMES
            share = 0 if reading.visited is None else reading.visited.mean()
            if reading.visited is None or share > self.share_visited[car]:
                self.share_visited[car], self._last_tile_frame[car] = share, self.frame[car]
            if not (
                reading.pose
                and (reading.terminated or abs(reading.pose.score - self.scores[car]) < 1)
            ):
                self.standard_reward = False
        return self.scores - before

    def stalled(self, frames: int) -> NDArray[np.bool_]:
        """Return which cars have found no new tile for more than `frames`. That needs a track."""
        stalled: NDArray[np.bool_] = self.frame - self._last_tile_frame > frames
        return stalled

    def step(self, actions: Tensor) -> StepResult:
        """Take one decision, and restart the episodes that end."""
        rewards = (REWARD_SCALE * self.advance(actions)).astype(np.float32)
        # Unless every tile is rewarded, ending at a stall could spare the car its later penalties.
        stalled = self.stalled(STALL_FRAMES) & self.standard_reward
        done = self.terminated | self.truncated | stalled
        truncated = done & ((self.truncated & ~self.terminated) | (self.share_visited > _LAP_SHARE))
        tensor = partial(torch.as_tensor, device=self._agent.device)
        final = self._observe().images[tensor(truncated)] if truncated.any() else None
        self._monitor.episodes += zip(
            self.scores[done], self._track_seeds[done].tolist(), strict=True
        )
        self._reset(np.flatnonzero(done).tolist())
        return StepResult(tensor(rewards), tensor(done), tensor(truncated), final)

    def _observe(self) -> Observation:
        first = torch.from_numpy(self.frame == 0)
        return self._agent.observe(self._frames.copy(), self._actions, first, self._seen)

    def _reset(self, cars: Iterable[int]) -> None:
        resets = {car: Reset(next(self._seeds)) for car in cars}
        for (car, reset), reading in zip(resets.items(), self._pool.run(resets), strict=True):
            self._frames[car], self._track_seeds[car] = reading.frame, reset.seed
            self.frame[car] = self._last_tile_frame[car] = self.scores[car] = 0
            self.share_visited[car] = self.terminated[car] = self.truncated[car] = False


class BatchResult(NamedTuple):
    scores: NDArray[np.float64]
    finished: NDArray[np.bool_]
    """Which cars finished their laps."""
    standard_reward: bool = True
    """Whether the scores are CarRacing's own, as they may not be in a user's own environment."""


def score_batch(
    agent: Agent,
    target: Target,
    tracks: Sequence[int],
    stall_frames: int = EPISODE_FRAMES,
    monitor: Monitor | None = None,
    *,
    to_finish: bool = False,
) -> BatchResult:
    """Return the unshaped score of one standard episode on each track.

    A car that finds no new tile for `stall_frames` is scored as if it never found another. With
    `to_finish`, slow cars then drive on. That changes no score, and `monitor` does not count it.
    """
    monitor = monitor or Monitor()
    if isinstance(target, ExternalTarget):
        external = ExternalVecEnv(target, agent, len(tracks), iter(tracks), monitor)
        return _score_external(agent, external, stall_frames)
    env = VecEnv(target, agent, len(tracks), iter(tracks), monitor)
    scores, state, repeat = np.zeros(len(tracks)), env.state, agent.config.repeat
    for frame in range(0, EPISODE_FRAMES, repeat):
        scores += env.advance(env.act(), min(repeat, EPISODE_FRAMES - frame))
        stalled = env.stalled(stall_frames) & ~state["terminated"]
        scores -= stalled * FRAME_COST * (EPISODE_FRAMES - state["frame"])
        state["terminated"] |= stalled
        if state["terminated"].all():
            break
    counted = monitor.frames
    while True:
        finished = state["visited_count"] >= FINISHED_SHARE * state["tile_count"]
        state["terminated"] |= finished | env.stalled(GIVE_UP_FRAMES)
        if not to_finish or state["terminated"].all():
            monitor.frames = counted
            return BatchResult(scores, finished)
        env.advance(env.act(), repeat)


def _score_external(agent: Agent, env: ExternalVecEnv, stall_frames: int) -> BatchResult:
    while (driving := ~env.terminated & ~env.truncated).any():
        env.advance(agent.act(env.observe()))
        stalled = driving & ~env.terminated & env.stalled(stall_frames) & env.standard_reward
        env.scores -= stalled * FRAME_COST * (EPISODE_FRAMES - env.frame)
        env.terminated |= stalled
    return BatchResult(env.scores, env.share_visited >= FINISHED_SHARE, env.standard_reward)


def _unmirrored_variant(seed: int) -> Variant:
    """One frame does not show whether it is mirrored, so no policy could steer in both."""
    return replace(mixed_variant(seed), mirror=False)


def make_materials(
    agent: Agent,
    demonstrations: Demonstrations,
    target: Target | None,
    source: Saved,
    monitor: Monitor,
    seed: Sequence[int],
) -> Materials:
    """Build a stage's inputs, and seed torch, so that the stage depends on `seed` alone."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(int(rng.integers(2**63)))
    tracks = (int(rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop)) for _ in count())

    home = load_target(source.header.variant)

    def target_env(num_envs: int, render_noise: bool = False) -> VecEnv | ExternalVecEnv:
        if target is None:
            raise BadInputError("a stage of this method drives in the target; leave out --offline")
        monitor.episodes.clear()
        if isinstance(target, ExternalTarget):
            if render_noise:
                raise BadInputError("your own environment cannot be drawn with render_noise")
            return ExternalVecEnv(target, agent, num_envs, tracks, monitor)
        return VecEnv(target, agent, num_envs, tracks, monitor, rng if render_noise else None)

    def source_env(
        num_envs: int, render_noise: bool = False, variants: Iterator[Variant] | None = None
    ) -> VecEnv:
        return VecEnv(home, agent, num_envs, tracks, None, rng if render_noise else None, variants)

    def source_images(wanted: int, drawn_in: Variant | None = None) -> Tensor:
        driver = source.agent.to(agent.device)
        env = VecEnv(home, driver, _SAMPLING_ENVS, tracks)
        images: list[Tensor] = []
        while sum(map(len, images)) < wanted:
            zoomed_in = torch.from_numpy(env.state["frame"] >= ZOOM_IN_FRAMES)
            newest = env.observe_in(drawn_in) if drawn_in else env.observe()[..., -3:]
            images.append(newest[zoomed_in])
            env.step(driver.act(env.observe()))
        return torch.cat(images)

    def lusr_images(wanted: int) -> list[Tensor]:
        return [source_images(wanted, variant) for variant in _LUSR_VARIANTS]

    painter = partial(painter_for, source.header.variant, agent.config)
    return Materials(
        agent,
        demonstrations,
        target_env,
        source_env,
        partial(source_env, variants=map(_unmirrored_variant, tracks)),
        source_images,
        lusr_images,
        open_loop,
        painter,
    )
