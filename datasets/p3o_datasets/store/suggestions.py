"""Finds the stretches of an episode that a person would most likely mark as bad."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from p3o_datasets.store.episode import Episode
from p3o_datasets.store.labels import BAD, GOOD, RANGE_LIMIT, Labels, Range, Span, fold, spans
from p3o_teleop.spec import FPS, GAS, Pose

Mask = NDArray[np.bool_]

SHORTEST_FRAMES = 5
"""Shorter stretches, such as a wheel over the kerb, are not suggested."""
JOINED_GAP_FRAMES = 40
"""Stretches that are this close are joined, so that one spin gets one suggestion."""
SPIN_SLIP = np.radians(45)
"""A car whose nose is this far from the way it is going has lost its grip."""
SPIN_LEAST_SPEED = 8.0


def suggest_labels(episode: Episode) -> list[Range]:
    """Return bad ranges, marked as automatic, with the reason as their note.

    Only an idle start can be told from the actions. The rest need the seed and poses.
    """
    found = {"idle start": _idle_start(episode)}
    if episode.poses is not None and episode.seed is not None:
        found |= _from_poses(episode, episode.poses, episode.seed)
    ranges = [
        Range(start, stop, BAD, reason, automatic=True)
        for reason, stretches in found.items()
        for start, stop in stretches
    ]
    return sorted(ranges, key=lambda each: each.start)[:RANGE_LIMIT]


def pending(suggestions: list[Range], labels: Labels, frames: int) -> list[Range]:
    """Return the suggestions that would change anything and that no "good" range overrules."""
    decided = ~labels.kept(frames) | Labels(ranges=labels.ranges).tagged([GOOD], frames)
    return [each for each in suggestions if not decided[each.start : each.stop].all()]


def accept(labels: Labels, suggestions: list[Range]) -> Labels:
    """Add the suggestions to the labels. Frames that a person has marked as good stay good."""
    good = [each for each in labels.ranges if fold(each.tag) == GOOD]
    for each in [*suggestions, *good]:
        labels = labels.with_range(each)
    return labels


def _idle_start(episode: Episode) -> list[Span]:
    pressed = np.flatnonzero(episode.actions[:, GAS] > 0)
    idle = int(pressed[0]) if len(pressed) else episode.frames
    starts_at_rest = episode.poses is None or Pose(*episode.poses[0]).speed < 1
    return [(0, idle)] if starts_at_rest and idle * episode.stride >= SHORTEST_FRAMES else []


def off_road(poses: NDArray[np.float32], seed: int) -> tuple[Mask, NDArray[np.float64]]:
    """Return whether the car is off the road at each pose, and its distance from the middle."""
    from p3o_teleop.envs.laps import OFF_ROAD_DISTANCE
    from p3o_teleop.sim.track import make_track

    centres = make_track(seed).centres @ np.array([1, 1j])
    places = poses[:, 0] + 1j * poses[:, 1]
    blocks = np.array_split(places, len(places) // 1000 + 1)
    distances = np.concatenate([abs(block[:, None] - centres).min(1) for block in blocks])
    return distances > OFF_ROAD_DISTANCE, distances


def _from_poses(episode: Episode, poses: NDArray[np.float32], seed: int) -> dict[str, list[Span]]:
    from p3o_teleop.envs.laps import Progress
    from p3o_teleop.sim.track import make_track

    progress, wrong_way = Progress(make_track(seed)), np.zeros(episode.frames, bool)
    for frame, row in enumerate(poses[:-1].tolist()):
        progress.update(Pose(*row))
        wrong_way[frame] = progress.wrong_way

    x, y, angle = poses[:, :3].T
    velocity = np.diff(x + 1j * y) * FPS
    slip = np.angle(velocity / (1j * np.exp(1j * angle[:-1])))
    spin = (np.abs(slip) > SPIN_SLIP) & (np.abs(velocity) > SPIN_LEAST_SPEED)

    # Recoveries are worth imitating: the way back to the road, and a takeover from the agent.
    outside, distances = off_road(poses[:-1], seed)
    recovering = (episode.drivers != "agent") & (episode.driver == "agent")
    for start, stop in spans(outside):
        if stop < episode.frames:
            recovering[start + int(distances[start:stop].argmax()) + 1 : stop] = True
    masks = {"off the road": outside, "spin": spin, "wrong way": wrong_way}
    return {reason: _stretches(mask, recovering) for reason, mask in masks.items()}


def _stretches(mask: Mask, excluded: Mask) -> list[Span]:
    joined = mask.copy()
    for (_, stop), (start, _) in pairwise(spans(mask)):
        joined[stop:start] = start - stop <= JOINED_GAP_FRAMES
    return [
        (start, stop)
        for start, stop in spans(joined & ~excluded)
        if stop - start >= SHORTEST_FRAMES
    ]
