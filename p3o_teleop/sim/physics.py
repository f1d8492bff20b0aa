"""CarRacing's car as one rigid body on four tyres, with its tiles and rewards."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.sim.track import (
    FIELD,
    RIGHT_X,
    RIGHT_Y,
    Road,
    Tiles,
    X,
    Y,
    tiles_within,
)
from p3o_teleop.spec import BRAKE, FPS, GAS, HALF_WIDTH, STEER, STEERING_LOCK, Actions, Pose
from p3o_teleop.utils.jit import inline_kernel, noalloc_kernel

CAR = np.dtype(
    [
        ("x", "f8"),  # of the centre of mass
        ("y", "f8"),
        ("angle", "f8"),
        ("velocity_x", "f8"),
        ("velocity_y", "f8"),
        ("spin", "f8"),
        ("steer", "f8"),
        ("gas", "f8"),
        ("wheel_spin", "f8", 4),
        ("on_road", "u1", 4),
        ("frame", "i8"),
        ("score", "f8"),  # as the dashboard shows it
        ("paid", "f8"),  # the part of the score already given as rewards
        ("terminated", "?"),
        ("tile_count", "i8"),
        ("visited_count", "i8"),
        ("skips", "i8"),  # times that a new tile did not follow a visited one
        ("last_tile_frame", "i8"),
    ],
    align=True,
)
Car = Any
"""One record of `CAR`."""
Cars = NDArray[np.void]

DT = 1 / FPS
FRAME_COST, LEAVING_REWARD = 0.1, -100.0
WHEELS = ((-1.1, 1.6), (1.1, 1.6), (-1.1, -1.64), (1.1, -1.64))
"""Each wheel's place right and forward of the hull's origin. The front two steer."""
WHEEL_RADIUS, WHEEL_HALF_WIDTH = 0.54, 0.28

_MASS, _INERTIA = 7.30192, 19.17065
_MASS_CENTRE = -0.08046  # forward of the hull's origin
_WHEELS_SHARE_OF_INERTIA = 0.0484
_TOP_SPEED = 100.0  # Box2D moves a body 2 units a step at most
_STEER_STEP = 3 * DT
_LOCK_SLACK = math.radians(2)  # Box2D lets a joint rest this far past its limit
_SKIN = 0.02  # Box2D's shapes touch at this distance
_ENGINE_POWER, _WHEEL_INERTIA = 40_000.0, 1.6
_TYRE_STIFFNESS, _ROAD_GRIP, _GROUND_GRIP = 82.0, 400.0, 240.0
_TILE_REACH = 11.0  # from a tile's cross-section to the furthest car that can touch it


@noalloc_kernel
def place(car: Car, road: Road, heading: float) -> None:
    """Put a zeroed car on the start line."""
    tiles = road[0]
    # Gymnasium sets the wheels down as if the heading were 0, and their joints pull the hull round.
    car.steer = _WHEELS_SHARE_OF_INERTIA * math.sin(heading)
    car.angle = heading - car.steer
    car.x = tiles[X, 0] - _MASS_CENTRE * math.sin(car.angle)
    car.y = tiles[Y, 0] + _MASS_CENTRE * math.cos(car.angle)
    _touch_tiles(car, road)
    car.skips = 0


@noalloc_kernel
def pose_of(car: Car) -> Pose:
    wheels = car.wheel_spin
    return Pose(
        car.x + _MASS_CENTRE * math.sin(car.angle),
        car.y - _MASS_CENTRE * math.cos(car.angle),
        car.angle,
        car.steer,
        math.hypot(car.velocity_x, car.velocity_y),
        car.spin,
        wheels[0],
        wheels[1],
        wheels[2],
        wheels[3],
        car.score,
    )


@noalloc_kernel
def advance(car: Car, road: Road, action: Actions) -> float:
    """Step one frame in Box2D's order (forces, contacts, motion), and return the reward."""
    car.gas += min(min(max(action[GAS], 0.0), 1.0) - car.gas, 0.1)
    _apply_tyres(car, action[BRAKE])
    _touch_tiles(car, road)
    _turn_wheels(car, -action[STEER])
    car.x += DT * car.velocity_x
    car.y += DT * car.velocity_y
    car.angle += DT * car.spin
    car.frame += 1

    car.score -= FRAME_COST
    reward: float = car.score - car.paid
    car.paid = car.score
    left_field = max(abs(car.x), abs(car.y)) > FIELD
    car.terminated = left_field or car.visited_count == car.tile_count
    return LEAVING_REWARD if left_field else reward


@noalloc_kernel
def _wheel_offset(wheel: int, cos: float, sin: float) -> tuple[float, float]:
    """Return a wheel's offset from the centre of mass, in the world's axes."""
    right, forward = WHEELS[wheel][0], WHEELS[wheel][1] - _MASS_CENTRE
    return right * cos - forward * sin, right * sin + forward * cos


@noalloc_kernel
def _apply_tyres(car: Car, brake: float) -> None:
    cos, sin = math.cos(car.angle), math.sin(car.angle)
    steered_cos, steered_sin = math.cos(car.angle + car.steer), math.sin(car.angle + car.steer)
    # Box2D solved the wheels' velocities before it last moved the car.
    last_cos, last_sin = math.cos(car.angle - DT * car.spin), math.sin(car.angle - DT * car.spin)
    force_x = force_y = torque = 0.0
    for wheel in range(4):
        right_x, right_y = (steered_cos, steered_sin) if wheel < 2 else (cos, sin)
        arm_x, arm_y = _wheel_offset(wheel, last_cos, last_sin)
        velocity_x = car.velocity_x - car.spin * arm_y
        velocity_y = car.velocity_y + car.spin * arm_x

        spin = car.wheel_spin[wheel]
        if wheel >= 2:
            spin += DT * _ENGINE_POWER * car.gas / _WHEEL_INERTIA / (abs(spin) + 5.0)
        if brake >= 0.9:
            spin = 0.0
        elif brake > 0:
            spin -= math.copysign(min(15.0 * brake, abs(spin)), spin)

        slip_along = spin * WHEEL_RADIUS - (right_x * velocity_y - right_y * velocity_x)
        slip_across = -(right_x * velocity_x + right_y * velocity_y)
        grip = _ROAD_GRIP if car.on_road[wheel] else _GROUND_GRIP
        slip = math.sqrt(slip_along**2 + slip_across**2)
        stiffness = grip / max(slip, grip / _TYRE_STIFFNESS)
        along, across = stiffness * slip_along, stiffness * slip_across
        car.wheel_spin[wheel] = spin - DT * along * WHEEL_RADIUS / _WHEEL_INERTIA

        push_x, push_y = across * right_x - along * right_y, across * right_y + along * right_x
        arm_x, arm_y = _wheel_offset(wheel, cos, sin)
        force_x += push_x
        force_y += push_y
        torque += arm_x * push_y - arm_y * push_x

    velocity_x = car.velocity_x + DT * force_x / _MASS
    velocity_y = car.velocity_y + DT * force_y / _MASS
    capped = _TOP_SPEED / max(math.sqrt(velocity_x**2 + velocity_y**2), _TOP_SPEED)
    car.velocity_x, car.velocity_y = capped * velocity_x, capped * velocity_y
    car.spin += DT * torque / _INERTIA


@noalloc_kernel
def _turn_wheels(car: Car, target: float) -> None:
    change = min(max(target - car.steer, -_STEER_STEP), _STEER_STEP)
    if abs(car.steer) >= STEERING_LOCK and change * car.steer >= 0:
        car.steer = math.copysign(min(abs(car.steer), STEERING_LOCK + _LOCK_SLACK), car.steer)
    else:
        car.steer += change


@noalloc_kernel
def _touch_tiles(car: Car, road: Road) -> None:
    tiles, visited = road
    cos, sin = math.cos(car.angle), math.sin(car.angle)
    steered_cos, steered_sin = math.cos(car.angle + car.steer), math.sin(car.angle + car.steer)
    for wheel in range(4):
        car.on_road[wheel] = False
    count, tile = car.tile_count, -1
    while (tile := tile + 1) < count:
        squared_distance = (tiles[X, tile] - car.x) ** 2 + (tiles[Y, tile] - car.y) ** 2
        if squared_distance > _TILE_REACH**2 and tile > 0:  # the first tile can be of any length
            tile += tiles_within(math.sqrt(squared_distance) - _TILE_REACH)
            continue
        previous = tile - 1 if tile else count - 1
        for wheel in range(4):
            if car.on_road[wheel] and visited[tile]:
                continue
            arm_x, arm_y = _wheel_offset(wheel, cos, sin)
            right = (steered_cos, steered_sin) if wheel < 2 else (cos, sin)
            if not _wheel_touches(tiles, previous, tile, (car.x + arm_x, car.y + arm_y), right):
                continue
            car.on_road[wheel] = True
            if not visited[tile]:
                visited[tile] = True
                car.visited_count += 1
                car.skips += not visited[previous]
                car.last_tile_frame = car.frame
                car.score += 1000.0 / count


Point = tuple[float, float]


@inline_kernel
def _wheel_touches(tiles: Tiles, previous: int, tile: int, centre: Point, right: Point) -> bool:
    """Return whether no side of the tile or of the wheel's box separates the two."""
    corners = (
        _in_wheel_axes(tiles, previous, -HALF_WIDTH, centre, right),
        _in_wheel_axes(tiles, previous, HALF_WIDTH, centre, right),
        _in_wheel_axes(tiles, tile, HALF_WIDTH, centre, right),
        _in_wheel_axes(tiles, tile, -HALF_WIDTH, centre, right),
    )
    reach_x, reach_y = WHEEL_HALF_WIDTH + _SKIN, WHEEL_RADIUS + _SKIN
    for side in range(4):
        (x0, y0), (x1, y1) = corners[side], corners[(side + 1) & 3]
        if x1 * y0 - x0 * y1 > abs(y1 - y0) * reach_x + abs(x1 - x0) * reach_y:
            return False
    (x0, y0), (x1, y1), (x2, y2), (x3, y3) = corners
    return (
        min(x0, x1, x2, x3) < reach_x
        and max(x0, x1, x2, x3) > -reach_x
        and min(y0, y1, y2, y3) < reach_y
        and max(y0, y1, y2, y3) > -reach_y
    )


@inline_kernel
def _in_wheel_axes(tiles: Tiles, section: int, aside: float, centre: Point, right: Point) -> Point:
    x = tiles[X, section] + aside * tiles[RIGHT_X, section] - centre[0]
    y = tiles[Y, section] + aside * tiles[RIGHT_Y, section] - centre[1]
    return x * right[0] + y * right[1], y * right[0] - x * right[1]
