"""The episode that is open."""

from concurrent.futures import Executor
from typing import NamedTuple

from p3o_datasets import Episode, Range
from p3o_datasets.store.suggestions import pending, suggest_labels
from p3o_recorder.replay.timeline import Timeline
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import Track, make_track
from p3o_teleop.spec import Pose


class _Survey(NamedTuple):
    track: Track | None = None
    suggestions: tuple[Range, ...] = ()


class Clip:
    """Its track and suggestions arrive a moment after it opens, so that nothing waits for numba."""

    def __init__(self, episode: Episode, speed: float, background: Executor) -> None:
        """Raises DamagedError unless all but the observations can be read."""
        self.episode = episode
        self.actions, self.rewards = episode.actions, episode.rewards
        self.drivers, self.poses = episode.drivers, episode.poses
        self.timeline = Timeline(episode.frames, episode.stride, speed)
        self.surveying = background.submit(self._survey)

    @property
    def pose(self) -> Pose | None:
        return None if self.poses is None else Pose(*self.poses[self.timeline.frame].tolist())

    @property
    def can_be_drawn(self) -> bool:
        """Whether the scene can be drawn anew, sharp and in any variant."""
        return self.poses is not None and self.episode.seed is not None

    @property
    def track(self) -> Track | None:
        return self._surveyed().track

    @property
    def suggestions(self) -> list[Range]:
        found = list(self._surveyed().suggestions)
        return pending(found, self.episode.labels, self.episode.frames)

    def _surveyed(self) -> _Survey:
        return self.surveying.result() if self.surveying.done() else _Survey()

    def _survey(self) -> _Survey:
        episode, pose, track = self.episode, self.pose, None
        if pose and episode.seed is not None:
            track = make_track(episode.seed)
            Scene(episode.variant).draw(track, pose, 0, episode.look_seed)  # Loads the kernels.
        return _Survey(track, tuple(suggest_labels(episode)))
