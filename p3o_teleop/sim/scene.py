"""A whole frame of a variant, at any size, from a track and a pose."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from p3o_teleop.sim.camera import Camera, camera_of, view_of
from p3o_teleop.sim.coverage import Rgb
from p3o_teleop.sim.dashboard import NO_DIGITS, Digits, digits_of, draw_dashboard
from p3o_teleop.sim.fill import Canvas, make_canvas
from p3o_teleop.sim.raster import FLAT, OUTLINED, SHADED, draw_car, draw_world
from p3o_teleop.sim.track import KERB_SIDE, Road, Track, make_track
from p3o_teleop.spec import SIZE, ZOOM_IN_FRAMES, Pixels, Pose
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants import Colour, Variant
from p3o_teleop.variants.look import Effects, Masks, Palette, compose, effects_of, palette_of

_GHOST_OPACITY = 0.6
_SAMPLE_TRACK = 1_000_000


class Studio(NamedTuple):
    """All that stays the same from frame to frame. One thread may use it at a time."""

    canvas: Canvas
    effects: Effects
    digits: Digits
    camera: Camera
    road_style: int


def make_studio(variant: Variant, width: int, height: int, *, show_score: bool = True) -> Studio:
    digits = digits_of(width, height) if show_score else NO_DIGITS
    effects = effects_of(variant, width, height)
    canvas = make_canvas(width, round(height * variant.scene_height))
    road_style = OUTLINED if variant.outline else FLAT if variant.stripes else SHADED
    return Studio(canvas, effects, digits, camera_of(variant, width, height), road_style)


@kernel
def draw_frame(
    image: Pixels,
    studio: Studio,
    road: Road,
    pose: Pose,
    palette: Palette,
    frame: int,
    look_seed: int,
) -> None:
    view, masks = view_of(studio.camera, pose, frame), studio.canvas.masks
    draw_world(image, studio.canvas, view, road, pose, palette, studio.road_style)
    if masks.shape[1] < len(image):
        draw_dashboard(image, masks.shape[1], pose, studio.digits)
    compose(image, masks, studio.effects, frame, look_seed)


class Scene:
    def __init__(self, variant: Variant, size: tuple[int, int] = (SIZE, SIZE)) -> None:
        """`size` is (width, height). At 5:4 the world is not stretched."""
        self.variant, self.size = variant, size
        self._studio = make_studio(variant, *size)

    @property
    def masks(self) -> Masks:
        """Where the last frame that was drawn shows ground and road."""
        return self._studio.canvas.masks

    def draw(
        self,
        track: Track,
        pose: Pose,
        frame: int,
        look_seed: int,
        ghosts: Iterable[tuple[Pose, Colour]] = (),
    ) -> Pixels:
        """`frame` counts from 0 at the start. Ghosts are other cars, drawn see-through."""
        (width, height), studio = self.size, self._studio
        image = np.empty((height, width, 3), np.uint8)
        pose, frame, look_seed = _plain(pose), int(frame), int(look_seed)
        palette = palette_of(self.variant, look_seed)
        nearest = np.linalg.norm(track.centres - pose[:2], axis=1).argmin()
        road = track.tiles, np.arange(len(track.centres)) <= nearest + 1
        draw_frame(image, studio, road, pose, palette, frame, look_seed)
        for ghost, (red, green, blue) in ghosts:
            view = view_of(studio.camera, pose, frame)
            colour: Rgb = float(red), float(green), float(blue)
            draw_car(image, studio.canvas, view, _plain(ghost), colour, _GHOST_OPACITY)
        return image


def _plain(pose: Pose) -> Pose:
    """In Python's floats: another type would compile the kernels again."""
    return Pose(*map(float, pose))


def sample_frame(variant: Variant, size: tuple[int, int]) -> Pixels:
    """A car coming to a kerbed corner, which shows every colour of the variant."""
    track = make_track(_SAMPLE_TRACK)
    tile = np.flatnonzero(track.tiles[KERB_SIDE, 20:])[0] + 18
    pose = Pose._make([*track.centres[tile], track.headings[tile], *[0.0] * 8])
    return Scene(variant, size).draw(track, pose, ZOOM_IN_FRAMES, look_seed=0)
