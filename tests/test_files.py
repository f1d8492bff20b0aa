import errno
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from p3o_teleop.errors import BadInputError
from p3o_teleop.gif import save_gif
from p3o_teleop.utils.files import atomic_output, write_atomically


def write_folder(path, error=None):
    with atomic_output(path) as draft:
        draft.mkdir()
        (draft / "a").write_text("a")
        assert not (path / "a").exists()
        if error:
            raise error


@pytest.mark.parametrize("name", [".", "new", "deep/er"])
def test_a_failed_output_leaves_nothing_and_can_be_written_again(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match="full"):
        write_folder(Path(name), OSError(errno.ENOSPC, "full"))
    assert not list(tmp_path.iterdir())
    write_folder(Path(name))
    assert [each.name for each in Path(name).iterdir()] == ["a"]
    assert not list(tmp_path.rglob(".*"))
    with pytest.raises(BadInputError, match="exists already"):
        write_folder(Path(name))


def test_macos_is_asked_to_flush_the_drive_for_the_file_and_its_folder(tmp_path, monkeypatch):
    fcntl, requests = pytest.importorskip("fcntl"), []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, request: requests.append(request))
    monkeypatch.delattr(os, "fsync")
    write_atomically(tmp_path / "file", b"data")
    assert requests == [51, 51]


@pytest.mark.parametrize("count", [1, 60])
@pytest.mark.parametrize("fps", [50, 25, 50 / 3, 50 / 7, 30])
def test_a_gif_lasts_as_long_as_its_frames(tmp_path, fps, count):
    frames = (np.full((4, 4, 3), 255 * (number % 2), np.uint8) for number in range(count))
    save_gif(tmp_path / "lap.gif", frames, fps)
    with Image.open(tmp_path / "lap.gif") as gif:
        milliseconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif))
    assert milliseconds == pytest.approx(1000 * count / fps, abs=5)
