"""A variant as plain data. It names no file, so it can be stored and sent whole."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Level = Annotated[int, Meta(ge=0, le=255)]
Colour = tuple[Level, Level, Level]
Share = Annotated[float, Meta(ge=0, le=1)]
Drift = Annotated[float, Meta(ge=-48, le=48)]

PICTURE_SIDE_LIMIT = 384
OVERLAY_LIMIT = 256


class Overlay(Struct, frozen=True, forbid_unknown_fields=True):
    """A rectangle fixed to the frame, in shares of its width and height from the top left."""

    x: Share
    y: Share
    width: Share
    height: Share
    colour: Colour = (0, 0, 0)
    opacity: Share = 1.0


class Picture(Struct, frozen=True, forbid_unknown_fields=True):
    """Raw RGB rows at the scale of the 96×96 frame. They repeat in both directions."""

    width: Annotated[int, Meta(ge=1, le=PICTURE_SIDE_LIMIT)]
    height: Annotated[int, Meta(ge=1, le=PICTURE_SIDE_LIMIT)]
    rgb: bytes

    def __post_init__(self) -> None:
        if len(self.rgb) != self.width * self.height * 3:
            raise ValueError(f"{len(self.rgb)} bytes are not a {self.width}×{self.height} picture")


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are stock CarRacing."""

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    ground: Colour = (102, 204, 102)
    patches: Colour = (102, 230, 102)
    road: Colour = (102, 102, 102)
    car: Colour = (204, 0, 0)
    kerbs: tuple[Colour, Colour] = ((255, 255, 255), (255, 0, 0))
    shuffle: bool = False
    """Draw the ground, patches, road and car colours anew for each episode."""
    zoom: Annotated[float, Meta(ge=0.25, le=4)] = 1.0
    background: Literal["plain", "noise", "picture"] | Picture = "plain"
    """What takes the place of the ground and its patches. "picture" is a generated one."""
    drift: tuple[Drift, Drift] = (0.0, 0.0)
    """How far a picture moves each frame, right and down, in pixels of the 96×96 frame."""
    fog: Share = 0.0
    """How much of the scene the fog hides at the top of the frame. It clears towards the car."""
    fog_colour: Colour = (215, 218, 225)
    overlays: Annotated[tuple[Overlay, ...], Meta(max_length=OVERLAY_LIMIT)] = ()
    """Later ones cover earlier ones."""
