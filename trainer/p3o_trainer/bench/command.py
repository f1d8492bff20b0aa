"""`p3o bench`."""

from importlib.util import find_spec
from typing import Literal, get_args

from rich.table import Column, Table

from p3o_teleop.utils import console
from p3o_teleop.utils.processes import usable_cores

Part = Literal["simulator", "ppo", "commands"]


def bench(*, only: tuple[Part, ...] = (), json: bool = False) -> None:
    """Measure speed beside Gymnasium, EnvPool and Stable-Baselines3. It takes a few minutes.

    Args:
        only: Measure just these parts.
        json: Write the rows as JSON.
    """
    from p3o_trainer.bench import measurements

    for peer in ("envpool", "stable_baselines3"):
        if not find_spec(peer):
            console.say(f"{peer} is left out; to add it, pip install {peer}")
    rows = []
    with console.progress_bar() as bar:
        for name in bar.track(dict.fromkeys(only or get_args(Part)), description="measuring"):
            rows += getattr(measurements, name)()

    number, ratio = Column(justify="right"), Column("ratio", justify="right")
    table = Table(f"on {usable_cores()} cores", number, "", ratio, "against", box=None)
    for row in rows:
        value = f"{row.value:,.0f}" if row.value >= 100 else f"{row.value:.2f}"
        table.add_row(
            row.name, value, row.unit, f"{row.ratio:.2f}×" if row.ratio else "", row.against
        )
    console.report({"cores": usable_cores(), "rows": rows}, table, json=json)
