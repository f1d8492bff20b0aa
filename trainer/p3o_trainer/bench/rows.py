"""A line of the benchmark's table."""

from msgspec import Struct


class Row(Struct):
    name: str
    value: float
    unit: str
    ratio: float | None = None
    """How many times as fast as `against`."""
    against: str = ""

    def beside(self, other: "Row") -> "Row":
        return Row(self.name, self.value, self.unit, self.value / other.value, other.name)
