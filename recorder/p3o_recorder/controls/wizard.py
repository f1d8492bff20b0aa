"""Learns a wheel, pedals or an unknown pad by watching which control moves."""

from p3o_recorder.controls.profiles import Binding, Readings, Role

STEPS: dict[Role, str] = {
    "confirm": "Work each pedal once, let go of everything, then press a button for Confirm",
    "left": "Steer fully left, and hold it",
    "right": "Steer fully right, and hold it",
    "gas": "Press the gas fully, and hold it",
    "brake": "Press the brake fully, and hold it",
    "menu": "Press another button for Menu",
}
"""A pedal reports a false position until it first moves, which is why they are worked first."""
MOVED = 0.3
"""How far an axis must move, out of its range of 2. A 900° wheel covers this in 135°."""
STILL, STILL_TICKS = 0.03, 20


class Wizard:
    """Call `update` on every tick until it is `done`."""

    def __init__(self) -> None:
        self.bindings: dict[Role, Binding] = {}
        self.step = 0
        self._rest: Readings = {}
        self._settled: Readings = {}
        self._still_ticks = 0
        self._held: tuple[str, float] | None = None
        """The control that was pushed, and how far, while the wizard waits for its release."""

    @property
    def done(self) -> bool:
        return self.step == len(STEPS)

    @property
    def role(self) -> Role:
        return list(STEPS)[self.step]

    @property
    def instruction(self) -> str:
        return "Now let go" if self._held else STEPS[self.role]

    def update(self, readings: Readings) -> None:
        self._rest = self._rest or readings
        if _furthest(readings, self._settled or readings)[1] > STILL or not self._settled:
            self._settled, self._still_ticks = readings, 0
        self._still_ticks += 1
        if self._held:
            self._await_release(readings, *self._held)
        else:
            self._await_push(readings)

    def skip(self) -> None:
        """Move on with nothing bound, as pedals with a plug of their own must for steering."""
        self.step += 1
        self._rest, self._held = {}, None

    def _await_push(self, readings: Readings) -> None:
        if self.role in ("confirm", "menu"):
            readings = {name: each for name, each in readings.items() if _is_button(name)}
        control, distance = _furthest(readings, self._rest)
        if distance < MOVED or not (_is_button(control) or self._still_ticks > STILL_TICKS):
            return
        full = readings[control]
        taken = any(each.travel({control: full}) > 0.5 for each in self.bindings.values())
        if not taken:
            self._held = control, full

    def _await_release(self, readings: Readings, control: str, full: float) -> None:
        rest, reading = self._rest[control], readings[control]
        if abs(reading - rest) > abs(full - rest):
            self._held = control, reading
        elif abs(reading - rest) < MOVED / 2 and self._still_ticks > STILL_TICKS:
            self.bindings[self.role] = Binding(control, round(rest, 2), round(full, 2))
            self.skip()


def _is_button(control: str) -> bool:
    return not control.startswith("axis")


def _furthest(readings: Readings, reference: Readings) -> tuple[str, float]:
    """Return the control that has moved most from the reference, and by how much."""
    distances = ((name, abs(each - reference[name])) for name, each in readings.items())
    return max(distances, key=lambda pair: pair[1], default=("", 0.0))
