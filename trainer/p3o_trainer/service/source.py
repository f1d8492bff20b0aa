"""The source policy with which a trainer was started. Only loading one imports torch."""

from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.auth import digest
from p3o_teleop.protocol.messages import Plan
from p3o_teleop.protocol.options import METHOD_NAMES, require_method
from p3o_teleop.protocol.sources import FOREIGN_METHODS, require_foreign_method, source_name
from p3o_teleop.utils.files import write_atomically
from p3o_teleop.utils.plugins import is_plugin

SOURCES = "sources"
"""The folder of a workspace that holds a copy of each source, so that the original may change."""


class ServedSource(NamedTuple):
    """By default, the shipped source."""

    name: str = "source"
    file: str = "source"
    digest: str = ""
    code: str = ""
    """FILE.py:NAME, if the source is a `ForeignPolicy`."""
    foreign: bool = False

    @classmethod
    def load(cls, source: str, workspace: Path) -> Self:
        if source == "source":
            return cls()
        from p3o_trainer.nets.foreign import ForeignAgent
        from p3o_trainer.policy_files import decode_source, read_policy

        data, code = read_policy(source), source if is_plugin(source) else ""
        foreign = isinstance(decode_source(data, source, code or None), ForeignAgent)
        file = workspace / SOURCES / f"{digest(data)}.safetensors"
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, data)
        return cls(source_name(source), str(file), file.stem, code, foreign)

    @property
    def offered_methods(self) -> tuple[str, ...]:
        """The methods that a window lists. The others are for comparison, and go by name."""
        return FOREIGN_METHODS[:3] if self.foreign else METHOD_NAMES[:6]

    def accept(self, plan: Plan) -> Plan:
        """Check a window's plan, and return it with this source's digest in place of a name."""
        if plan.source not in ("", self.name):
            raise BadInputError(
                f"the trainer was started with --source {self.name}, not {plan.source}; "
                "leave out --source, or give it to p3o serve too"
            )
        if plan.method is not None:
            (require_foreign_method if self.foreign else require_method)(plan.method)
        return replace(plan, source=self.digest)
