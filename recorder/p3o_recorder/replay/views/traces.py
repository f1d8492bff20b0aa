"""The timeline: labels, steering, pedals, reward and driver against time, under the playhead."""

from functools import lru_cache

import numpy as np
import pygame
from numpy.typing import NDArray
from pygame import FRect

from p3o_datasets import spans
from p3o_datasets.store.labels import Span
from p3o_recorder import theme, widgets
from p3o_recorder.canvas import Canvas
from p3o_recorder.replay.clip import Clip
from p3o_recorder.replay.views.layout import LANES, PLAY, TIMELINE
from p3o_recorder.replay.views.listing import tag_colour
from p3o_teleop.spec import STEERING_LOCK, Pixels
from p3o_teleop.variants import Colour

DRIVER_COLOURS = {
    "human": theme.PERSON,
    "scripted": theme.WARNING,
    "agent": theme.ACCENT,
    "unknown": theme.MUTED,
}
_TILE_REWARD = 4.0
"""About the most that one tile gives."""
_LANES = {
    name: FRect(LANES.x, LANES.y + top, LANES.w, height)
    for name, top, height in (
        ("labels", 0, 18),
        ("steer", 22, 32),
        ("pedals", 58, 32),
        ("reward", 94, 28),
        ("driver", 126, 14),
    )
}


def draw_timeline(canvas: Canvas, clip: Clip) -> None:
    episode, timeline = clip.episode, clip.timeline
    canvas.box(TIMELINE, theme.PANEL)
    _draw_transport(canvas, clip)
    for name, lane in _LANES.items():
        canvas.text(name, (PLAY.x, lane.centery), theme.SMALL, theme.MUTED)
        canvas.image(_lane_picture(clip, name, canvas.to_pixels(lane).size), lane)
    if clip.rewards is None:
        canvas.text("none", _LANES["reward"].center, theme.SMALL, theme.MUTED, anchor="center")
    _draw_labels(canvas, clip)
    for span in spans(~episode.labels.kept(episode.frames)):
        traces = _LANES["steer"].union(_LANES["driver"])
        _tint(canvas, _extent(traces, span, episode.frames), theme.PANEL, 170)
    if timeline.selection:
        selected = _extent(LANES.inflate(0, 6), timeline.selection, episode.frames)
        _tint(canvas, selected, theme.ACCENT, 50)
        canvas.box(selected, theme.ACCENT, 0, outline=1)
    x = LANES.x + LANES.w * (timeline.frame + 0.5) / episode.frames
    canvas.line([(x, LANES.y - 4), (x, LANES.bottom + 3)], theme.TEXT, 2)
    canvas.circle((x, LANES.y - 4), 4, theme.TEXT)


def _draw_transport(canvas: Canvas, clip: Clip) -> None:
    episode, timeline, y = clip.episode, clip.timeline, PLAY.centery
    canvas.box(PLAY, theme.RAISED, 5)
    canvas.text("❚❚" if timeline.playing else "▶", PLAY.center, theme.SMALL, anchor="center")
    now, end = (widgets.clock(each * episode.stride) for each in (timeline.frame, episode.frames))
    taken = canvas.text(now, (LANES.x, y), bold=True)
    taken = canvas.text(f"/ {end}", (taken.right + 6, y), colour=theme.MUTED)
    widgets.chip(canvas, f"{timeline.speed:g}×", (taken.right + 14, y))
    if timeline.selection:
        words, colour = "frames {}:{} selected".format(*timeline.selection), theme.ACCENT
    else:
        words, colour = "drag to scrub · right-drag, or I and O, to select", theme.MUTED
    canvas.text(words, (LANES.right, y), theme.SMALL, colour, anchor="midright")


def _draw_labels(canvas: Canvas, clip: Clip) -> None:
    labels, frames, lane = clip.episode.labels, clip.episode.frames, _LANES["labels"]
    for tag in labels.tags:
        _tint(canvas, lane, tag_colour(tag), 60)
    for each in labels.ranges:
        canvas.box(_extent(lane, (each.start, each.stop), frames), tag_colour(each.tag), 3)
    for each in clip.suggestions:
        box = _extent(lane, (each.start, each.stop), frames)
        canvas.box(box, theme.WARNING, 3, outline=1.5 * (box.w > 6))


def _extent(lane: FRect, span: Span, frames: int) -> FRect:
    start, stop = (lane.x + lane.w * frame / frames for frame in span)
    return FRect(start, lane.y, max(stop - start, 2), lane.h)


def _tint(canvas: Canvas, box: FRect, colour: Colour, opacity: int) -> None:
    place = canvas.to_pixels(box)
    glass = pygame.Surface(place.size)
    glass.fill(colour)
    glass.set_alpha(opacity)
    canvas.surface.blit(glass, place)


def _bars(clip: Clip, lane: str) -> list[tuple[NDArray[np.floating], Colour]]:
    """Each frame's bar from the lane's middle: 1 reaches the top, and -1 the bottom."""
    steer, gas, brake = clip.actions.T
    if lane == "steer":
        return [(-steer / STEERING_LOCK, theme.TEXT)]
    if lane == "pedals":
        # The root keeps a keyboard's light gas in sight.
        return [(np.sqrt(gas.clip(0)), theme.GOOD), (-np.sqrt(brake.clip(0)), theme.BAD)]
    if lane == "reward" and clip.rewards is not None:
        return [(clip.rewards / _TILE_REWARD, theme.ACCENT)]
    if lane == "driver":
        return [
            (side * (clip.drivers == driver), colour)
            for driver, colour in DRIVER_COLOURS.items()
            for side in (0.5, -0.5)
        ]
    return []


@lru_cache(maxsize=len(_LANES))
def _lane_picture(clip: Clip, lane: str, size: tuple[int, int]) -> Pixels:
    """Each column shows the extremes of its frames, so that a long episode hides no tap."""
    width, height = size
    picture = np.full((height, width, 3), theme.BACKGROUND, np.uint8)
    columns = np.arange(width) * clip.episode.frames // width
    levels = np.linspace(1, -1, height)[:, None]
    if lane in ("steer", "pedals", "reward"):
        picture[height // 2] = theme.RAISED
    for values, colour in _bars(clip, lane):
        high, low = np.maximum.reduceat(values, columns), np.minimum.reduceat(values, columns)
        picture[np.where(levels >= 0, levels < high, levels > low)] = colour
    return picture
