"""Gymnasium's own CarRacing, in any variant."""

import warnings
from functools import cache
from typing import Any

# Box2D's bindings warn as they load, and crash the interpreter if warnings are errors.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import Box2D  # noqa: F401

import numpy as np
import pygame
from gymnasium.envs.box2d.car_racing import FPS, VIDEO_H, VIDEO_W, WINDOW_H, WINDOW_W, CarRacing
from gymnasium.utils import EzPickle
from numpy.typing import ArrayLike, NDArray

from p3o_teleop.envs.box2d_renderer import Box2DRenderer
from p3o_teleop.sim.scene import Scene
from p3o_teleop.sim.track import track_from
from p3o_teleop.spec import SIZE, Pixels, Pose, as_actions
from p3o_teleop.variants import VariantLike, load_variant
from p3o_teleop.variants.effects import ROAD, look_seed_for, palette_of


class VariantCarRacing(CarRacing):
    """Gymnasium's physics, tracks and rewards, drawn in a variant. It takes the same keywords."""

    car: Any
    road: Any
    surf: Any
    clock: Any

    def __init__(
        self,
        variant: VariantLike = "env1",
        render_mode: str | None = None,
        *,
        verbose: bool = False,
        lap_complete_percent: float = 0.95,
        domain_randomize: bool = False,
        continuous: bool = True,
    ) -> None:
        keywords: dict[str, Any] = {
            "verbose": verbose,
            "lap_complete_percent": lap_complete_percent,
            "domain_randomize": domain_randomize,
            "continuous": continuous,
        }
        super().__init__(render_mode, **keywords)
        self.variant = load_variant(variant)
        EzPickle.__init__(self, self.variant, render_mode, **keywords)
        self._renderer_for = cache(Box2DRenderer)
        self._scenes: dict[tuple[int, int], Scene] = {}
        self.look_seed = self.frame = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        """`options["look_seed"]` fixes the variant's random effects. It defaults to `seed`."""
        self.look_seed = look_seed_for(seed, options, self.look_seed)
        self._renderer = self._renderer_for(self.variant.for_episode(self.look_seed))
        self._palette = palette_of(self.variant, self.look_seed)
        if not self.domain_randomize:
            self.road_color = self._palette[ROAD].astype(int)
        self.frame, self._shown_score = 0, 0.0
        super().reset(seed=seed, options=options)  # This ends in `step(None)`.
        return self.state, {}

    def step(self, action: ArrayLike | None) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        reward, terminated, _, info = self._step_physics(action)
        self.state = self.observe()
        return self.state, reward, terminated, False, info

    def close(self) -> None:
        """Close only the window. Gymnasium's `close` would also end the program's fonts."""
        if self.screen:
            pygame.display.quit()
            self.screen = None

    def advance(self, action: ArrayLike) -> tuple[float, bool]:
        """Step without drawing. Return the reward and whether the episode has terminated."""
        return self._step_physics(action)[:2]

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

    def _step_physics(self, action: ArrayLike | None) -> tuple[float, bool, bool, dict[str, Any]]:
        self.frame += action is not None
        step: Any = super().step
        checked = as_actions(action) if self.continuous and action is not None else action
        _, reward, terminated, truncated, info = step(checked)
        return reward, terminated, truncated, info

    def _create_track(self) -> bool:
        if not super()._create_track():  # type: ignore[no-untyped-call]
            return False
        self.track_layout = track_from(np.array(self.track))
        if self.domain_randomize:  # Gymnasium has just drawn these colours.
            surfaces = np.array([self.bg_color, self.grass_color, self.road_color])
            self._palette = palette_of(self.variant, self.look_seed, surfaces)
        self._renderer.set_track(self, self._palette)
        return True

    def _render(self, mode: str) -> Any:
        """Gymnasium calls this for each step's observation, and for `render()`."""
        if mode == "state_pixels":
            self._shown_score = self.reward  # before the frame's cost is taken off
            return None
        if self.car is None:  # `reset` has not been called.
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
        # Gymnasium's observations have no skid marks, and show the score before the frame's cost.
        observed = width == SIZE
        score = self._shown_score if observed else self.reward
        image = self._renderer.draw(self, score, (width, height), skid_marks=not observed)
        if (width, height) not in self._scenes:
            self._scenes[width, height] = Scene(self.variant, (width, height))
        scene = self._scenes[width, height]
        scene.add_effects(image, self.track_layout, self.pose, self.frame, self.look_seed)
        return image
