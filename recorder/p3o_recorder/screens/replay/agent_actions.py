"""Finds what the agent would do on each frame of a recorded episode."""

import threading
from contextlib import suppress

import numpy as np

from p3o_datasets import DamagedError, Episode
from p3o_recorder.link import InferenceClient
from p3o_teleop.spec import Actions


class AgentActions(threading.Thread):
    """Shows the agent the frames of `episode` in the background, again whenever it learns."""

    def __init__(self, client: InferenceClient) -> None:
        super().__init__(daemon=True)
        self.client = client
        self.episode: Episode | None = None
        self._found: tuple[str, Actions] = "", np.zeros((0, 3), np.float32)
        self._closing = threading.Event()
        self.start()

    def of(self, episode: Episode) -> Actions:
        """Return the agent's actions on as many of the first frames as it has seen so far."""
        episode_id, actions = self._found
        return actions if episode_id == episode.id else actions[:0]

    def close(self) -> None:
        self._closing.set()
        self.join()
        self.client.close()

    def run(self) -> None:
        done = None
        while not self._closing.wait(0.05):
            episode, client = self.episode, self.client
            if episode and client.ready and done != (episode.id, client.loads):
                done = episode.id, client.loads
                with suppress(DamagedError):  # The screen reports the damage.
                    if not self._follow(episode):
                        done = None

    def _follow(self, shown: Episode) -> bool:
        """Return whether the whole episode was seen."""
        episode, client = shown.copy(), self.client
        actions, applied = np.zeros_like(episode.actions), episode.actions[:0]
        client.reset()
        for frame in range(episode.frames):
            for _ in range(episode.stride):
                client.show(episode.observation(frame), applied)
                applied = episode.actions[frame : frame + 1]
                while not client.answered:
                    if self._closing.wait(0.0005) or not client.ready:
                        return False
            if self.episode is not shown or self._closing.is_set():
                return False
            actions[frame] = client.action()
            self._found = episode.id, actions[: frame + 1]
        return True
