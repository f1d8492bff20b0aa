"""The options of a run, and the shape of its policy. Does not import torch."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from p3o_teleop.protocol.options import DEFAULT_METHOD, Device

Size = Literal[48, 96]
ActionKind = Literal["discrete", "gaussian"]
Pedal = tuple[float, float]
"""Gas and brake."""


class PolicyConfig(Struct, frozen=True, forbid_unknown_fields=True):
    size: Size = 48
    """The side of the image that the network sees."""
    repeat: Annotated[int, Meta(ge=1, le=50)] = 4
    """Frames for which each decision is held."""
    stack: Annotated[int, Meta(ge=1, le=16)] = 1
    """Number of stacked images, one per decision, oldest first along the channels."""
    sees_score: bool = False
    """If false, the dashboard's score is blanked, because it reveals the time."""
    actions: ActionKind = "discrete"
    steering: Annotated[tuple[float, ...], Meta(min_length=2, max_length=64)] = (
        -1.0, -0.15, -0.05, 0.0, 0.05, 0.15, 1.0,
    )  # fmt: skip
    """The discrete choices, in rising order."""
    pedals: tuple[Pedal, Pedal, Pedal] = ((0.0, 0.8), (0.0, 0.0), (1.0, 0.0))
    """The (gas, brake) values of the discrete choices brake, coast and gas."""


class RunConfig(Struct, frozen=True, forbid_unknown_fields=True):
    method: str = DEFAULT_METHOD
    """A built-in method's name, or FILE.py:NAME."""
    source_code: str | None = None
    """FILE.py:NAME, if the source is a user's `ForeignPolicy`."""
    foreign: bool = False
    """Whether the source was trained elsewhere. Runs of format 1 have only `source_code`."""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    seconds: Annotated[float, Meta(gt=0)] | None = None
    """Stop within this time."""
    frames: Annotated[int, Meta(gt=0)] | None = None
    """Use at most this many target frames: the demonstration's, and all that are simulated."""
    only: tuple[str, ...] = ()
    """Learn only from frames with one of these tags, or by one of these drivers."""
    offline: bool = False
    """Learn from the demonstrations alone, and never step the target."""
    device: Device = "auto"
    settings: dict[str, float] = {}
    """Changes to the last stage, such as `rate`, or to a kind of stage, as `Align.rate`."""
