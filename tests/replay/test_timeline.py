import pytest
from hypothesis import given
from hypothesis import strategies as st

from p3o_recorder.screens.replay.player import Timeline


@pytest.mark.parametrize(
    ("notches", "stride", "frame"), [(0, 1, 100), (-9, 1, 25), (9, 1, 800), (0, 10, 10)]
)
def test_playing_follows_the_clock_the_speed_and_the_stride(notches, stride, frame):
    timeline = Timeline(1000, stride)
    timeline.change_speed(notches)
    timeline.toggle()
    for _ in range(16):
        timeline.tick(1 / 8)
    assert timeline.frame == frame


def test_playing_stops_at_the_end_and_starts_over():
    timeline = Timeline(10)
    timeline.toggle()
    timeline.tick(5)
    assert (timeline.frame, timeline.playing) == (9, False)
    timeline.toggle()
    assert (timeline.frame, timeline.playing) == (0, True)


@given(
    st.integers(1, 50),
    st.lists(
        st.tuples(
            st.sampled_from(["seek", "step", "skip", "mark_start", "mark_stop"]),
            st.integers(-60, 60),
        )
    ),
)
def test_the_playhead_and_the_selection_stay_within_the_episode(frames, moves):
    timeline = Timeline(frames)
    for name, amount in moves:
        getattr(timeline, name)(*[amount] * (not name.startswith("mark")))
        start, stop = timeline.selection or (0, frames)
        assert 0 <= timeline.frame < frames and 0 <= start < stop <= frames
