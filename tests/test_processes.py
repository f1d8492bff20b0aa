import multiprocessing
import os
import time

import pytest

from p3o_teleop.errors import P3OError
from p3o_teleop.utils.processes import process_pool, spread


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
    assert pid not in [child.pid for child in multiprocessing.active_children()]


def test_a_worker_that_dies_is_reported_in_one_line():
    with pytest.raises(P3OError, match="a worker was killed"):
        list(spread(os._exit, [1, 1], width=2))
