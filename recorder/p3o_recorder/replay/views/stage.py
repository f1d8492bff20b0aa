"""The current frame: its picture, its place on the track, its inputs, and the episode's labels."""

import numpy as np
from pygame import FRect

from p3o_datasets import DamagedError, spans
from p3o_recorder import theme, widgets
from p3o_recorder.canvas import Canvas
from p3o_recorder.replay.clip import Clip
from p3o_recorder.replay.review import Review
from p3o_recorder.replay.views.layout import FRAME, LABELS, SCENE, TRACK
from p3o_recorder.replay.views.lettering import draw_words
from p3o_recorder.replay.views.listing import tag_colour
from p3o_recorder.replay.views.traces import DRIVER_COLOURS
from p3o_recorder.views.sight import scene_of
from p3o_teleop.variants import Colour

_LINE_POINTS = 1500
_LABEL_ROWS = 6


def draw_stage(canvas: Canvas, review: Review, clip: Clip) -> None:
    _draw_picture(canvas, review, clip)
    _draw_track(canvas, clip)
    _draw_inputs(canvas, clip)
    _draw_labels(canvas, clip)


def _draw_picture(canvas: Canvas, review: Review, clip: Clip) -> None:
    episode, frame, track, pose = clip.episode, clip.timeline.frame, clip.track, clip.pose
    try:
        image, caption = episode.observation(frame), "stored pixels"
    except DamagedError as error:
        canvas.paragraph(str(error), widgets.panel(canvas, SCENE, "No picture"), colour=theme.BAD)
        return
    if track and pose and not review.show_pixels:
        scene = scene_of(review.variant or episode.variant, canvas.to_pixels(SCENE).size)
        image = scene.draw(track, pose, frame, episode.look_seed)
        caption = f"redrawn in {review.variant.name[:30]}" if review.variant else ""
    canvas.image(image, SCENE)
    if caption:
        widgets.chip(canvas, caption, (SCENE.x + 8, SCENE.y + 19))
    if not episode.labels.kept(episode.frames)[frame]:
        canvas.box(SCENE, theme.BAD, 0, outline=3)
        widgets.chip(canvas, "left out of training", (SCENE.right - 154, SCENE.y + 19), theme.BAD)


def _draw_track(canvas: Canvas, clip: Clip) -> None:
    episode, track, pose = clip.episode, clip.track, clip.pose
    inside = widgets.panel(
        canvas, TRACK, "Track", "" if episode.seed is None else str(episode.seed)
    )
    if not clip.can_be_drawn:
        canvas.paragraph("Imported without the car's positions.", inside.move(0, 8), theme.SMALL)
    if not (track and pose and clip.poses is not None):
        return
    minimap = widgets.Minimap(canvas, inside.inflate(12, 12), track)
    minimap.road()
    step = episode.frames // _LINE_POINTS + 1
    room = inside.inflate(16, 16)
    lines = [((0, episode.frames), theme.PERSON)]
    lines += [(span, theme.ACCENT) for span in spans(clip.drivers == "agent")]
    lines += [(span, theme.BAD) for span in spans(~episode.labels.kept(episode.frames))]
    for (start, stop), colour in lines:
        points = minimap.place(clip.poses[start : stop + 1 : step, :2])
        canvas.line(np.clip(points, room.topleft, room.bottomright), colour, 1.5)
    minimap.car(pose, theme.TEXT)


def _draw_inputs(canvas: Canvas, clip: Clip) -> None:
    frame, pose = clip.timeline.frame, clip.pose
    driver = str(clip.drivers[frame])
    inside = widgets.panel(canvas, FRAME, f"Frame {frame}", driver)
    bars = FRect(inside.topleft, (inside.w, 72))
    widgets.input_bars(canvas, bars, clip.actions[frame], DRIVER_COLOURS[driver])
    score = "–" if clip.rewards is None else f"{clip.rewards[:frame].sum():.0f}"
    figures = ("score", score), ("speed", f"{pose.speed:.0f}" if pose else "–")
    for column, (name, value) in enumerate(figures):
        x = inside.x + column * inside.w / 2
        canvas.text(name, (x, bars.bottom + 16), theme.SMALL, theme.MUTED)
        canvas.text(value, (x, bars.bottom + 39), theme.LARGE, width=inside.w / 2)


def _label_rows(clip: Clip) -> list[tuple[int, str, str, Colour]]:
    """(first frame, which frames, words, colour), with the whole episode's first."""
    labels = clip.episode.labels
    rows = [(-1, "episode", tag, tag_colour(tag)) for tag in labels.tags]
    if labels.note:
        rows.append((-1, "note", labels.note, theme.TEXT))
    if labels.trim:
        rows.append((-1, "{}:{}".format(*labels.trim), "kept, and the rest trimmed", theme.TEXT))
    for each in labels.ranges:
        words = ": ".join(filter(None, [each.tag, each.note])) + " (automatic)" * each.automatic
        rows.append((each.start, f"{each.start}:{each.stop}", words, tag_colour(each.tag)))
    for each in clip.suggestions:
        words = f"{each.note}? (automatic suggestion)"
        rows.append((each.start, f"{each.start}:{each.stop}", words, theme.WARNING))
    return sorted(rows, key=lambda row: row[0])


def _draw_labels(canvas: Canvas, clip: Clip) -> None:
    episode, rows = clip.episode, _label_rows(clip)
    used = np.count_nonzero(episode.labels.kept(episode.frames) & (clip.drivers != "agent"))
    title = f"Labels ({len(rows)})" if len(rows) > _LABEL_ROWS else "Labels"
    inside = widgets.panel(canvas, LABELS, title, f"{used:,} of {episode.frames:,} frames train")
    if not rows:
        canvas.paragraph("None yet. G marks good, B bad, T adds a tag and N a note.", inside, 12)
    # A long list follows the playhead.
    reached = sum(start <= clip.timeline.frame for start, *_ in rows) if clip.timeline.frame else 0
    top = max(min(reached - _LABEL_ROWS + 2, len(rows) - _LABEL_ROWS), 0)
    for row, (_, frames, words, colour) in enumerate(rows[top : top + _LABEL_ROWS]):
        y = inside.y + 8 + 18 * row
        canvas.text(frames, (inside.x, y), theme.SMALL, theme.MUTED, width=92)
        draw_words(canvas, words, (inside.x + 96, y), inside.w - 96, theme.SMALL, colour)
