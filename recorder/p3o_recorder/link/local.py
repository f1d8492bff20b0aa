"""Drives the agent in a user's own environment, which the trainer may not have."""

import random
import threading
import time
from contextlib import closing

from p3o_recorder.link.link import InferenceClient, Link
from p3o_teleop.envs.frames import encode_png
from p3o_teleop.envs.laps import GIVE_UP_FRAMES
from p3o_teleop.envs.target import Target, TargetEnv
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import Preview
from p3o_teleop.spec import EPISODE_FRAMES, FPS, TRAINING_SEEDS, Pose

_LEASE_SECONDS = 0.5
_NOWHERE = Pose._make([0.0] * len(Pose._fields))


class LocalPreviews(threading.Thread):
    """Supplies the link's previews while `renew` is being called, and ends with the link."""

    def __init__(self, link: Link, target: Target) -> None:
        super().__init__(daemon=True)
        self._link, self._target, self._until = link, target, 0.0
        self.failure = ""
        self.start()

    def renew(self) -> None:
        self._until = time.monotonic() + _LEASE_SECONDS

    def run(self) -> None:
        try:
            env = self._target.make_env()
            with closing(InferenceClient(self._link)) as client:
                while not self._link.closed.wait(1 / FPS):
                    self.failure = client.failure
                    if client.ready:
                        env.reset(random.choice(TRAINING_SEEDS))
                        self._drive(env, client)
        except P3OError as error:
            self.failure = str(error)

    def _drive(self, env: TargetEnv, client: InferenceClient) -> None:
        client.reset()
        client.show(env.observe())
        score, last_gain, due, loads = 0.0, 0, 0.0, client.loads
        while client.ready and loads == client.loads and env.frame < EPISODE_FRAMES:
            is_wanted = (now := time.monotonic()) < self._until
            if not (is_wanted and client.answered and due <= now):
                if self._link.closed.wait(0.001 if is_wanted else 0.1):
                    return
                continue
            due, decision = max(due + 1 / FPS, now), client.decision
            step = env.advance(client.action())
            client.show(env.observe(), [step.action])
            score, last_gain = score + step.reward, env.frame if step.reward > 0 else last_gain
            pose, png = _NOWHERE._replace(score=score), encode_png(env.picture())
            self._link.show_preview(
                Preview(env.seed, 0, env.frame, pose, pose, None, decision, True, "", png)
            )
            if step.done or (env.pose and env.frame - last_gain > GIVE_UP_FRAMES):
                return
