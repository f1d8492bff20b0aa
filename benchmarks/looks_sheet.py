"""Draws each variant of an experiment beside what step 1's prompt makes of it.

python -m benchmarks.looks_sheet experiments/palettes.toml docs/figures/palettes.png
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure

from p3o_datasets import create_store
from p3o_teleop.errors import TooLowError
from p3o_trainer import load_policy, transfer
from p3o_trainer.experiments.grid import Planner, read_grids
from p3o_trainer.experiments.laps import scripted_lap

COLUMNS, FRAME = 5, 150


def before_and_after(variant):
    lap = scripted_lap(variant, 0, 0, "quarter")
    with tempfile.TemporaryDirectory() as folder:
        store, run = Path(folder, "laps"), Path(folder, "run")
        create_store(store).add(lap)
        with suppress(TooLowError):  # A failed prompt is drawn too.
            transfer(store, run, method="p3o-repaint-step1", frames=20_000)
        policy = load_policy(run)
    policy(lap.observations[FRAME])
    return lap.observations[FRAME], policy.prompted


if __name__ == "__main__":
    grid, picture = map(Path, sys.argv[1:])
    planner = Planner(grid.parent)
    variants = [planner.plan(cell).variant for cells in read_grids(grid).values() for cell in cells]
    rows = -(-len(variants) // COLUMNS)
    figure = Figure((2.2 * COLUMNS, 1.3 * rows), layout="constrained")
    for panel, variant in zip(figure.subfigures(rows, COLUMNS).flat, variants, strict=False):
        panel.suptitle(variant.name, fontsize=9)
        for axes, image in zip(panel.subplots(1, 2), before_and_after(variant), strict=True):
            axes.imshow(image, interpolation="nearest")
            axes.set_axis_off()
    figure.savefig(picture, dpi=100)
