"""The window's behaviour, by real SDL events, drawn after each onto an unseen surface."""

import threading

import numpy as np
import pygame
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from p3o_datasets import Range, create_store, open_store
from p3o_recorder.screens.replay import view
from p3o_recorder.ui.canvas import Canvas
from tests.datasets.laps import fingerprint, made_up, record
from tests.recorder.desktop import wait_until
from tests.recorder.rig import Rig


class Viewer:
    def __init__(self, rig):
        self.rig, self.app, self.editor = rig, rig.app, rig.app.screen.editor
        self.store = open_store(rig.store)
        rig.refresh()

    def send(self, kind, **fields):
        self.rig.send(kind, **fields)
        self.app.store.wait()

    def press(self, *names, mod=0):
        for name in names:
            key = pygame.key.key_code(name)
            self.send(pygame.KEYDOWN, key=key, mod=mod, scancode=0, unicode=name)
            if len(name) == 1:
                self.send(pygame.TEXTINPUT, text=name)
            self.send(pygame.KEYUP, key=key, scancode=0)
        return self.scene()

    def drag(self, button, *shares):
        start, stop = ((view.LANES.x + view.LANES.w * x, view.LANES.centery) for x in shares)
        self.send(pygame.MOUSEBUTTONDOWN, pos=start, button=button)
        self.send(pygame.MOUSEMOTION, pos=stop)
        self.send(pygame.MOUSEBUTTONUP, pos=stop)

    def scene(self):
        if self.editor.player:
            self.editor.player.analysis.result()
        self.app.draw()
        canvas = self.app.window.canvas()
        scene = canvas.surface.subsurface(canvas.to_pixels(view.SCENE))
        return pygame.surfarray.array3d(scene).swapaxes(0, 1)

    @property
    def saved(self):
        return self.store[self.editor.player.episode.id].labels

    @property
    def names(self):
        return [each.driver_name for each in self.editor.episodes.rows]


@pytest.fixture
def store(tmp_path):
    store = create_store(tmp_path / "laps")
    for seed, (name, frames) in enumerate([("Zoë", 20), ("陳", 60), ("Ravi", 100)]):
        store.add(made_up(frames, seed, name=name, rewards=np.full(frames, (9, 1, 2)[seed], float)))
    return store


@pytest.fixture
def viewer(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    viewer = Viewer(Rig(store.path, tab="Replay"))
    yield viewer
    viewer.rig.close()


def test_scrubbing_shows_the_stored_frame(viewer, store):
    viewer.drag(pygame.BUTTON_LEFT, 0.1, 0.605)
    viewer.press("right")
    assert viewer.editor.player.timeline.frame == 61
    wait_until(lambda: (viewer.scene()[-5, -5] == store[2].observations[61, -1, -1]).all(), 20)


def test_labels_are_saved_at_once_and_undone_in_turn(viewer, store):
    frames = fingerprint(store.path / "episodes")
    viewer.drag(pygame.BUTTON_RIGHT, 0.405, 0.205)
    viewer.press("b", "g", "home", "right", "i", "k")
    assert (viewer.saved.ranges, viewer.saved.tags) == ((Range(20, 41, "bad"),), ("good",))
    assert viewer.saved.trim == (1, 100)
    revision = viewer.saved.revision
    viewer.press("u", "u", "u", "u")
    assert viewer.saved.summary() == "" and viewer.saved.revision > revision
    viewer.press("u", "u", mod=pygame.KMOD_SHIFT)
    assert viewer.saved.summary() == "good, bad 20:41"
    assert fingerprint(store.path / "episodes") == frames


def test_typed_text_is_stored_exactly_and_triggers_no_shortcut(viewer):
    viewer.press("t", "t", "b", "q", "x", "backspace")
    viewer.send(pygame.TEXTINPUT, text=" 急カーブ سريع")
    viewer.press("return", "n", "k", "escape")
    assert viewer.saved.summary() == "tbq 急カーブ سريع"


def test_a_key_does_not_wait_for_a_slow_disk(viewer):
    disk = threading.Event()
    viewer.editor.run(disk.wait, 30)
    for key in ("g", "down", "b"):
        viewer.rig.tap(key)
        viewer.app.draw()
    assert [each.labels.tags for each in open_store(viewer.store.path)] == [(), (), ()]
    disk.set()
    viewer.app.store.wait()
    assert [each.labels.tags for each in open_store(viewer.store.path)] == [(), ("bad",), ("good",)]


def test_an_episode_goes_to_the_bin_and_back(viewer):
    viewer.press("delete")
    assert viewer.names == ["陳", "Zoë"]
    viewer.press("u")
    assert viewer.editor.player.episode.driver_name == "Ravi"
    viewer.press("delete", "delete", "delete", "g", "l", "delete")
    assert len(viewer.names) == 2 and len(open_store(viewer.store.path)) == 1


def test_the_list_sorts_and_filters(viewer):
    viewer.press("s")
    assert viewer.names == ["Ravi", "Zoë", "陳"]
    viewer.press("s", mod=pygame.KMOD_SHIFT)
    assert viewer.names == ["陳", "Zoë", "Ravi"]
    viewer.press("f", "z", "o")
    assert viewer.names == ["Zoë"]
    viewer.press("escape")
    assert len(viewer.names) == 3


def test_changes_made_elsewhere_appear_and_are_never_undone(viewer, store):
    viewer.press("g")
    store.edit_labels(store[2].id, lambda labels: labels.with_tag("wet"))
    store.add(made_up(seed=9, name="Noor"))
    viewer.rig.refresh()
    viewer.press("u")
    assert viewer.names[0] == "Noor" and viewer.saved.tags == ("good", "wet")
    assert "changed elsewhere" in viewer.editor.notices.current.text


def test_a_recorded_lap_has_suggestions_other_variants_and_a_gif(viewer, store, tmp_path):
    record(store, 100)
    viewer.rig.refresh()
    viewer.press("up")
    own = viewer.press("end")
    assert tuple(own[150, 10]) == (0, 0, 0) != tuple(viewer.press("v")[150, 10])
    viewer.press("a")
    assert [(each.note, each.automatic) for each in viewer.saved.ranges] == [("idle start", True)]
    viewer.drag(pygame.BUTTON_RIGHT, 0.905, 1)
    viewer.press("e")
    wait_until(lambda: "Saved p3o-data" in viewer.rig.notice)
    with Image.open(next(tmp_path.glob("p3o-data/gifs/*.gif"))) as gif:
        assert gif.n_frames == 5


@pytest.mark.parametrize("chunk", ["observations/c.0.0.0.0", "actions/c.0.0"])
def test_a_damaged_episode_can_be_binned_and_the_others_still_open(viewer, store, chunk):
    (store.path / "episodes" / store[1].id / chunk).write_bytes(b"damaged")
    viewer.press("down")
    viewer.press("delete")
    assert viewer.names == ["Ravi", "Zoë"] and viewer.editor.player


@given(st.text(max_size=12))
def test_any_text_is_drawn_within_its_room(text):
    canvas = Canvas(pygame.Surface((1280, 720)))
    canvas.text(text, (100, 100), width=40)
    assert not pygame.surfarray.array3d(canvas.surface.subsurface(141, 80, 200, 40)).any()
