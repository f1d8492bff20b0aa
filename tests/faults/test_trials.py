"""The short form of each fault trial. A trial asserts what must hold as it goes."""

import sys

import pytest

from benchmarks.faults import bad_link, garbage, kills, network, parsers, soak


def test_kills_lose_and_double_nothing(tmp_path):
    figures = kills.run(tmp_path, 0, **kills.SHORT)
    assert figures["kills while training"] == 1
    assert figures["edits"] > 0


@pytest.mark.skipif(sys.platform != "linux", reason="capping another process's memory needs Linux")
def test_a_trainer_that_is_sent_garbage_keeps_serving_its_client(tmp_path):
    figures = garbage.run(tmp_path, 0, **garbage.SHORT)
    assert figures["log lines"] < figures["replies"]["Refusal"] / 4


@pytest.mark.skipif(not network.available(), reason="needs root, iproute2 and /dev/net/tun")
def test_everything_arrives_over_a_slow_lossy_link_that_is_cut(tmp_path):
    packets, dropped = bad_link.run(tmp_path, 0, **bad_link.SHORT)["packets, and those dropped"]
    assert 0 < dropped < packets


def test_several_clients_and_watchers_are_all_served(tmp_path):
    assert soak.run(tmp_path, 0, **soak.SHORT)["laps delivered"] == 4


def test_spoilt_variant_and_policy_files_load_or_get_one_clear_line(tmp_path):
    for outcomes in parsers.run(tmp_path, 0, **parsers.SHORT).values():
        assert outcomes["refused"] > outcomes["loaded"] > 0
