"""Every screen is drawn at both sizes, and its text must be whole, inside and apart."""

from functools import partial
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pygame
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p3o_datasets.store.folder import Draft
from p3o_recorder.screens import drive_view
from p3o_recorder.screens.drive import View
from p3o_recorder.screens.home import HomeScreen
from p3o_recorder.ui import theme
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.curve import POINT_LIMIT, summarise
from p3o_teleop.protocol.messages import Decision, Metric, Preview, State, Status
from p3o_teleop.spec import Pose
from p3o_teleop.variants import BUILT_IN
from tests.recorder.desktop import wait_until
from tests.recorder.rig import VirtualDevice

CHOICES = [
    *(f"steer {each}" for each in (-1, -0.15, -0.05, 0, 0.05, 0.15, 1)),
    "brake",
    "coast",
    "gas",
]
DECISION = Decision(dict.fromkeys(CHOICES, 1.0), bytes(48 * 48 * 3))


def curve_of(count):
    return tuple(
        Metric(
            index=i,
            stage="source" if i == 0 else "step 1" if i < 6 else "step 2",
            seconds=2.0 * i,
            target_frames=1000 * i,
            decisions_per_second=12_345,
            score=min(120.0 * i - 80, 915),
            ci95=30.0,
            best=min(120.0 * i - 80, 915),
            worst_tracks=(20_007, 20_003),
        )
        for i in range(count)
    )


class ShownLink(SimpleNamespace):
    """What a link holds at one moment of training."""

    def __init__(self):
        agent, source, ghost = (Pose(x, 0, 0, 0, 40, 0, 0, 0, 0, 0, -100) for x in (225, 60, -99))
        self.preview = Preview(1_000_000, 0, 200, agent, source, ghost, DECISION)
        self.variant, self.curve, self.synced = BUILT_IN["env6"], curve_of(40), True
        self.status = Status(
            State.TRAINING, "", "step 2", "p3o-repaint", ("p3o-repaint", "bc"), "runs/a", 1, 861.0
        )
        self.teach = self.sync_now = self.pause = self.resume = lambda *_: None


class Proofreader(Canvas):
    def __init__(self, size):
        super().__init__(pygame.Surface(size))
        self.lines = []

    def text(self, text, at, size=theme.BODY, *colour, bold=False, **how):
        box = super().text(text, at, size, *colour, bold=bold, **how)
        if text:
            assert box.w >= self.measure(text, size, bold=bold) - 1, f"{text!r} is cut short"
            self.lines.append((text, box))
        return box


def proofread(rig, size):
    """All the text on the screen."""
    canvas = Proofreader(size)
    rig.window.canvas = lambda: canvas
    rig.app.draw()
    page = pygame.FRect(0, 0, theme.WIDTH, theme.HEIGHT)
    assert [text for text, box in canvas.lines if not page.contains(box)] == []
    pairs = combinations(canvas.lines, 2)
    assert [(a, b) for (a, one), (b, other) in pairs if one.inflate(0, -2).colliderect(other)] == []
    return " ".join(text for text, _ in canvas.lines)


@pytest.fixture(params=[(1280, 720), (2560, 1440)], ids=str)
def size(request):
    return request.param


@pytest.mark.parametrize("linked", [True, False])
def test_each_state_of_a_lap_is_told_in_words(make_rig, size, linked):
    rig = make_rig(link=ShownLink() if linked else None)
    assert "Drive one lap" in proofread(rig, size)
    rig.tap("up")
    assert "Get ready" in proofread(rig, size)
    rig.count_down()
    rig.tick(5)
    assert "Recording" in proofread(rig, size)
    for key, words in [
        ("space", "Paused"),
        ("f1", "Discard this episode"),
        ("f1", "Paused"),
        ("return", "Lap kept"),
        ("backspace", "Lap discarded"),
    ]:
        rig.tap(key)
        assert words in proofread(rig, size)
    rig.drive(3)
    assert "undo" in proofread(rig, size)


def test_the_watch_view_names_its_engines_stages_and_cars(make_rig, size):
    rig = make_rig(link=ShownLink())
    rig.tap("tab")
    text = proofread(rig, size)
    for words in ("fast engine", "861, on Gymnasium", "step 2", "12,345 decisions/s", "ghost"):
        assert words in text


def test_the_correct_view_shows_the_agents_choices(make_rig, size, monkeypatch):
    pilot = SimpleNamespace(ready=True, failure="", decision=DECISION)
    pilot.reset = pilot.show = pilot.close = lambda *_: None
    monkeypatch.setattr("p3o_recorder.screens.drive.InferenceClient", lambda link: pilot)
    rig = make_rig(link=ShownLink())
    rig.screen.show(View.CORRECT)
    text = proofread(rig, size)
    assert all(words in text for words in ("Correct the agent", *CHOICES))


def test_the_picker_and_the_wizard_fit(rig, size):
    rig.app.show(HomeScreen("camouflage"))
    assert all(name in proofread(rig, size) for name in BUILT_IN)
    VirtualDevice(standard=False)
    rig.tick(2)
    assert "Step 1 of 6" in proofread(rig, size)


@pytest.mark.parametrize("state", [State.SLOW, State.GONE, State.FAILED])
def test_a_trainer_in_trouble_is_explained_and_recording_goes_on(make_rig, state):
    link = ShownLink()
    link.status, link.preview, link.curve = Status(state, "the reason why"), None, ()
    rig = make_rig(link=link)
    rig.drive(5)
    assert f"Trainer {state}: the reason why" in proofread(rig, (1280, 720))
    assert rig.session.frames == 5


def test_restarting_takes_two_presses_and_a_failed_trainer_can_be_resumed(make_rig):
    link, asked = ShownLink(), []
    link.restart, link.resume = partial(asked.append, "restart"), partial(asked.append, "resume")
    rig = make_rig(link=link)
    rig.tap("x")
    assert asked == []
    rig.tap("x")
    link.status = Status(State.FAILED)
    rig.tap("t")
    assert asked == ["restart", "resume"]


def test_one_key_starts_the_agents_worst_track_and_then_the_next_worst(make_rig):
    rig = make_rig(link=ShownLink())
    for seed in (20_007, 20_003):
        rig.tap("h")
        rig.count_down()
        assert rig.session.seed == seed


def test_a_full_disk_is_shown_until_there_is_room(rig, monkeypatch):
    full, write = True, Draft.write

    def write_if_there_is_room(*arguments):
        if full:
            raise OSError(28, "No space left on device")
        write(*arguments)

    monkeypatch.setattr(Draft, "write", write_if_there_is_room)
    rig.drive(30)
    rig.tap("return")
    wait_until(lambda: rig.session.writer.error)
    assert "No space left on device" in rig.screen.banner(None).text
    full = False
    assert [len(episode.actions) for episode in rig.episodes()] == [30]


def test_while_recording_the_scene_is_the_stored_frame_only_larger(rig):
    rig.drive(60)
    rig.app.draw()
    scene = rig.window.surface.subsurface(rig.window.canvas().to_pixels(drive_view.SCENE))
    shrunk = pygame.surfarray.array3d(pygame.transform.smoothscale(scene, (96, 96))).swapaxes(0, 1)
    (episode,) = rig.episodes()
    assert np.abs(shrunk.astype(int) - episode.observations[60]).mean() < 3


def test_a_long_curve_is_thinned_but_keeps_its_end_and_its_stages():
    summary = summarise(curve_of(10_000))
    assert POINT_LIMIT / 2 <= len(summary.points) <= POINT_LIMIT
    assert summary.points[-1].tolist() == [19_998, 915, 30]
    assert summary.stages == [(0, "step 1"), (10, "step 2")]


@given(st.text(st.characters(), max_size=500), st.integers(1, 1500), st.integers(1, 900))
def test_any_text_stays_within_its_width_at_any_window_size(text, width, height):
    canvas = Canvas(pygame.Surface((width, height)))
    assert canvas.text(text, (0, 20), width=200).w <= 200 + 1 / canvas.scale
