"""The fault trials: `python -m benchmarks.faults TRIAL [--long]`. A failed check is an error."""

import json
import os
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Literal

import tyro


def main(
    trial: Literal["kills", "garbage", "bad_link", "soak", "parsers"],
    /,
    long: bool = False,
    sizes: dict[str, int] | None = None,
    seed: int = 0,
) -> None:
    """Run a trial against processes of its own, and print its figures.

    Args:
        trial: Which one.
        long: Run it at full size. The short form is what the tests run.
        sizes: Sizes to change, such as `files 1000`. Each trial's LONG lists its own.
        seed: Picks the faults.
    """
    with tempfile.TemporaryDirectory() as folder:
        os.environ["P3O_HOME"] = str(Path(folder) / "home")
        module = import_module(f"benchmarks.faults.{trial}")
        usual = module.LONG if long else module.SHORT
        figures = module.run(Path(folder), seed, **usual | (sizes or {}))
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    tyro.cli(main)
