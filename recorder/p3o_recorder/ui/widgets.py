"""Small pieces that the screens share. Each draws onto a `Canvas`, in layout units."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pygame import FRect

from p3o_recorder.ui import theme
from p3o_recorder.ui.canvas import Canvas, Point
from p3o_teleop.sim.track import Track
from p3o_teleop.spec import FPS, STEERING_LOCK, Actions, Pose
from p3o_teleop.variants import Colour

PADDING = 14


def clock(frames: int) -> str:
    """Format a time in the episode, such as 0:12.4."""
    minutes, tenths = divmod(frames * 10 // FPS, 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def panel(canvas: Canvas, box: FRect, title: str, note: str = "") -> FRect:
    """Draw a panel with a title and a note on the right. Return the room left inside."""
    canvas.box(box, theme.PANEL)
    inside = box.inflate(-2 * PADDING, -2 * PADDING)
    y = inside.y + 6
    taken = canvas.text(title, (inside.x, y), bold=True, width=inside.w)
    room = inside.right - taken.right - 12
    canvas.text(note, (inside.right, y), theme.SMALL, theme.MUTED, anchor="midright", width=room)
    return FRect(inside.x, inside.y + 24, inside.w, inside.h - 24)


def chip(canvas: Canvas, text: str, at: Point, colour: Colour = theme.TEXT) -> FRect:
    """Draw a key in a rounded box, from `at` rightwards."""
    box = FRect(at[0], at[1] - 11, max(canvas.measure(text, theme.SMALL, bold=True) + 14, 22), 22)
    canvas.box(box, theme.RAISED, 5)
    canvas.text(text, box.center, theme.SMALL, colour, bold=True, anchor="center")
    return box


def caption(
    canvas: Canvas, text: str, centre: Point, colour: Colour, size: int = theme.SMALL
) -> None:
    """Draw text on a dark strip, so that it can be read over a picture."""
    box = FRect(0, 0, canvas.measure(text, size, bold=True) + size, 1.7 * size)
    canvas.box(box.move_to(center=centre), theme.BACKGROUND, 0)
    canvas.text(text, centre, size, colour, bold=True, anchor="center")


def key_hints(canvas: Canvas, hints: Iterable[tuple[str, str, str]], at: Point) -> None:
    """Draw a row of (key, its label, what it does). Clicking one presses the key."""
    x, y = at
    for key, label, hint in hints:
        box = chip(canvas, label, (x, y))
        box.union_ip(canvas.text(hint, (box.right + 6, y), theme.SMALL, theme.MUTED))
        canvas.buttons.append((box, key))
        x = box.right + 16


def bar(canvas: Canvas, box: FRect, share: float, colour: Colour, origin: float = 0.0) -> None:
    """Draw a meter filled from `origin` to `share`, both from 0 to 1."""
    canvas.box(box, theme.RAISED, box.h / 2)
    low, high = sorted((origin, min(max(share, 0.0), 1.0)))
    if high > low:
        canvas.box(
            FRect(box.x + low * box.w, box.y, (high - low) * box.w, box.h), colour, box.h / 2
        )


def input_bars(canvas: Canvas, box: FRect, action: Actions, colour: Colour = theme.PERSON) -> None:
    """Draw steering, gas and brake, one row each."""
    steer, gas, brake = action.tolist()
    rows = ("steer", 0.5 + steer / STEERING_LOCK / 2, 0.5), ("gas", gas, 0), ("brake", brake, 0)
    for row, (name, share, origin) in enumerate(rows):
        y = box.y + (row + 0.5) * box.h / 3
        canvas.text(name, (box.x, y), theme.SMALL, theme.MUTED)
        bar(canvas, FRect(box.x + 46, y - 4, box.w - 46, 8), share, colour, origin)


class Minimap:
    """A track fitted into a box. Draw the road first, then whatever lies on it."""

    def __init__(self, canvas: Canvas, box: FRect, track: Track) -> None:
        self._canvas, self._box, self._track = canvas, box, track
        low, high = track.centres.min(axis=0), track.centres.max(axis=0)
        self._middle = (low + high) / 2
        self._scale = float(((np.array(box.size) - 16) / (high - low)).min())

    def place(self, world: ArrayLike) -> NDArray[np.float64]:
        """Convert world positions of shape (..., 2) to layout units."""
        offsets = (np.asarray(world, np.float64) - self._middle) * (self._scale, -self._scale)
        return np.asarray(offsets + self._box.center)

    def road(self) -> None:
        centres = self._track.centres
        self.path(np.vstack([centres, centres[:1]]), theme.LINE, 4)
        heading = self._track.headings[0]
        across = 7 * np.array([np.cos(heading), -np.sin(heading)])
        start = self.place(centres[0])
        self._canvas.line([start - across, start + across], theme.TEXT, 2)

    def path(self, world: ArrayLike, colour: Colour, width: float = 2) -> None:
        self._canvas.line(self.place(world), colour, width)

    def crosses(self, world: ArrayLike, colour: Colour) -> None:
        for x, y in self.place(world).tolist():
            self._canvas.line([(x - 3, y - 3), (x + 3, y + 3)], colour, 2)
            self._canvas.line([(x - 3, y + 3), (x + 3, y - 3)], colour, 2)

    def rings(self, world: ArrayLike, colour: Colour) -> None:
        for x, y in self.place(np.reshape(world, (-1, 2))).tolist():
            self._canvas.circle((x, y), 7, colour, outline=2.5)

    def position(self, pose: Pose) -> Point:
        """Return where a car is, or the edge of the box if the car has left it."""
        room = self._box.inflate(-10, -10)
        x, y = np.clip(self.place((pose.x, pose.y)), room.topleft, room.bottomright)
        return x, y

    def car(self, pose: Pose, colour: Colour) -> None:
        centre = np.array(self.position(pose))
        angles = pose.angle + np.array([0, 2.5, np.pi, -2.5])
        spokes = np.array([[8], [7], [2], [7]]) * -np.column_stack([np.sin(angles), np.cos(angles)])
        self._canvas.polygon(centre + 1.4 * spokes, theme.PANEL)
        self._canvas.polygon(centre + spokes, colour)
