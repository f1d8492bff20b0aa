"""Gymnasium's own CarRacing, in any variant."""

from typing import Any

import numpy as np
import pygame
from gymnasium.envs.box2d.car_racing import (
    FPS,
    GRASS_DIM,
    PLAYFIELD,
    SCALE,
    VIDEO_H,
    VIDEO_W,
    WINDOW_H,
    WINDOW_W,
    ZOOM,
    CarRacing,
)
from gymnasium.utils import EzPickle
from numpy.typing import ArrayLike, NDArray
from pygame import gfxdraw

from p3o_teleop.sim.dashboard import score_font
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import track_from
from p3o_teleop.spec import SCENE_HEIGHT, SIZE, Pixels, Pose, as_actions
from p3o_teleop.variants import VariantLike, load_variant
from p3o_teleop.variants.look import (
    CAR,
    EVEN_KERB,
    GROUND,
    ODD_KERB,
    PATCHES,
    ROAD,
    compose,
    effects_of,
    look_seed_for,
    palette_of,
)

_MARGIN = 3  # pixels beyond a polygon's corners that its outline might reach
_FIELD = PLAYFIELD * np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
_PATCHES = GRASS_DIM * 2 * np.mgrid[-10:10, -10:10].reshape(2, -1, 1).transpose(1, 2, 0) + (
    GRASS_DIM * np.array([(1, 0), (0, 0), (0, 1), (1, 1)])
)


class VariantCarRacing(CarRacing):
    """Keeps Gymnasium's physics, rewards and drawing calls, but skips what is out of sight."""

    car: Any
    road: Any
    surf: Any
    clock: Any

    def __init__(self, variant: VariantLike = "env1", render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        self.variant = load_variant(variant)
        EzPickle.__init__(self, self.variant, render_mode)
        self._upside_down, self._upright = (pygame.Surface((WINDOW_W, WINDOW_H)) for _ in range(2))
        self._scenes: dict[tuple[int, int], Scene] = {}
        self.look_seed = self.frame = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        """`options["look_seed"]` fixes the variant's random effects. It defaults to `seed`."""
        self.look_seed = look_seed_for(seed, options, self.look_seed)
        self._palette = palette_of(self.variant, self.look_seed).astype(int)
        self.road_color = self._palette[ROAD].copy()
        self.frame, self._shown_score = 0, 0.0
        super().reset(seed=seed)  # ends in `step(None)`
        return self.state, {}

    def step(self, action: ArrayLike | None) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        reward, terminated, _, info = self._step_unseen(action)
        self.state = self.observe()
        return self.state, reward, terminated, False, info

    def close(self) -> None:
        """Gymnasium's would shut all of pygame down, and the program's fonts with it."""
        if self.screen:
            pygame.display.quit()
            self.screen = None

    def advance(self, action: ArrayLike) -> tuple[float, bool]:
        """Step without drawing; the reward, and whether the episode has terminated."""
        return self._step_unseen(action)[:2]

    def observe(self) -> Pixels:
        return self._picture(SIZE, SIZE)

    @property
    def pose(self) -> Pose:
        hull, wheels = self.car.hull, self.car.wheels
        steer, speed = wheels[0].joint.angle, hull.linearVelocity.length
        spins = [float(wheel.omega) for wheel in wheels]
        state = *hull.position, hull.angle, steer, speed, hull.angularVelocity, *spins, self.reward
        return Pose(*state)

    @property
    def visited(self) -> NDArray[np.bool_]:
        return np.array([tile.road_visited for tile in self.road])

    def _step_unseen(self, action: ArrayLike | None) -> tuple[float, bool, bool, dict[str, Any]]:
        self.frame += action is not None
        step: Any = super().step
        _, reward, terminated, truncated, info = step(
            action if action is None else as_actions(action)
        )
        return reward, terminated, truncated, info

    def _create_track(self) -> bool:
        if not super()._create_track():  # type: ignore[no-untyped-call]
            return False
        self.course = track_from(np.array(self.track))
        kerbs = {(255, 255, 255): self._palette[EVEN_KERB], (255, 0, 0): self._palette[ODD_KERB]}
        self._colours = [self._palette[PATCHES]] * len(_PATCHES) + [
            # Box2D's contacts recolour a tile through this very array, so it is not copied.
            kerbs[colour] if isinstance(colour, tuple) else colour
            for _, colour in self.road_poly
        ]
        polygons = np.concatenate([_PATCHES, [corners for corners, _ in self.road_poly]])
        self._corners = polygons.T.copy()  # (x or y, corner, polygon)
        return True

    def _render(self, mode: str) -> Any:
        """Gymnasium calls this for each step's observation, and for `render()`."""
        if mode == "state_pixels":
            self._shown_score = self.reward  # before the frame's cost is taken off
            return None
        if mode == "rgb_array":
            return self._picture(VIDEO_W, VIDEO_H)
        pygame.display.init()
        self.screen = self.screen or pygame.display.set_mode((WINDOW_W, WINDOW_H))
        self.clock = self.clock or pygame.time.Clock()
        pygame.surfarray.blit_array(self.screen, self._picture(WINDOW_W, WINDOW_H).swapaxes(0, 1))
        pygame.event.pump()
        self.clock.tick(FPS)
        pygame.display.flip()
        return None

    def render(self) -> Any:
        if self.render_mode == "state_pixels":
            return self.observe()
        return super().render()  # type: ignore[no-untyped-call]

    def _picture(self, width: int, height: int) -> Pixels:
        self._draw_screen()
        scaled = pygame.transform.smoothscale(self.surf, (width, height))
        image = np.ascontiguousarray(pygame.surfarray.pixels3d(scaled).swapaxes(0, 1))
        if (width, height) not in self._scenes:
            self._scenes[width, height] = Scene(self.variant, (width, height))
        scene = self._scenes[width, height]
        if self.variant.background != "plain":
            scene.draw(self.course, self.pose, self.frame, self.look_seed)  # for its ground mask
        effects = effects_of(self.variant, width, height)
        compose(image, scene.ground, effects, self.frame, self.look_seed)
        return image

    def _draw_screen(self) -> None:
        angle, (x, y) = -self.car.hull.angle, self.car.hull.position
        zoom = self.variant.zoom * (
            0.1 * SCALE * max(1 - self.t, 0) + ZOOM * SCALE * min(self.t, 1)
        )
        shift = pygame.Vector2(-x * zoom, -y * zoom).rotate_rad(angle)
        camera = zoom, (WINDOW_W / 2 + shift[0], WINDOW_H / 4 + shift[1]), angle

        self.surf = surface = self._upside_down
        ground = self._palette[GROUND].tolist()
        if max(abs(x), abs(y)) + WINDOW_W / zoom < PLAYFIELD:
            surface.fill(ground)
        else:
            surface.fill("black")
            self._draw_colored_polygon(surface, _FIELD.tolist(), ground, *camera, clip=False)
        self._draw_polygons(*camera)
        self.car.hull.color = (self._palette[CAR] + 0.5) / 255
        self.car.draw(surface, *camera, draw_particles=False)

        self.surf = self._upright  # copying into it is faster than `transform.flip`
        pygame.surfarray.pixels2d(self.surf).T[:] = pygame.surfarray.pixels2d(surface).T[::-1]
        self._render_indicators(WINDOW_W, WINDOW_H)
        score = score_font().render(f"{self._shown_score:04.0f}", True, "white", "black")
        self.surf.blit(score, score.get_rect(center=(60, WINDOW_H * 37.5 / 40)))

    def _draw_polygons(self, zoom: float, shift: tuple[float, float], angle: float) -> None:
        """The patches, tiles and kerbs that are in sight, placed all at once."""
        cos, sin = pygame.Vector2(1, 0).rotate_rad(angle)
        x, y = self._corners
        x, y = (cos * x - sin * y) * zoom + shift[0], (sin * x + cos * y) * zoom + shift[1]
        across = (x.max(0) > -_MARGIN) & (x.min(0) < WINDOW_W + _MARGIN)
        up = (y.max(0) > WINDOW_H * (1 - SCENE_HEIGHT) - _MARGIN) & (y.min(0) < WINDOW_H + _MARGIN)
        shown = np.flatnonzero(across & up)
        polygons = np.stack([x[:, shown].T, y[:, shown].T], 2).tolist()
        colours = np.minimum([self._colours[i] for i in shown], 255).astype(int).tolist()
        for corners, colour in zip(polygons, colours, strict=True):
            gfxdraw.aapolygon(self.surf, corners, colour)
            gfxdraw.filled_polygon(self.surf, corners, colour)
