"""What the shell needs of a screen."""

from collections.abc import Callable
from typing import NamedTuple

from p3o_recorder.canvas import Canvas, Point
from p3o_recorder.controls.intents import Intent


class Offer(NamedTuple):
    """Something that can be done just now."""

    purpose: str
    """What the menu says of it. If empty, the menu leaves it out."""
    do: Callable[[], object]
    hint: str = ""
    """A word or two for the row of key hints."""


class Screen:
    done = False

    @property
    def recording(self) -> bool:
        return False

    def offers(self) -> dict[Intent, Offer]:
        return {}

    def click(self, point: Point) -> None:
        """The mouse was clicked here."""

    def tick(self) -> None:
        """Move on by a fiftieth of a second."""

    def interrupt(self) -> None:
        """The person is about to attend to something else."""

    def draw(self, canvas: Canvas) -> None:
        raise NotImplementedError
