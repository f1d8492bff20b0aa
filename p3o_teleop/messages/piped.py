"""What a window's process exchanges with its own children: an embedded trainer, and the pilot."""

from p3o_teleop.messages.feed import Message, Sight


class Listening(Message, frozen=True):
    """An embedded trainer's first words."""

    port: int


class Failure(Message, frozen=True):
    reason: str


class Frame(Message, frozen=True):
    number: int
    rgb: bytes
    first: bool
    """It opens an episode, or follows frames that the pilot did not see."""


class Answer(Message, frozen=True):
    number: int
    action: tuple[float, float, float]
    sight: Sight


class Loaded(Message, frozen=True):
    """The pilot holds weights, and answers from now on."""
