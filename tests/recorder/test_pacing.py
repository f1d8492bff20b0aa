import pytest

from p3o_recorder.recording import pacing


class Clock:
    """Time that passes only when asked to, with sleeps that overshoot by a millisecond."""

    now = 0.0

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 0.001


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    return clock


def test_lateness_does_not_add_up(clock):
    pacer = pacing.Pacer()
    for _ in range(501):
        pacer.wait()
    assert clock.now == pytest.approx(10.001)
    assert (pacer.ticks, pacer.late_ticks) == (501, 0)
    assert pacer.tick_ms_p99 == pytest.approx(1, abs=0.02)


def test_slow_ticks_are_counted_and_show_in_the_percentile(clock):
    pacer = pacing.Pacer()
    for tick in range(100):
        pacer.wait()
        clock.now += 0.027 * (tick % 20 == 10)
    assert pacer.late_ticks == 5
    assert pacer.tick_ms_p99 == pytest.approx(8, abs=0.02)


def test_a_long_stall_is_not_made_up_for_by_a_burst_of_ticks(clock):
    pacer = pacing.Pacer()
    pacer.wait()
    clock.now += 3
    for _ in range(3):
        pacer.wait()
    assert clock.now == pytest.approx(3.041)


@pytest.mark.parametrize(("work", "skipped"), [(0.01, [False] * 4), (0.03, [True, False] * 2)])
def test_only_a_loop_that_is_behind_skips_pictures_and_never_two_running(clock, work, skipped):
    pacer = pacing.Pacer()
    for expected in skipped:
        pacer.wait()
        clock.now += work
        assert pacer.skip_picture() == expected
