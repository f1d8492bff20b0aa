"""What the server exchanges with its worker and its preview process."""

from p3o_teleop.protocol.messages import Device, Message, Plan
from p3o_teleop.variants import Variant


class Order(Message, frozen=True):
    """What the worker should be doing. It replaces every earlier order."""

    run: str
    store: str
    variant: Variant
    plan: Plan
    edition: str
    """Changes with the run, and with any episode or label."""
    train: bool
    """If false, only have the run ready."""
    device: Device


class Warm(Message, frozen=True):
    """The worker has imported and compiled all that it needs."""


class Worked(Message, frozen=True):
    """The worker has done a slice of an order."""

    edition: str
    stage: str = ""
    done: bool = False
    failure: str = ""


class Show(Message, frozen=True):
    """What the preview process should drive. With no run, nobody is watching."""

    run: str = ""
    latest: bool = False
    """The weights in training, instead of the best ones."""
    store: str = ""
    lap: str = ""
    """The id of the episode in that store whose track to use, and to show as a ghost."""
