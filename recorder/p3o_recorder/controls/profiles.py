"""Maps a controller's axes and buttons to roles. Each model has an editable file."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from p3o_teleop.errors import BadInputError
from p3o_teleop.utils.files import read_toml, settings_folder, write_atomically

Role = Literal["left", "right", "gas", "brake", "confirm", "menu"]
Readings = dict[str, float]
"""A device's controls by name, such as "axis 2", "button 0" or "hat 0 x", from -1 to 1."""


class Binding(Struct, frozen=True, forbid_unknown_fields=True):
    control: str
    rest: Annotated[float, Meta(ge=-1, le=1)] = 0.0
    full: Annotated[float, Meta(ge=-1, le=1)] = 1.0

    def __post_init__(self) -> None:
        if self.rest == self.full:
            raise ValueError(f"rest and full are both {self.rest}; make them differ")

    def travel(self, readings: Readings) -> float:
        """Return how far the control is pushed, from 0 to 1."""
        reading = readings.get(self.control, self.rest)
        return min(max((reading - self.rest) / (self.full - self.rest), 0.0), 1.0)


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    dead_zone: Annotated[float, Meta(ge=0.01, le=0.9)] = 0.12
    """The share of a control's travel that does nothing."""
    curve: Annotated[float, Meta(ge=0.2, le=5)] = 1.6
    """Steering is travel to this power: above 1 it is finer near the centre."""
    bindings: dict[Role, Binding] = {}

    def response(self, role: Role, travel: float) -> float:
        live = max(travel - self.dead_zone, 0.0) / (1 - self.dead_zone)
        return float(live**self.curve) if role in ("left", "right") else live


STANDARD_BINDINGS: dict[Role, Binding] = {
    "left": Binding("left stick", full=-1.0),
    "right": Binding("left stick"),
    "gas": Binding("right trigger"),
    "brake": Binding("left trigger"),
}


def profile_path(guid: str) -> Path:
    """Return the profile's file, which is named after SDL's id for the model."""
    return settings_folder() / "controllers" / f"{guid}.toml"


def load_profile(path: Path) -> Profile:
    try:
        return msgspec.convert(read_toml(path), Profile)
    except (ValueError, OSError) as error:
        raise BadInputError(f"{path}: {error}; fix the file, or delete it") from None


def save_profile(path: Path, profile: Profile, device_name: str) -> None:
    lines = [
        f"# {device_name!r}. Edit this, then plug the device in again.",
        f"dead_zone = {profile.dead_zone}  # the share of a control's travel that does nothing",
        f"curve = {profile.curve}  # 1 steers in proportion; more is finer near the centre",
        "",
        "[bindings]",
        *(
            f'{role} = {{ control = "{each.control}", rest = {each.rest}, full = {each.full} }}'
            for role, each in profile.bindings.items()
        ),
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, "\n".join([*lines, ""]).encode(), durable=False)
