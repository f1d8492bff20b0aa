"""What step 1 takes from the source's simulator: how its car moves, and how its frames look."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from torch import Tensor

from p3o_teleop.sim.physics import CAR, Cars, advance, pose_of
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import Road, make_track
from p3o_teleop.spec import ZOOM_IN_FRAMES, Actions, Pose
from p3o_teleop.utils.jit import kernel
from p3o_teleop.variants import Variant
from p3o_teleop.variants.definition import SCREEN_SCALE, projection_of
from p3o_trainer.config import PolicyConfig
from p3o_trainer.nets.images import to_images
from p3o_trainer.nets.painter import Painter

GAUGE_WEIGHTS = Path(__file__).parents[1] / "gauges.safetensors"


def open_loop(actions: Tensor) -> Tensor:
    """Return the `Pose` before each action and after the last, for a car that starts at rest.

    There is no track: all four wheels are taken to be on the road.
    """
    poses = np.zeros((len(actions) + 1, len(Pose._fields)))
    no_road = np.zeros((5, 0), np.float32), np.zeros(0, np.bool_)
    _drive(np.zeros(1, CAR), no_road, actions.numpy(), poses)
    return torch.from_numpy(poses)


@kernel
def _drive(cars: Cars, road: Road, actions: Actions, poses: NDArray[np.float64]) -> None:
    car = cars[0]
    for frame in range(len(actions)):
        car.on_road[:] = 1
        advance(car, road, actions[frame])
        for column, value in enumerate(pose_of(car)):
            poses[frame + 1, column] = value


def painter_for(source: Variant, config: PolicyConfig) -> Painter:
    painter = Painter(config.size)
    painter.gauges.load_state_dict(safetensors.torch.load_file(GAUGE_WEIGHTS))
    # A painted frame has no patches, so its ground is their average, by area.
    red, green, blue = ((3 * np.array(source.ground) + source.patches) // 4).tolist()
    plain = replace(source, ground=(red, green, blue), patches=(red, green, blue))
    paved = replace(source, ground=source.road, patches=source.road)
    painter.ground[:] = _empty_frame(plain, config)
    painter.road[:] = _empty_frame(replace(paved, background="plain", stripes=None), config)
    scale = source.zoom * SCREEN_SCALE
    centred = np.array([[2, 0, -1], [0, 2, -1], [0, 0, 1]])
    painter.camera[:] = torch.tensor(centred @ projection_of(source) * (scale, scale, 1))
    painter.has_dashboard.fill_(source.dashboard)
    return painter.requires_grad_(False)


def _empty_frame(variant: Variant, config: PolicyConfig) -> Tensor:
    """Draw a parked car with the track out of sight."""
    track, pose = make_track(0), Pose._make([0.0] * len(Pose._fields))
    distant = track._replace(
        tiles=track.tiles + np.array([[1e4], [1e4], [0], [0], [0]], np.float32)
    )
    frame = Scene(variant).draw(distant, pose, ZOOM_IN_FRAMES, look_seed=0)
    return to_images(frame[None], config)[0]
