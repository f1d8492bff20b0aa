"""`p3o drive`, `p3o watch` and `p3o demo`, run as a user runs them."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from p3o_datasets import open_store
from p3o_recorder.demo import fresh_folder
from p3o_recorder.options import DriveOptions
from p3o_teleop.cli import main
from p3o_teleop.errors import BadInputError
from p3o_teleop.spec import DRIVING_SEEDS
from p3o_teleop.utils.processes import P3O
from tests.commands import p3o, p3o_json, refusal
from tests.recorder.desktop import AVAILABLE, Desktop, wait_until

SCRIPTED = "drive", "--driver", "scripted", "--headless"


@contextmanager
def running(*arguments, **options):
    command = [*P3O, *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def report_of(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return json.loads(output)


def wait_for_recording(store):
    wait_until(lambda: any(store.glob("incoming/*/observations/*")))


def test_a_headless_scripted_lap_is_stored_whole(tmp_path):
    options = "--trainer", "none", "--seed", "3", "--variant", "env2", "--name", "[b]名前"
    report = p3o_json(*SCRIPTED, *options, cwd=tmp_path)
    (episode,) = open_store(tmp_path / report["store"])
    assert (report["episodes"], report["ticks"]) == (1, len(episode.actions))
    assert (episode.seed, episode.variant.name) == (DRIVING_SEEDS[3], "env2")
    assert (episode.info.ending, episode.info.driver_name) == ("lap", "[b]名前")
    assert set(episode.drivers) == {"scripted"}
    assert len(episode.actions) > 1000
    assert episode.score > 800


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_mid_lap_keeps_the_lap_so_far(tmp_path, name):
    with running(*SCRIPTED, "--realtime", "--trainer=none", "--store=s", cwd=tmp_path) as process:
        wait_for_recording(tmp_path / "s")
        process.send_signal(getattr(signal, name))
        report = report_of(process)
    (episode,) = open_store(tmp_path / "s")
    assert (episode.info.ending, len(episode.actions)) == ("interrupted", report["ticks"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["drive", "--variant", "env7"], "env7"),
        (["drive", "--variant", "env6"], "no display"),
        (["drive", "--headless"], "--driver scripted"),
        ([*SCRIPTED, "--store", "photos"], "not a store"),
        ([*SCRIPTED, "--laps", "0"], "--laps"),
        ([*SCRIPTED, "--dead-zone", "nan"], "--dead-zone"),
        ([*SCRIPTED, "--trainer", "no such"], "not a trainer"),
        ([*SCRIPTED, "--method", "bcc"], 'did you mean "bc"'),
        (["demo", "--device", "abacus"], "--device"),
        (["replay"], "p3o-data"),
        (["watch", "photos"], "not a run"),
        (["demo", "--variant", "night.toml"], "no such variant file"),
        (["demo", "--out", "photos/cat.jpg"], "is a file"),
    ],
)
def test_bad_input_gets_one_line_and_touches_nothing(tmp_path, arguments, cause):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").touch()
    assert cause in refusal(*arguments, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cat.jpg", "photos"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("display", [{}, {"DISPLAY": ""}])
def test_a_person_with_no_display_gets_one_line(tmp_path, display):
    names = "DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"
    environment = {name: each for name, each in os.environ.items() if name not in names}
    assert "no display" in refusal("drive", cwd=tmp_path, env=environment | display)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"trainer": "none", "method": "bc"}, "--method"),
        ({"trainer": "none", "device": "cpu"}, "--device"),
        ({"trainer": "localhost:1", "workspace": Path("elsewhere")}, "--workspace"),
        ({"analog": True}, "--analog"),
        ({"realtime": True}, "--realtime"),
        ({"driver": "scripted", "headless": True, "throttle": "full"}, "--throttle"),
        ({"driver": "scripted", "headless": True, "curve": 2.0}, "--curve"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, unused):
    with pytest.raises(BadInputError, match=f"{unused} has no effect"):
        DriveOptions(**options).check()


def test_a_run_that_fails_makes_drive_exit_with_1(tmp_path):
    result = p3o(*SCRIPTED, "--method=bc", "--seconds=0.1", "--device=cpu", cwd=tmp_path)
    assert result.returncode == 1, result.stderr
    assert "trainer failed" in result.stderr
    assert len(open_store(tmp_path / "p3o-data" / "store")) == 1


@pytest.mark.parametrize("command", [SCRIPTED, ("demo", "--headless")])
def test_the_device_reaches_the_embedded_trainer(command, tmp_path, monkeypatch):
    def refuse(*options):
        raise LookupError(*options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("p3o_recorder.link.Embedded", refuse)
    with pytest.raises(LookupError, match="--device=mps"):
        main([*command, "--device", "mps"])


def test_a_second_demo_gets_a_folder_of_its_own(tmp_path):
    assert fresh_folder(tmp_path) == tmp_path
    (tmp_path / "demo-1").mkdir()
    assert fresh_folder(tmp_path) == tmp_path / "demo-2"


@pytest.mark.skipif(not AVAILABLE, reason="needs Xvfb and xdotool")
def test_on_a_16_bit_display_real_keys_reach_the_store_and_previews_come_back(tmp_path):
    with (
        Desktop("1280x720x16") as desktop,
        running("drive", "--store=s", cwd=tmp_path, env=desktop.environment) as process,
    ):
        desktop.focus_window()
        desktop.xdotool("key", "n", "A", "d", "a", "Return", "Right", "Left", "Return")
        wait_until((tmp_path / "s").exists)
        desktop.xdotool("keydown", "Up")
        wait_for_recording(tmp_path / "s")
        desktop.xdotool("key", "a", "sleep", "0.5", "key", "Right", "sleep", "0.5", "keyup", "Up")
        desktop.xdotool("key", "Return", "key", "Tab")
        # The trainer holds the lap once its run has a second metric.
        curves = partial(tmp_path.glob, "p3o-data/runs/[!.]*/metrics.jsonl")
        wait_until(lambda: any(curve.read_text().count("\n") > 1 for curve in curves()))
        # E saves a GIF only once there are previews.
        gifs = partial(tmp_path.glob, "p3o-data/gifs/*.gif")
        wait_until(lambda: desktop.xdotool("key", "e", "sleep", "0.5") or any(gifs()))
        desktop.xdotool("key", "Escape", "Escape", "Return")
        report = report_of(process)
    (episode,) = open_store(tmp_path / "s")
    steer, gas, _ = episode.actions.T
    assert (episode.variant.name, episode.info.ending) == ("env6", "kept")
    assert (set(episode.drivers), episode.driver_name) == ({"human"}, "Ada")
    assert gas[0] > 0
    assert np.flatnonzero(steer < 0).max() < np.flatnonzero(steer > 0).min()
    assert report["ticks"] >= len(steer)
    assert report["previews"] > 0
