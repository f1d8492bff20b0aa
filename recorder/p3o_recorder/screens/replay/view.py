"""Draws the open episode: its picture, track, inputs, labels and timeline."""

from functools import lru_cache

import numpy as np
import pygame
from numpy.typing import NDArray
from pygame import FRect

from p3o_datasets import DamagedError, spans
from p3o_datasets.store.labels import Span
from p3o_recorder.screens.replay.editor import Editor
from p3o_recorder.screens.replay.episode_list import LIST, frame_range, tag_colour
from p3o_recorder.screens.replay.player import Player
from p3o_recorder.ui import theme, widgets
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.layout import BODY
from p3o_recorder.ui.scene import scene_of
from p3o_recorder.ui.theme import GAP
from p3o_teleop.errors import P3OError
from p3o_teleop.spec import BRAKE, GAS, STEER, STEERING_LOCK, Actions, Pixels
from p3o_teleop.variants import Colour

SCENE = FRect(LIST.right + GAP, BODY.y, 435, 348)
TRACK = FRect(SCENE.right + GAP, BODY.y, 200, 176)
FRAME = FRect(TRACK.right + GAP, BODY.y, BODY.right - TRACK.right - GAP, TRACK.h)
LABELS = FRect(TRACK.x, TRACK.bottom + GAP, BODY.right - TRACK.x, SCENE.h - TRACK.h - GAP)

TIMELINE = FRect(SCENE.x, SCENE.bottom + GAP, BODY.right - SCENE.x, BODY.h - SCENE.h - GAP)
PLAY = FRect(TIMELINE.x + 14, TIMELINE.y + 9, 46, 24)
LANES = FRect(TIMELINE.x + 72, TIMELINE.y + 44, TIMELINE.w - 86, TIMELINE.h - 56)


DRIVER_COLOURS = {
    "human": theme.PERSON,
    "scripted": theme.WARNING,
    "agent": theme.ACCENT,
    "unknown": theme.MUTED,
}
_TILE_REWARD = 4.0
"""This is about the largest reward for one tile."""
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


def _draw_timeline(canvas: Canvas, player: Player) -> None:
    episode, timeline = player.episode, player.timeline
    canvas.box(TIMELINE, theme.PANEL)
    _draw_transport(canvas, player)
    for name, lane in _LANES.items():
        canvas.text(name, (PLAY.x, lane.centery), theme.SMALL, theme.MUTED)
        canvas.image(_lane_picture(player, name, canvas.to_pixels(lane).size), lane)
    if player.rewards is None:
        canvas.text("none", _LANES["reward"].center, theme.SMALL, theme.MUTED, anchor="center")
    _draw_label_lane(canvas, player)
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


def _draw_transport(canvas: Canvas, player: Player) -> None:
    episode, timeline, y = player.episode, player.timeline, PLAY.centery
    canvas.box(PLAY, theme.RAISED, 5)
    canvas.text("❚❚" if timeline.playing else "▶", PLAY.center, theme.SMALL, anchor="center")
    now, end = (widgets.clock(each * episode.stride) for each in (timeline.frame, episode.frames))
    taken = canvas.text(now, (LANES.x, y), bold=True)
    taken = canvas.text(f"/ {end}", (taken.right + 6, y), colour=theme.MUTED)
    canvas.text(f"{timeline.speed:g}× speed", (taken.right + 14, y), theme.SMALL, theme.MUTED)
    if timeline.selection:
        words, colour = f"frames {frame_range(*timeline.selection)} selected", theme.ACCENT
    else:
        words, colour = "drag to scrub · right-drag, or I and O, to select", theme.MUTED
    canvas.text(words, (LANES.right, y), theme.SMALL, colour, anchor="midright")


def _draw_label_lane(canvas: Canvas, player: Player) -> None:
    labels, frames, lane = player.episode.labels, player.episode.frames, _LANES["labels"]
    for tag in labels.tags:
        _tint(canvas, lane, tag_colour(tag), 60)
    for each in labels.ranges:
        canvas.box(_extent(lane, (each.start, each.stop), frames), tag_colour(each.tag), 3)
    for each in player.suggestions:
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


def _bars(player: Player, lane: str) -> list[tuple[NDArray[np.floating], Colour]]:
    """Return each frame's bar from the lane's middle: 1 reaches the top, and -1 the bottom."""
    steer, gas, brake = player.actions.T
    if lane == "steer":
        return [(-steer / STEERING_LOCK, theme.TEXT)]
    if lane == "pedals":
        # The square root keeps the light gas of a keyboard visible.
        return [(np.sqrt(gas.clip(0)), theme.GOOD), (-np.sqrt(brake.clip(0)), theme.BAD)]
    if lane == "reward" and player.rewards is not None:
        return [(player.rewards / _TILE_REWARD, theme.ACCENT)]
    if lane == "driver":
        return [
            (side * (player.drivers == driver), colour)
            for driver, colour in DRIVER_COLOURS.items()
            for side in (0.5, -0.5)
        ]
    return []


@lru_cache(maxsize=len(_LANES))
def _lane_picture(player: Player, lane: str, size: tuple[int, int]) -> Pixels:
    """Each column shows the extremes of its frames, so that a long episode hides no tap."""
    width, height = size
    picture = np.full((height, width, 3), theme.BACKGROUND, np.uint8)
    columns = np.arange(width) * player.episode.frames // width
    levels = np.linspace(1, -1, height)[:, None]
    if lane in ("steer", "pedals", "reward"):
        picture[height // 2] = theme.RAISED
    for values, colour in _bars(player, lane):
        high, low = np.maximum.reduceat(values, columns), np.minimum.reduceat(values, columns)
        picture[np.where(levels >= 0, levels < high, levels > low)] = colour
    return picture


_LINE_POINTS = 1500
_LABEL_ROWS = 6


def draw_episode(canvas: Canvas, editor: Editor, player: Player) -> None:
    _draw_picture(canvas, editor, player)
    _draw_track(canvas, player)
    _draw_inputs(canvas, player)
    _draw_labels(canvas, player)
    _draw_timeline(canvas, player)
    canvas.buttons += [(SCENE, "Space"), (PLAY, "Space")]


def draw_agent_actions(canvas: Canvas, player: Player, actions: Actions) -> None:
    """Draw the agent's actions as lines, over the lanes that show the driver's as bars."""
    step = player.episode.frames // int(LANES.w / 2) + 1
    count = len(actions) // step
    if count < 2:
        return
    steer = actions[:, STEER].clip(-STEERING_LOCK, STEERING_LOCK) / STEERING_LOCK
    push = actions[:, GAS] - actions[:, BRAKE]
    x = LANES.x + LANES.w * (np.arange(count) + 0.5) * step / player.episode.frames
    for name, values in ("steer", -steer), ("pedals", np.sign(push) * np.sqrt(np.abs(push))):
        lane, means = _LANES[name], values[: count * step].reshape(count, step).mean(1)
        canvas.line(np.column_stack([x, lane.centery - means * lane.h / 2]), theme.ACCENT, 1.5)


def _draw_picture(canvas: Canvas, editor: Editor, player: Player) -> None:
    episode, frame, track, pose = player.episode, player.timeline.frame, player.track, player.pose
    try:
        image, caption = player.pixels(), "stored pixels"
    except DamagedError as error:
        canvas.paragraph(str(error), widgets.panel(canvas, SCENE, "No picture"), colour=theme.BAD)
        return
    if editor.variant and editor.variant.environment:
        if editor.variant != episode.variant and not editor.show_pixels:
            caption = f"stored pixels, until it is redrawn in {editor.variant.name[:30]}"
            try:
                if redrawn := editor.redrawn(episode, editor.variant):
                    image = redrawn.observation(frame)
                    caption = f"redrawn in {editor.variant.name[:30]}"
            except P3OError as error:
                canvas.paragraph(str(error), widgets.panel(canvas, SCENE, "Not redrawn"))
                return
    elif track and pose and not editor.show_pixels:
        scene = scene_of(editor.variant or episode.variant, canvas.to_pixels(SCENE).size)
        image = scene.draw(track, pose, frame, episode.look_seed)
        caption = f"redrawn in {editor.variant.name[:30]}" if editor.variant else ""
    elif editor.variant and not player.can_be_drawn:
        caption = "stored pixels: this episode cannot be redrawn"
    if image is not None:
        canvas.image(image, SCENE)
    if caption:
        widgets.caption(canvas, caption, (SCENE.centerx, SCENE.y + 19), theme.TEXT)
    if not episode.labels.kept(episode.frames)[frame]:
        canvas.box(SCENE, theme.BAD, 0, outline=3)
        widgets.caption(canvas, "not trained on", (SCENE.centerx, SCENE.y + 43), theme.BAD)


def _draw_track(canvas: Canvas, player: Player) -> None:
    episode, track, pose = player.episode, player.track, player.pose
    inside = widgets.panel(
        canvas, TRACK, "Track", "" if episode.seed is None else str(episode.seed)
    )
    if not player.can_be_drawn:
        canvas.paragraph(
            "This episode has no positions of the car.", inside.move(0, 8), theme.SMALL
        )
    if not (track and pose and player.poses is not None):
        return
    minimap = widgets.Minimap(canvas, inside.inflate(12, 12), track)
    minimap.road()
    step = episode.frames // _LINE_POINTS + 1
    room = inside.inflate(16, 16)
    lines = [((0, episode.frames), theme.PERSON)]
    lines += [(span, theme.ACCENT) for span in spans(player.drivers == "agent")]
    lines += [(span, theme.BAD) for span in spans(~episode.labels.kept(episode.frames))]
    for (start, stop), colour in lines:
        points = minimap.place(player.poses[start : stop + 1 : step, :2])
        canvas.line(np.clip(points, room.topleft, room.bottomright), colour, 1.5)
    minimap.car(pose, theme.TEXT)


def _draw_inputs(canvas: Canvas, player: Player) -> None:
    frame, pose = player.timeline.frame, player.pose
    driver = str(player.drivers[frame])
    inside = widgets.panel(canvas, FRAME, f"Frame {frame}", driver)
    bars = FRect(inside.topleft, (inside.w, 72))
    widgets.input_bars(canvas, bars, player.actions[frame], DRIVER_COLOURS[driver])
    score = "–" if player.rewards is None else f"{player.rewards[:frame].sum():.0f}"
    figures = ("score", score), ("speed", f"{pose.speed:.0f}" if pose else "–")
    for column, (name, value) in enumerate(figures):
        x = inside.x + column * inside.w / 2
        canvas.text(name, (x, bars.bottom + 16), theme.SMALL, theme.MUTED)
        canvas.text(value, (x, bars.bottom + 39), theme.LARGE, width=inside.w / 2)


def _label_rows(player: Player) -> list[tuple[int, str, str, Colour]]:
    """Return (first frame, which frames, words, colour), with the whole episode's first."""
    labels = player.episode.labels
    rows = [(-1, "episode", tag, tag_colour(tag)) for tag in labels.tags]
    if labels.note:
        rows.append((-1, "note", labels.note, theme.TEXT))
    if labels.trim:
        rows.append(
            (-1, f"frames {frame_range(*labels.trim)}", "kept, and the rest trimmed", theme.TEXT)
        )
    for each in labels.ranges:
        words = ": ".join(filter(None, [each.tag, each.note])) + " (automatic)" * each.automatic
        rows.append(
            (
                each.start,
                f"frames {frame_range(each.start, each.stop)}",
                words,
                tag_colour(each.tag),
            )
        )
    for each in player.suggestions:
        words = f"{each.note}? (automatic suggestion)"
        rows.append(
            (each.start, f"frames {frame_range(each.start, each.stop)}", words, theme.WARNING)
        )
    return sorted(rows, key=lambda row: row[0])


def _draw_labels(canvas: Canvas, player: Player) -> None:
    episode, rows = player.episode, _label_rows(player)
    used = np.count_nonzero(episode.labels.kept(episode.frames) & (player.drivers != "agent"))
    title = f"Labels ({len(rows)})" if len(rows) > _LABEL_ROWS else "Labels"
    inside = widgets.panel(
        canvas, LABELS, title, f"{used:,} of {episode.frames:,} frames are trained on"
    )
    if not rows:
        canvas.paragraph("None yet. G marks good, B bad, T adds a tag and N a note.", inside, 12)
    # A long list follows the playhead.
    reached = (
        sum(start <= player.timeline.frame for start, *_ in rows) if player.timeline.frame else 0
    )
    top = max(min(reached - _LABEL_ROWS + 2, len(rows) - _LABEL_ROWS), 0)
    for row, (_, frames, words, colour) in enumerate(rows[top : top + _LABEL_ROWS]):
        y = inside.y + 8 + 18 * row
        canvas.text(frames, (inside.x, y), theme.SMALL, theme.MUTED, width=118)
        canvas.text(words, (inside.x + 122, y), theme.SMALL, colour, width=inside.w - 122)
