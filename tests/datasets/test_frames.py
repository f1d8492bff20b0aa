import numpy as np
import pytest

from p3o_teleop.envs.frames import convert_frame
from p3o_teleop.errors import BadInputError


def quadrants(height, width):
    """An RGB image with another color in each quarter."""
    colors = np.uint8([[[200, 10, 30], [0, 90, 255]], [[7, 7, 7], [102, 204, 102]]])
    return colors.repeat(height // 2, 0).repeat(width // 2, 1)


FRAME = quadrants(96, 96)
GREY = FRAME[..., :1].repeat(3, 2)


@pytest.mark.parametrize(
    ("image", "expected", "description"),
    [
        (FRAME, FRAME, ""),
        (FRAME / 255, FRAME, ""),
        (FRAME.astype(np.float16), FRAME, ""),
        (FRAME.tolist(), FRAME, ""),
        (FRAME.transpose(2, 0, 1), FRAME, "96×96 RGB, channels first"),
        (np.dstack([FRAME, np.full((96, 96), 255)]), FRAME, "96×96 RGBA"),
        (FRAME[..., 0] + 0.3, GREY, "96×96 grey"),
        (FRAME[None, ..., 0] / 255, GREY, "96×96 grey, channels first"),
    ],
)
def test_another_layout_of_the_same_pixels_converts_exactly(image, expected, description):
    frame, converted_from = convert_frame(image)
    np.testing.assert_array_equal(frame, expected, strict=True)
    assert converted_from == description


@pytest.mark.parametrize(("height", "width"), [(64, 64), (400, 600)])
def test_another_size_is_scaled_whole(height, width):
    frame, converted_from = convert_frame(quadrants(height, width))
    away_from_edges = np.ix_(*[np.r_[:46, 50:96]] * 2)
    np.testing.assert_array_equal(frame[away_from_edges], FRAME[away_from_edges], strict=True)
    assert converted_from == f"{width}×{height} RGB"


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros(24), r"shape \(24,\)"),
        (np.zeros((2, 96, 96, 3)), "shape"),
        (np.zeros((4, 84, 84)), "stack of frames"),
        (FRAME / 128 - 1, "values from -1"),
        (FRAME.astype(np.uint16) * 257, "levels from 0 to 255"),
        (FRAME * np.nan, "nan"),
        ({"image": FRAME}, "shape"),
    ],
)
def test_what_is_not_one_image_is_refused(image, cause):
    with pytest.raises(BadInputError, match=cause):
        convert_frame(image)
