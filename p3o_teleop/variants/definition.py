"""A variant as plain data. It names no file, so it can be stored and sent whole."""

import math
import zlib
from typing import Annotated, Literal, TypeVar

import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import asdict, force_setattr, replace
from numpy.typing import NDArray

from p3o_teleop.spec import CAR_POSITION, SCENE_HEIGHT, SIZE

T = TypeVar("T")

Level = Annotated[int, Meta(ge=0, le=255)]
Colour = tuple[Level, Level, Level]
Share = Annotated[float, Meta(ge=0, le=1)]
Offset = Annotated[float, Meta(ge=-48, le=48)]

PICTURE_SIDE_LIMIT = 384
OVERLAY_LIMIT = 256
SEASON_LIMIT = 16
ANIMATION_FRAME_LIMIT = 500
ANIMATION_BYTES_LIMIT = 1_500_000
"""A variant must fit in one request to a trainer."""

SCREEN_WIDTH, SCREEN_HEIGHT = 1000, 800
"""Gymnasium draws at this size, then scales down."""
SCREEN_SCALE = 16.2
"""Screen pixels for each world unit, once the camera has zoomed in."""
_CAMERA_DISTANCE = 1000  # from the car, in screen pixels


class Overlay(Struct, frozen=True, forbid_unknown_fields=True):
    """A rectangle fixed to the frame, in shares of its width and height from the top left."""

    x: Share
    y: Share
    width: Share
    height: Share
    colour: Colour = (0, 0, 0)
    opacity: Share = 1.0


class Stripes(Struct, frozen=True, forbid_unknown_fields=True):
    """Stripes fixed to the frame. They run one way on the road and the other way on the ground."""

    colours: tuple[Colour, Colour] = ((70, 90, 140), (200, 190, 130))
    width: Annotated[int, Meta(ge=1, le=24)] = 3
    """The width of one stripe, in pixels of the 96×96 frame."""
    road: Literal["horizontal", "vertical"] = "horizontal"


class Season(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Other surfaces for some of a variant's episodes. None keeps the variant's own value."""

    ground: Colour | None = None
    patches: Colour | None = None
    road: Colour | None = None
    stripes: Stripes | None = None
    outline: bool | None = None


class Animation(Struct, frozen=True, forbid_unknown_fields=True):
    """A loop of 96×96 images that share a palette. Every episode stores it, so it is compressed."""

    durations: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=2**31)], ...],
        Meta(min_length=1, max_length=ANIMATION_FRAME_LIMIT),
    ]
    """How long each image is shown, in milliseconds."""
    palette: Annotated[bytes, Meta(min_length=3 * 256, max_length=3 * 256)]
    compressed: Annotated[bytes, Meta(max_length=ANIMATION_BYTES_LIMIT)]

    def __post_init__(self) -> None:
        self.indices()

    def indices(self) -> bytes:
        """Return the palette index of each pixel of each image."""
        length = len(self.durations) * SIZE * SIZE
        try:
            indices = zlib.decompressobj().decompress(self.compressed, length + 1)
        except zlib.error as error:
            raise ValueError(f"the animation is damaged: {error}") from None
        if len(indices) != length:
            raise ValueError(f"the animation does not hold {len(self.durations)} images")
        return indices


class Picture(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Raw RGB rows at the scale of the 96×96 frame. They repeat in both directions."""

    width: Annotated[int, Meta(ge=1, le=PICTURE_SIDE_LIMIT)]
    height: Annotated[int, Meta(ge=1, le=PICTURE_SIDE_LIMIT)]
    rgb: bytes
    animation: Animation | None = None
    """If there is one, it plays in place of `rgb`, which is its first image."""

    def __post_init__(self) -> None:
        if len(self.rgb) != self.width * self.height * 3:
            raise ValueError(f"{len(self.rgb)} bytes are not a {self.width}×{self.height} picture")


def _always_encoded(default: T) -> T:
    """Declare a default that `omit_defaults` does not leave out."""
    return field(default_factory=lambda: default)


class Variant(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How CarRacing is drawn. The defaults are stock CarRacing.

    Episode ids and job names are hashes of an encoded variant. The fields of format 1 are
    therefore always encoded, and later fields only where they differ from their defaults.
    """

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    ground: Colour = _always_encoded((102, 204, 102))
    patches: Colour = _always_encoded((102, 230, 102))
    road: Colour = _always_encoded((102, 102, 102))
    car: Colour = _always_encoded((204, 0, 0))
    kerbs: tuple[Colour, Colour] = _always_encoded(((255, 255, 255), (255, 0, 0)))
    shuffle: bool = _always_encoded(False)
    """Whether each episode gets new random colours for the ground, patches, road and car."""
    zoom: Annotated[float, Meta(ge=0.25, le=4)] = _always_encoded(1.0)
    background: Literal["plain", "noise", "picture", "animated"] | Picture = _always_encoded(
        "plain"
    )
    """What replaces the ground and its patches. "picture" and "animated" are generated."""
    drift: tuple[Offset, Offset] = _always_encoded((0.0, 0.0))
    """How far a picture moves each frame, right and down, in pixels of the 96×96 frame."""
    fog: Share = _always_encoded(0.0)
    """How much of the scene the fog hides at the top of the frame. It clears towards the car."""
    fog_colour: Colour = _always_encoded((215, 218, 225))
    overlays: Annotated[tuple[Overlay, ...], Meta(max_length=OVERLAY_LIMIT)] = _always_encoded(())
    """Later overlays cover earlier ones."""

    mirror: bool = False
    """Whether left and right are swapped in the scene. The controls are not swapped."""
    rotation: Annotated[float, Meta(ge=-360, le=360)] = 0.0
    """How far the scene is turned clockwise about its centre, in degrees."""
    shift: tuple[Offset, Offset] = (0.0, 0.0)
    """How far the scene is moved right and down, in pixels of the 96×96 frame."""
    tilt: Annotated[float, Meta(ge=0, le=60)] = 0.0
    """How far the camera swings back from overhead, in degrees. It gives perspective."""
    stripes: Stripes | None = None
    outline: bool = False
    """Whether only the road's edges are drawn, in the road's colour."""
    darkness: Share = 0.0
    """How much light is lost outside the headlights' beam."""
    sensor_noise: Annotated[float, Meta(ge=0, le=64)] = 0.0
    """The standard deviation of the noise added to the scene on each frame, in levels of 255."""
    dashboard: bool = True
    """Without the dashboard, the scene fills the frame."""
    environment: Annotated[str, Meta(max_length=100)] = ""
    """For a user's own environment, its FILE.py:NAME without the folder.

    It is only a label, and the other fields then say nothing about the frames.
    """
    seasons: Annotated[tuple[Season, ...], Meta(max_length=SEASON_LIMIT)] = ()
    """If there are any, each episode is drawn in one of them. See `for_episode`."""

    def __post_init__(self) -> None:
        striped = self.stripes or any(season.stripes for season in self.seasons)
        if striped and self.background != "plain":
            raise ValueError("stripes and background both replace the ground; keep one of them")
        # `omit_defaults` tests identity, and equal variants must encode to equal bytes.
        for name, default in zip(self.__struct_fields__[1:], self.__struct_defaults__, strict=True):
            if getattr(self, name) == default:
                force_setattr(self, name, default)

    def for_episode(self, look_seed: int) -> "Variant":
        """Return the variant, without seasons, in which an episode is drawn."""
        if not self.seasons:
            return self
        season = asdict(self.seasons[look_seed % len(self.seasons)])
        changes = {name: value for name, value in season.items() if value is not None}
        return replace(self, seasons=(), **changes)

    @property
    def scene_height(self) -> float:
        """The share of the frame's rows, from the top, that shows the scene."""
        return SCENE_HEIGHT if self.dashboard else 1.0

    @property
    def textured(self) -> bool:
        """Whether a texture replaces the ground's colours."""
        return self.background != "plain" or self.stripes is not None


def projection_of(variant: Variant) -> NDArray[np.float64]:
    """Return the 3×3 matrix that takes (right, ahead, 1) to (x × depth, y × depth, depth).

    `right` and `ahead` are measured from the car, in screen pixels as an overhead camera would
    see them. `x` and `y` are shares of the frame from its top left. The car is at depth 1.
    """
    tilt, turn = math.radians(variant.tilt), math.radians(variant.rotation)
    tilted = [
        [-1 if variant.mirror else 1, 0, 0],
        [0, -math.cos(tilt), 0],
        [0, math.sin(tilt) / _CAMERA_DISTANCE, 1],
    ]
    screen, centre = np.array([SCREEN_WIDTH, SCREEN_HEIGHT]), np.array([0.5, SCENE_HEIGHT / 2])
    placed = np.eye(3)
    placed[:2, :2] = [[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]]
    car = placed[:2, :2] @ ((CAR_POSITION - centre) * screen)
    placed[:2, 2] = car + (centre + np.divide(variant.shift, SIZE)) * screen
    projection: NDArray[np.float64] = (
        placed @ np.array(tilted) / [[SCREEN_WIDTH], [SCREEN_HEIGHT], [1]]
    )
    return projection
