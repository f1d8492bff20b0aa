import os
import subprocess
import sys
import time

import pytest

from p3o_teleop.errors import P3OError
from p3o_teleop.utils.processes import process_pool, run_p3o, spread


def test_results_keep_their_order_and_few_items_are_taken_ahead():
    items = iter(range(-20, 0))
    results = spread(abs, items, width=2)
    assert next(results) == 20
    assert next(items) == -15
    assert list(results) == [each for each in range(19, 0, -1) if each != 15]


def test_ctrl_c_does_not_wait_for_the_work_under_way():
    with pytest.raises(KeyboardInterrupt), process_pool(1) as pool:
        pid = pool.submit(os.getpid).result()
        for _ in range(4):
            pool.submit(time.sleep, 3600)
        raise KeyboardInterrupt
    with pytest.raises(OSError):
        os.kill(pid, 0)


def test_a_pool_on_windows_may_have_more_than_61_workers(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with process_pool(64) as pool:
        monkeypatch.undo()
        assert pool.submit(abs, -1).result() == 1


def test_a_worker_that_dies_is_reported_in_one_line():
    with pytest.raises(P3OError, match="a worker ended with status 3"):
        list(spread(os._exit, [3], width=1))


def test_an_error_keeps_its_type_and_the_traceback_from_the_worker():
    with pytest.raises(ValueError, match="invalid literal") as raised:
        list(spread(int, ["x"], width=1))
    assert "Traceback" in raised.value.__notes__[0]


def test_workers_do_not_run_the_script_again_and_end_when_it_is_killed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, time\n"
        "from p3o_teleop.utils.processes import process_pool\n"
        "print('started', flush=True)\n"
        "with process_pool(1) as pool:\n"
        "    pool.submit(os.getpid).result()\n"
        "    pool.submit(time.sleep, 3600)\n"
        "    time.sleep(0.1)\n"
        "    os._exit(0)\n"
    )
    # The worker inherits stderr, so this returns only when the worker has ended too.
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("started\n", "")


def test_a_command_returns_its_output_or_raises_its_message():
    assert b'"env1"' in run_p3o("variants", "--json")
    with pytest.raises(P3OError, match='did you mean "variants"'):
        run_p3o("variant")
