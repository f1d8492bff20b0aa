"""Draws what step 1 makes of one scripted lap in several variants.

python scripts/method_figure.py docs/figures/step1.png
"""

import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from p3o_datasets import create_store
from p3o_trainer import transfer
from p3o_trainer.experiments.laps import scripted_lap
from p3o_trainer.runs import Run

VARIANTS = "chase", "upside-down", "stripes", "mixed-27"

if __name__ == "__main__":
    figure = Figure((9, 4.9), layout="constrained")
    for axes, name in zip(figure.subplots(2, 2).flat, VARIANTS, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            store, run = Path(folder, "laps"), Path(folder, "run")
            create_store(store).add(scripted_lap(name, 0, 0))
            transfer(store, run, offline=True)
            axes.imshow(Image.open(Run.open(run).fit_picture), interpolation="nearest")
        axes.set_title(name)
        axes.set_axis_off()
    figure.savefig(sys.argv[1], dpi=90)
