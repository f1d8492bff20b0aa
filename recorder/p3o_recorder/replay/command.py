"""The `p3o replay` command."""

from contextlib import closing
from pathlib import Path

import pygame

from p3o_datasets import open_store
from p3o_datasets.commands.selection import find_episode, require_episodes
from p3o_recorder.replay.controls import ReplayControls
from p3o_recorder.replay.review import Review
from p3o_recorder.replay.views.screen import draw_screen
from p3o_recorder.window import Window
from p3o_teleop.spec import FPS
from p3o_teleop.variants import load_variant

IDLE_MILLISECONDS = 200
"""A paused window is drawn only on input and this often, which leaves the cores to a trainer."""


def run_replay(store: Path, episode: str | None, variant: str | None) -> None:
    opened, other = open_store(store), load_variant(variant) if variant else None
    require_episodes(opened)
    first = find_episode(opened, episode) if episode else None
    mend = f"`p3o data` lists, labels and exports {store} without one"
    with Window("p3o replay", mend) as window, closing(Review(opened, other)) as review:
        if first:
            review.catalogue.in_bin = first.labels.deleted
            review.relist(follow=first.id)
        _run(window, ReplayControls(review))


def _run(window: Window, controls: ReplayControls) -> None:
    review, clock = controls.review, pygame.time.Clock()
    pygame.key.set_repeat(300, 20)
    while not controls.done:
        draw_screen(window.canvas(), controls)
        window.show()
        playing = review.clip and review.clip.timeline.playing
        waited = [] if playing else [pygame.event.wait(IDLE_MILLISECONDS)]
        seconds = clock.tick(FPS) / 1000
        with review.showing_errors():
            review.tick(seconds)
        for event in [*waited, *pygame.event.get()]:
            controls.handle(event, window.canvas())
