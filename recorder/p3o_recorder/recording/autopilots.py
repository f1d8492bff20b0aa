"""The drivers that act while the person is not touching the controls."""

from collections.abc import Sequence
from typing import Protocol

from p3o_datasets import DriverKind
from p3o_recorder.link import InferenceClient
from p3o_teleop.envs.scripted import ScriptedDriver, ScriptedSupervisor
from p3o_teleop.envs.target import TargetEnv
from p3o_teleop.spec import Actions, Pixels


class Autopilot(Protocol):
    kind: DriverKind

    def begin(self, seed: int) -> None:
        """Forget the last episode."""

    def see(self, observation: Pixels, applied: Sequence[Actions]) -> None:
        """Receive each frame and the actions that led to it, one tick before `act`."""

    def act(self, env: TargetEnv) -> Actions: ...


class ScriptedAutopilot:
    kind: DriverKind = "scripted"

    def __init__(self, *, analog: bool = False) -> None:
        self._analog = analog

    def begin(self, seed: int) -> None:
        self._driver = ScriptedDriver(seed, analog=self._analog)

    def see(self, observation: Pixels, applied: Sequence[Actions]) -> None:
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

    def see(self, observation: Pixels, applied: Sequence[Actions]) -> None:
        self.client.show(observation, applied)

    def act(self, env: TargetEnv) -> Actions:
        return self.client.action()


class SupervisedAutopilot(AgentAutopilot):
    """The agent, with the scripted supervisor in the person's place. `kind` tells who drives."""

    def __init__(self, client: InferenceClient, *, analog: bool = False) -> None:
        super().__init__(client)
        self._analog = analog

    def begin(self, seed: int) -> None:
        super().begin(seed)
        self.kind, self.supervisor = "agent", ScriptedSupervisor(seed, analog=self._analog)

    def act(self, env: TargetEnv) -> Actions:
        assert env.track and env.pose
        action = self.supervisor.act(env.track, env.pose)
        self.kind = "agent" if action is None else "scripted"
        return super().act(env) if action is None else action
