import errno
import os
import sys
from pathlib import Path

import pytest

from p3o_teleop.errors import BadInputError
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
