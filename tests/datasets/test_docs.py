import re
from pathlib import Path

import numpy as np
import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run_examples(recorded, monkeypatch):
    """Runs a page's Python beside a store called `laps`, and returns its variables."""
    monkeypatch.chdir(recorded.path.parent)
    recorded.path.rename("laps")

    def run(page):
        variables = {}
        for code in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL):
            exec(code, variables)
        return variables

    return run


def test_the_format_page_reads_a_store_with_plain_zarr(recorded, request):
    recorded.edit_labels(recorded[0].id, lambda labels: labels.with_tag("good"))
    expected = {each.id: (each.observations, each.actions, each.labels.tags) for each in recorded}
    laps = request.getfixturevalue("run_examples")("store-format.md")["laps"]
    assert laps.keys() == expected.keys()
    for key, (observations, actions, tags) in expected.items():
        np.testing.assert_array_equal(laps[key]["observations"], observations)
        np.testing.assert_array_equal(laps[key]["actions"], actions)
        assert laps[key]["labels"]["tags"] == list(tags)


def test_the_torch_example_yields_every_usable_frame(run_examples):
    variables = run_examples("exchange.md")
    assert len(variables["frames"]) == 140
    assert variables["images"].shape == (64, 3, 96, 96)
    assert variables["actions"].shape == (64, 3)


def test_the_labelling_example_takes_frames_out_of_training(run_examples):
    assert run_examples("replay.md")["usable"].tolist() == [False] * 20 + [True] * 10
