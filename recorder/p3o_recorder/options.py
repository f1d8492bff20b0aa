"""The options of `p3o drive`, and the checks that come before anything is touched."""

from pathlib import Path
from typing import Literal
from unicodedata import category

from msgspec import Struct

from p3o_datasets import require_room_for_store
from p3o_datasets.store.schema import NAME_LIMIT
from p3o_recorder.methods import method_info
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.options import Device, require_method
from p3o_teleop.protocol.sources import is_foreign, require_foreign_method
from p3o_teleop.spec import DRIVING_SEEDS
from p3o_teleop.utils.files import DATA_HOME

DEFAULT_STORE = DATA_HOME / "store"
DEFAULT_VARIANT = "env6"
"""The source policy fails in this variant."""
_RANGES = {
    "laps": (1, 1_000_000),
    "corrections": (0, 1_000_000),
    "seed": (0, DRIVING_SEEDS[-1]),
    "seconds": (0.1, 1_000_000_000),
    "dead_zone": (0.01, 0.9),
    "curve": (0.2, 5),
}


class DriveOptions(Struct, frozen=True):
    variant: str | None = None
    """A built-in name, a TOML file or FILE.py:NAME. If omitted, you choose in the window."""
    store: Path = DEFAULT_STORE
    """The folder that the episodes are saved in."""
    trainer: str = "embedded"
    """Where to train: "embedded" for this machine, "none", or the HOST:PORT of a `p3o serve`."""
    driver: Literal["human", "scripted"] = "human"
    """Who drives. Any driving control takes over from the scripted driver."""
    name: str = ""
    """The driver's name, which is stored with each episode."""
    laps: int | None = None
    """Stop after keeping this many episodes. If omitted, --headless records one."""
    corrections: int = 0
    """After the scripted laps, the agent drives this many episodes under a scripted supervisor."""
    seed: int | None = None
    """The first track's seed, or a random one. A seed below 1,000,000 is added to 1,000,000."""
    method: str | None = None
    """The training method, such as p3o or bc. If omitted, a new run uses p3o-repaint."""
    source: str | None = None
    """Your own source policy: a run of p3o pretrain, a Stable-Baselines3 zip or FILE.py:NAME."""
    seconds: float | None = None
    """Train for this long. With --laps or --headless, the command waits for training to end."""
    offline: bool = False
    """Learn from the episodes alone. With --laps or --headless, wait for training to end."""
    only: tuple[str, ...] = ()
    """Train only on episodes with these tags or drivers' names."""
    workspace: Path = DATA_HOME
    """Where the embedded trainer keeps its runs."""
    device: Device = "auto"
    """The device on which the embedded trainer trains."""
    throttle: Literal["gentle", "full"] = "gentle"
    """The gentle throttle limits the car to a speed at which most corners need no brake."""
    dead_zone: float | None = None
    """The share of a stick's or trigger's travel that is ignored, instead of the profile's."""
    curve: float | None = None
    """The exponent from a stick's travel to steering, instead of the profile's."""
    analog: bool = False
    """The scripted driver moves a stick instead of tapping keys."""
    headless: bool = False
    """Do not open a window, and run the scripted driver as fast as possible."""
    realtime: bool = False
    """With --headless, keep to 50 frames a second."""
    json: bool = False
    """Print the result as JSON."""

    def check(self) -> None:
        for field, (low, high) in _RANGES.items():
            value = getattr(self, field)
            if value is not None and not low <= value <= high:
                option = field.replace("_", "-")
                raise BadInputError(f"--{option} is {value}; give one from {low:,} to {high:,}")
        for text in (self.name, *self.only):
            if len(text) > NAME_LIMIT or any(category(each) in ("Cc", "Cs") for each in text):
                raise BadInputError(
                    f"{text[:20]!r} is not a name; give at most {NAME_LIMIT} printable characters"
                )
        if self.method is not None:
            require_method(self.method)
            if self.source and is_foreign(self.source):
                require_foreign_method(self.method)
        if self.headless and self.driver == "human":
            raise BadInputError("a person needs a window; drop --headless or add --driver scripted")
        self._refuse_unused(
            self.trainer == "none",
            "a trainer",
            "method",
            "source",
            "seconds",
            "offline",
            "only",
            "corrections",
        )
        self._refuse_unused(self.trainer != "embedded", "--trainer embedded", "workspace", "device")
        self._refuse_unused(self.headless, "a window", "throttle", "dead_zone", "curve")
        self._refuse_unused(not self.headless, "--headless", "realtime")
        self._refuse_unused(self.driver != "scripted", "--driver scripted", "analog", "corrections")
        if self.corrections and self.method and not method_info(self.method).learns_from_driving:
            raise BadInputError(f"{self.method} ignores takeovers; drop --corrections")
        require_room_for_store(self.store)

    def _refuse_unused(self, unused: bool, needs: str, *fields: str) -> None:
        for field in fields:
            if unused and getattr(self, field) != getattr(DriveOptions(), field):
                option = f"--{field.replace('_', '-')}"
                raise BadInputError(f"{option} has no effect without {needs}; drop {option}")
