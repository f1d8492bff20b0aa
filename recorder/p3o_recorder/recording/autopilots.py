"""The drivers that act while the person is not touching the controls."""

from typing import Protocol

from p3o_datasets import DriverKind
from p3o_recorder.link import InferenceClient
from p3o_teleop.envs.scripted import ScriptedDriver
from p3o_teleop.envs.target import TargetEnv
from p3o_teleop.spec import Actions, Pixels


class Autopilot(Protocol):
    kind: DriverKind

    def begin(self, seed: int) -> None:
        """Forget the last episode."""

    def see(self, observation: Pixels) -> None:
        """Receive each frame, one tick before its action is needed."""

    def act(self, env: TargetEnv) -> Actions: ...


class ScriptedAutopilot:
    kind: DriverKind = "scripted"

    def __init__(self, *, analog: bool = False) -> None:
        self._analog = analog

    def begin(self, seed: int) -> None:
        self._driver = ScriptedDriver(seed, analog=self._analog)

    def see(self, observation: Pixels) -> None:
        """Ignore the frame, as this driver steers from the car's true state."""

    def act(self, env: TargetEnv) -> Actions:
        assert env.track and env.pose
        return self._driver.act(env.track, env.pose)


class AgentAutopilot:
    kind: DriverKind = "agent"

    def __init__(self, client: InferenceClient) -> None:
        self.client = client

    def begin(self, seed: int) -> None:
        self.client.reset()

    def see(self, observation: Pixels) -> None:
        self.client.show(observation)

    def act(self, env: TargetEnv) -> Actions:
        return self.client.action()
