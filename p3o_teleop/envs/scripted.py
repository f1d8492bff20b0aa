"""A scripted driver that steers from the car's true state, with a keyboard driver's errors."""

import math

import numpy as np

from p3o_teleop.envs.laps import nearest_tile, turn_between
from p3o_teleop.sim.track import Track
from p3o_teleop.spec import FPS, STEERING_LOCK, ZOOM_IN_FRAMES, Actions, Pose, as_actions

GAS_KEY, BRAKE_KEY = 0.2, 0.8
"""How far the keys press the pedals."""
IDLE_FRAMES = (16, 74)
"""The range of frames for which it waits at the start line."""
CRUISE_SPEEDS = (35.0, 46.0)
SHORTEST_PRESS, SHORTEST_GAP = 3, 5
"""The shortest key press and the shortest gap between presses, in frames."""

STRAY_DISTANCE, STOPPED_SPEED = 5.0, 10.0
"""The supervisor sees trouble if the car is this far from the centre line, or this slow."""
REACTION_FRAMES, HOLD_FRAMES = FPS // 5, FPS // 2
"""It takes over once trouble has lasted 0.2 s, and hands back 0.5 s after the trouble ends."""
RELAPSE_FRAMES = 3 * FPS // 2
"""If it must take over again this soon, the other driver is lost, and it keeps control."""
TAKEOVER_FRAME_LIMIT = 5 * FPS
"""By default, it drives for at most this long in one episode."""


class ScriptedDriver:
    """Drives one episode, or one correction from wherever the car is. Call `act` on every frame.

    With `analog` it moves a stick and triggers smoothly instead of pressing keys. Unless `waits`
    is false, it hesitates at the start line.
    """

    def __init__(self, seed: int, *, analog: bool = False, waits: bool = True) -> None:
        self._rng = np.random.default_rng(seed)
        self._analog = analog
        self._idle = int(self._rng.integers(*IDLE_FRAMES)) * waits
        self._cruise = self._rng.uniform(*CRUISE_SPEEDS)
        self._drift = 0.0
        """How far right of the centre line it aims, in world units."""
        self._steer = 0.0
        self._frames_until_change = 0
        self._tolerance = 0.2
        """The heading error, in radians, at which it next presses a key."""
        self._gas = self._brake = False

    def act(self, track: Track, pose: Pose) -> Actions:
        tile, _ = nearest_tile(track, pose)
        if self._idle and tile == 0 and pose.speed < 1:
            self._idle -= 1
            return as_actions([0, 0, 0])
        self._idle = 0
        error = self._aim_error(track, pose, tile)
        wanted = self._wanted_speed(track, tile, error)
        if self._analog:
            return self._move_stick(error, wanted - pose.speed)
        return as_actions([self._press_steering(pose, error), *self._press_pedals(pose, wanted)])

    def _aim_error(self, track: Track, pose: Pose, tile: int) -> float:
        """Radians that the car must turn right to face a wandering point on the road ahead."""
        self._drift += -0.02 * self._drift + self._rng.normal(0, 0.2)
        ahead = (tile + 2 + round(pose.speed / 20)) % len(track.centres)
        heading = track.headings[ahead]
        x, y = track.centres[ahead] + self._drift * np.array([np.cos(heading), np.sin(heading)])
        return turn_between(math.atan2(pose.x - x, y - pose.y), pose.angle)

    def _wanted_speed(self, track: Track, tile: int, error: float) -> float:
        headings = track.headings.take(range(tile, tile + 10), mode="wrap")
        bend = abs(turn_between(headings[0], headings[-1]))
        return self._cruise * max(1 - 0.2 * bend - 0.3 * max(abs(error) - 0.5, 0), 0.4)

    def _press_steering(self, pose: Pose, error: float) -> float:
        self._frames_until_change -= 1
        if self._frames_until_change > 0:
            return self._steer
        # The car keeps turning for a moment after a key is let go.
        remaining = error + 0.07 * pose.spin
        if self._steer and self._steer * remaining < 0.08:
            self._steer, self._frames_until_change = 0.0, SHORTEST_GAP
            self._tolerance = self._rng.uniform(0.12, 0.4)
        elif not self._steer and abs(remaining) > self._tolerance:
            self._steer = math.copysign(1, remaining)
            self._frames_until_change = SHORTEST_PRESS + int(self._rng.integers(4))
            # People mostly lift the gas key as they steer.
            self._gas &= self._rng.random() < 0.4
        return self._steer

    def _press_pedals(self, pose: Pose, wanted: float) -> tuple[float, float]:
        self._gas = pose.speed < wanted + (7 if self._gas else -4)
        self._brake = pose.speed > wanted + (2 if self._brake else 12)
        return GAS_KEY * (self._gas and not self._brake), BRAKE_KEY * self._brake

    def _move_stick(self, error: float, shortfall: float) -> Actions:
        self._steer += 0.5 * (np.clip(0.5 * error, -STEERING_LOCK, STEERING_LOCK) - self._steer)
        gas, brake = np.clip([0.04 * shortfall, -0.04 * (shortfall + 6)], 0, [0.4, BRAKE_KEY])
        return as_actions([self._steer, gas, brake])


class ScriptedSupervisor:
    """Watches another driver and takes over late, as a person does. Call `act` on every frame."""

    def __init__(
        self, seed: int, *, analog: bool = False, frame_limit: int = TAKEOVER_FRAME_LIMIT
    ) -> None:
        self._seed, self._analog, self._frame_limit = seed, analog, frame_limit
        self._handed_back, self._keeps_control = -math.inf, False
        self._driver: ScriptedDriver | None = None
        self._frame = self._trouble_frames = self._calm_frames = 0
        self._takeover_frames = 0

    def act(self, track: Track, pose: Pose) -> Actions | None:
        """Return the supervisor's action, or None while the other driver keeps control."""
        self._frame += 1
        if self._in_trouble(track, pose):
            self._trouble_frames, self._calm_frames = self._trouble_frames + 1, 0
        else:
            self._trouble_frames, self._calm_frames = 0, self._calm_frames + 1
        if self._driver is None and self._trouble_frames > REACTION_FRAMES:
            self._driver = ScriptedDriver(
                self._seed + self._frame, analog=self._analog, waits=False
            )
            self._keeps_control = self._frame - self._handed_back < RELAPSE_FRAMES
        elif self._driver and self._calm_frames > HOLD_FRAMES and not self._keeps_control:
            self._driver, self._handed_back = None, self._frame
        self._takeover_frames += self._driver is not None
        return self._driver.act(track, pose) if self._driver else None

    @property
    def has_had_enough(self) -> bool:
        """Whether to end the episode here, so that the agent learns before it is corrected more."""
        return self._takeover_frames >= self._frame_limit

    def _in_trouble(self, track: Track, pose: Pose) -> bool:
        tile, distance = nearest_tile(track, pose)
        askew = abs(turn_between(float(track.headings[tile]), pose.angle))
        stopped = pose.speed < STOPPED_SPEED and self._frame > ZOOM_IN_FRAMES
        return distance > STRAY_DISTANCE or askew > math.pi / 3 or stopped
