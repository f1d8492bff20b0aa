"""`p3o eval --video`."""

import numpy as np
import pytest
from imageio_ffmpeg import count_frames_and_secs
from PIL import Image

from p3o_teleop.errors import BadInputError
from p3o_trainer import evaluate


class Straight:
    """It soon leaves the playfield, and remembers what it saw on the way."""

    def __init__(self):
        self.episodes = []

    def reset(self):
        self.episodes.append([])

    def __call__(self, frame):
        self.episodes[-1].append(frame)
        return np.array([0, 1, 0], np.float32)


def test_an_mp4_has_every_scored_frame_and_filming_changes_no_score(tmp_path):
    policy = Straight()
    filmed = evaluate(policy, "env1", 2, engine="fast", video=tmp_path / "film.mp4")
    assert filmed == evaluate(Straight(), "env1", 2, engine="fast")
    assert count_frames_and_secs(tmp_path / "film.mp4")[0] == sum(map(len, policy.episodes))


@pytest.mark.parametrize(("name", "file"), [("films", "films/track-7.gif"), ("a.gif", "a.gif")])
def test_a_gif_shows_what_the_policy_saw(tmp_path, name, file):
    policy = Straight()
    evaluate(policy, "env0", 1, first_seed=7, engine="fast", video=tmp_path / name)
    (seen,) = policy.episodes
    with Image.open(tmp_path / file) as gif:
        gif.seek(30)
        shown = np.asarray(gif.convert("RGB"), float)[1:288:3, 1::3]
    errors = [np.abs(shown - frame).mean() for frame in seen]
    assert np.argmin(errors) == 62 - len(seen) % 2


@pytest.mark.parametrize(
    ("name", "cause"), [("a.avi", "not a video"), ("a.gif", "at most 5"), ("old.mp4", "exists")]
)
def test_a_video_that_cannot_be_written_is_refused_before_driving(tmp_path, name, cause):
    (tmp_path / "old.mp4").touch()
    policy = Straight()
    with pytest.raises(BadInputError, match=cause):
        evaluate(policy, "env1", 6, video=tmp_path / name)
    assert not policy.episodes
