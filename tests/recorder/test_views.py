"""Every screen is drawn at both sizes, and its text must be whole, inside and apart."""

from functools import partial
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pygame
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from p3o_datasets import create_store, open_store
from p3o_datasets.store.folder import Draft
from p3o_recorder.application import LEAD_TILES
from p3o_recorder.methods import method_info
from p3o_recorder.screens import drive_view
from p3o_recorder.ui import curve as curves
from p3o_recorder.ui import theme
from p3o_recorder.ui.canvas import Canvas
from p3o_recorder.ui.curve import POINT_LIMIT, summarise
from p3o_teleop.errors import P3OError
from p3o_teleop.protocol.messages import (
    Decision,
    Metric,
    Preview,
    Round,
    RoundResult,
    State,
    Status,
)
from p3o_teleop.protocol.options import METHOD_NAMES
from p3o_teleop.sim.track import make_track
from p3o_teleop.spec import Pose
from p3o_teleop.variants import BUILT_IN
from tests.datasets.laps import made_up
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
        self.train_on = self.sync_now = self.pause = self.resume = lambda *_: None
        self.asked, self.fit_picture = [], None
        self.restore = self.asked.append
        self.restart = partial(self.asked.append, "restart")
        self.switch_method = self.asked.append

    def race(self, rival):
        if rival != self.preview.rival_name:
            self.preview = replace(self.preview, rival_name=rival)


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
    rig.lines = dict(canvas.lines)
    return " ".join(text for text, _ in canvas.lines)


def click_on(rig, words):
    proofread(rig, (1280, 720))
    rig.click(rig.lines[words].center)


@pytest.fixture(params=[(1024, 600), (2560, 1440)], ids=str)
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
        ("return", "Episode saved"),
        ("backspace", "Episode discarded"),
    ]:
        rig.tap(key)
        assert words in proofread(rig, size)
    rig.drive(3)
    assert "undo" in proofread(rig, size)


@pytest.fixture
def idle_agent(monkeypatch):
    """An inference client whose agent holds the gas."""
    client = SimpleNamespace(ready=True, answered=True, failure="", decision=DECISION)
    client.reset = client.show = client.close = lambda *_: None
    client.action = lambda: np.array([0, 0.2, 0], np.float32)
    monkeypatch.setattr("p3o_recorder.application.InferenceClient", lambda link: client)


def show_previews(rig, tiles, off_road=range(0)):
    """Feed the window a preview of the agent on each tile."""
    link, track = rig.app.link, make_track(1_000_000)
    for frame, tile in enumerate(tiles):
        x, y = track.centres[tile] + 12 * (tile in off_road) * np.array(
            [np.cos(track.headings[tile]), np.sin(track.headings[tile])]
        )
        link.preview = replace(
            link.preview, frame=frame, agent=link.preview.agent._replace(x=x, y=y)
        )
        rig.tick()


@pytest.mark.parametrize(("method", "compared"), [("p3o-repaint", True), ("bc", False)])
def test_watch_shows_the_source_only_for_a_method_that_has_one(make_rig, size, method, compared):
    link = ShownLink()
    link.status = replace(link.status, method=method)
    rig = make_rig(link=link, tab="Watch")
    rig.tick(2)
    text = proofread(rig, size)
    assert all(words in text for words in ("episode: 861", "step 2", "steering", "The agent now"))
    assert ("Before training" in text) == compared


def test_rounds_are_listed_raced_and_restored(make_rig, size):
    link = ShownLink()
    first = Round(episodes=1, seconds=28, result=RoundResult(402, 80, 0.35))
    second = replace(first, seconds=40, takeovers=9, takeover_seconds=12, from_metric=20)
    second = replace(second, result=RoundResult(640, 25, 0.93))
    rivals = "before training", "round 1", "run 20270101-120000-p3o-repaint-abcdef"
    link.status = replace(link.status, state=State.FINISHED, rounds=(first, second), rivals=rivals)
    rig = make_rig(link=link, tab="Watch")
    rig.tick(2)
    text = proofread(rig, size)
    assert "Round 1" in text
    assert "1 episode: 35% → +12.0 s of corrections: 93%" in text
    rig.tap("v")
    click_on(rig, rivals[2][4:])
    rig.tick()
    assert link.preview.rival_name == rivals[2]
    rig.tap("r")
    assert "2 +12.0 s of corrections 40 s 9 640 ± 25 93%" in proofread(rig, size)
    rig.tap("b")
    assert link.asked == []
    click_on(rig, "1 episode")
    rig.tap("b")
    assert link.asked == [1]
    rig.tap("return")
    rig.tick()
    assert link.preview.rival_name == "round 1"


def test_a_clone_with_a_low_score_asks_for_corrections_and_shows_their_effect(make_rig, idle_agent):
    link, first = ShownLink(), Round(episodes=1, seconds=28, result=RoundResult(318, 74, 0.19))
    second = replace(first, takeover_seconds=1, from_metric=20, result=RoundResult(344, 84, 0.28))
    detail = "training failed: the best score in fog is 394, below 500"
    link.status = Status(State.FAILED, detail, "cloning", "bc", rounds=(first, second))
    rig = make_rig(link=link, tab="Watch")
    for tab in ("Watch", "Correct"):
        rig.app.open(tab)
        rig.tick()
        text = proofread(rig, (1024, 600))
        assert "19% → +1.0 s of corrections: 28%" in text and "failed" not in text
    link.status = replace(link.status, method="ppo")
    assert "Training failed: the best score" in proofread(rig, (1024, 600))


def test_watch_pauses_slows_and_rewinds(make_rig):
    rig = make_rig(link=ShownLink(), tab="Watch")
    watch, link = rig.app.watch, rig.app.link

    def shown_after(previews, key):
        rig.tap(key)
        for _ in range(previews):
            link.preview = replace(link.preview, frame=link.preview.frame + 1)
            rig.tick()
        return watch.preview.frame

    assert shown_after(150, "return") == 350
    assert shown_after(20, "space") == 350
    assert shown_after(0, "left") == 250
    rig.tap("minus", letter="-")
    assert shown_after(39, "space") == 270
    assert shown_after(0, "return") == link.preview.frame


def test_one_key_starts_a_correction_just_before_where_the_agent_left_the_road(
    make_rig, idle_agent
):
    rig = make_rig(link=ShownLink(), tab="Watch")
    show_previews(rig, range(32), off_road=range(18, 32))
    assert "left the road" in proofread(rig, (1024, 600))
    rig.tap("h")
    while rig.session.lead_in:
        rig.tick()
    session = rig.session
    assert (rig.app.tab, session.seed) == ("Correct", 1_000_000)
    assert session.progress.travelled == 18 - LEAD_TILES
    rig.count_down()
    assert "You are driving" not in proofread(rig, (1024, 600))
    lead_in = session.frames
    rig.tap("left")
    assert "You are driving" in proofread(rig, (1024, 600))
    rig.tap("return")
    assert "Corrections saved" in proofread(rig, (1024, 600))
    rig.refresh()
    rig.app.open("Replay")
    rig.refresh()
    assert "correction · env6" in proofread(rig, (1280, 720))
    (episode,) = rig.episodes()
    assert np.flatnonzero(episode.usable()).tolist() == [lead_in]


def test_a_finished_lap_is_compared_with_the_drivers_best_and_the_agents(make_rig, tmp_path):
    rig = make_rig(link=ShownLink(), name="Ada")
    for frames in (60, 40):
        rig.drive(frames)
        rig.session.end("lap")
    rig.refresh()
    tiles = len(make_track(1_000_000).centres)
    show_previews(rig, range(0, tiles, 2))
    text = proofread(rig, (1024, 600))
    assert "Time 0:00.8" in text and "best was 0:01.2" in text and "lap took 0:0" in text


def test_home_offers_the_saved_work_and_every_choice_can_be_clicked(make_rig, tmp_path, size):
    create_store(tmp_path / "store").add(episode := made_up())
    rig = make_rig(link=ShownLink(), tab="Home")
    text = proofread(rig, size)
    assert all(
        words in text for words in (*BUILT_IN, "1 episode", f"Drive in {episode.variant.name}")
    )
    click_on(rig, "No name")
    rig.send(pygame.TEXTINPUT, text="Zoë")
    click_on(rig, "done")
    click_on(rig, "Training method")
    assert method_info("bc").description in proofread(rig, size)
    click_on(rig, "bc")
    taught = []
    rig.app.link.train_on = lambda store, variant, plan: taught.append((variant.name, plan.method))
    click_on(rig, "fog")
    click_on(rig, "Drive in fog")
    assert taught == [("fog", "bc")]
    click_on(rig, "start the countdown")
    rig.count_down()
    rig.tick(3)
    click_on(rig, "Home")
    click_on(rig, "noise")
    click_on(rig, "Drive in noise")
    rig.drive(4)
    stored = [(each.variant.name, each.driver_name, each.frames) for each in rig.episodes()[1:]]
    assert stored == [("fog", "Zoë", 3), ("noise", "Zoë", 4)]


def test_home_recalls_the_last_driver_and_method(make_rig, tmp_path):
    first = make_rig(name="Zoë")
    first.drive(3)
    first.episodes()
    record = tmp_path / "p3o-data" / "runs" / "yesterday" / "run.json"
    record.parent.mkdir(parents=True)
    app = make_rig(link=ShownLink(), tab="Home").app
    for text, method in [
        ("{", "p3o-repaint"),
        ('{"config": {"method": "code.py:mine"}}', "p3o-repaint"),
        ('{"config": {"method": "bc"}}', "bc"),
    ]:
        record.write_text(text)
        app.recall_choices()
        assert (app.home.name, app.home.method) == ("Zoë", method)


def test_every_method_is_explained_in_a_line_that_fits(make_rig, size):
    link = ShownLink()
    link.status = replace(link.status, methods=())
    rig = make_rig(link=link, tab="Home")
    rig.tap("m")
    text = proofread(rig, size)
    assert all((words := method_info(name).description) and words in text for name in METHOD_NAMES)


def test_tab_visits_every_screen_and_each_has_help(make_rig, size, idle_agent):
    rig = make_rig(link=ShownLink())
    rig.drive(5)
    rig.tap("return")
    for tab in ("Watch", "Correct", "Replay", "Home", "Drive"):
        rig.tap("tab")
        rig.refresh()
        assert rig.app.tab == tab
        proofread(rig, size)
        rig.tap("f1")
        assert "Export the episodes" in proofread(rig, size)
        rig.tap("f1")


def test_tab_from_a_followed_run_starts_no_training(make_rig):
    rig = make_rig(link=ShownLink(), tab="Home")
    rig.app.follow(ShownLink())
    rig.app.open("Watch")
    rig.tap("tab")
    assert (rig.app.tab, rig.app.recorder) == ("Replay", None)
    assert "No episode is open" in proofread(rig, (1280, 720))


def test_the_store_is_exported_from_the_window(rig, tmp_path):
    rig.drive(5)
    rig.tap("return")
    rig.refresh()
    rig.tap("e", mod=pygame.KMOD_SHIFT)
    rig.tap("return")
    wait_until(lambda: "aved" in rig.notice)
    (path,) = tmp_path.glob("p3o-data/exports/*.zip")
    assert [episode.frames for episode in open_store(path)] == [5]


def test_the_count_of_episodes_includes_those_that_the_store_had(make_rig, tmp_path):
    create_store(tmp_path / "store").add(made_up())
    rig = make_rig()
    rig.drive(5)
    rig.tap("return")
    rig.refresh()
    assert "Episodes saved 2" in proofread(rig, (1280, 720))


def test_azertys_comma_is_not_the_key_for_the_method(make_rig):
    rig = make_rig(link=ShownLink())
    rig.tap("m", letter=",")
    assert "Training method" not in proofread(rig, (1280, 720))
    rig.tap("semicolon", letter="m")
    assert "Training method" in proofread(rig, (1280, 720))
    assert rig.app.link.asked == []


def test_the_axis_of_the_curve_reaches_a_negative_score():
    canvas = Proofreader((1280, 720))
    curves.draw_curve(canvas, pygame.FRect(0, 0, 900, 300), curve_of(5), lap_score=-620)
    assert "-500" in dict(canvas.lines)


@pytest.mark.parametrize("state", [State.FAILED, State.WAITING])
def test_training_that_was_asked_for_and_did_not_succeed_is_an_error(make_rig, state):
    link = ShownLink()
    link.status = Status(state)
    rig = make_rig(link=link, laps=1, seconds=5)
    rig.drive(5)
    rig.tap("return")
    wait_until(lambda: rig.tick() or rig.app.done)
    with pytest.raises(P3OError) as caught:
        rig.app.recorder.report_trainer()
    assert caught.value.exit_status == 1


def test_the_wizard_fits(rig, size):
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


def test_restarting_is_confirmed_and_a_failed_trainer_can_be_resumed(make_rig):
    link, asked = ShownLink(), []
    link.restart, link.resume = partial(asked.append, "restart"), partial(asked.append, "resume")
    rig = make_rig(link=link)
    rig.tap("x")
    assert asked == []
    rig.tap("return")
    link.status = Status(State.FAILED)
    rig.tap("t")
    assert asked == ["restart", "resume"]


def test_one_key_starts_the_agents_worst_track_and_then_the_next_worst(make_rig, idle_agent):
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
    assert "No space left on device" in rig.app.screen.banner(None).text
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


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_the_window_claims_only_what_a_method_does(name):
    from p3o_trainer.methods import METHODS

    info, method = method_info(name), METHODS[name]
    assert info.uses_source == method.from_source
    assert method.needs_demonstrations or not info.learns_from_driving
