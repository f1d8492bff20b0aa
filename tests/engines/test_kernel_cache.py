"""numba's cache, with a package of two small kernels in place of the simulator."""

import os
import shutil
import subprocess
import sys

import pytest

from p3o_teleop.utils import jit
from tests.commands import read_only

KERNEL = "from utils.jit import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
CALL = "from sim.outer import outer; print(outer(), len(outer.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    (tmp_path / "utils").mkdir()
    shutil.copy(jit.__file__, tmp_path / "utils")
    (tmp_path / "sim").mkdir()
    outer = KERNEL.format("from sim.inner import inner", "outer", "inner()")
    (tmp_path / "sim" / "outer.py").write_text(outer)
    (tmp_path / "sim" / "inner.py").write_text(KERNEL.format("", "inner", 1))
    return tmp_path


def result_and_cache_hits(package, prefix=()):
    environment = os.environ | {"HOME": str(package), "XDG_CACHE_HOME": str(package)}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [*prefix, sys.executable, "-B", "-c", CALL]
    return tuple(map(int, subprocess.check_output(command, cwd=package, env=environment).split()))


def test_a_kernel_is_compiled_again_when_one_that_it_calls_has_changed(package):
    assert [result_and_cache_hits(package) for _ in range(2)] == [(1, 0), (1, 1)]
    (package / "sim" / "inner.py").write_text(KERNEL.format("", "inner", 2))
    assert result_and_cache_hits(package) == (2, 0)


@pytest.mark.skipif(os.name != "posix", reason="makes folders read-only by their modes")
def test_kernels_run_where_nothing_can_be_written(package):
    with read_only(package) as prefix:
        assert result_and_cache_hits(package, prefix) == (1, 0)
    assert not any(package.rglob("*.nbi"))
