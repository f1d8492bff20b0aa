"""The client of the trainer service. No method of a link blocks, except `close`."""

from pathlib import Path

import msgspec

from p3o_recorder.link.channel import Embedded, Standalone
from p3o_recorder.link.link import InferenceClient, Link
from p3o_recorder.link.local import LocalPreviews
from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.address import Address, running_trainer
from p3o_teleop.protocol.auth import Invitation, own_keys
from p3o_teleop.protocol.options import METHOD_NAMES, Device
from p3o_teleop.utils.files import DATA_HOME, RUN_RECORD, RUNS, user_path
from p3o_teleop.utils.plugins import is_plugin

__all__ = ["InferenceClient", "Link", "LocalPreviews", "latest_method", "open_link", "open_watch"]

_RECORDS = f"{RUNS}/[!.]*/{RUN_RECORD}"


def open_link(
    trainer: str,
    workspace: Path = DATA_HOME,
    device: Device = "auto",
    variant: str | None = None,
    source: str | None = None,
) -> Link:
    """Start an "embedded" trainer that keeps its runs in `workspace`, or connect to HOST:PORT.

    If the user typed FILE.py:NAME as the `variant`, an embedded trainer may run it. It starts
    from `source`, whereas another trainer must have been started with the same one.
    """
    if trainer == "embedded":
        environment = [f"--variant={variant}"] * is_plugin(variant)
        return _embed(f"--workspace={workspace}", f"--device={device}", *environment, source=source)
    if device != "auto":
        raise BadInputError(
            "--device applies to the embedded trainer only; pass it to `p3o serve` instead"
        )
    fix = "give embedded, none or an address, HOST:PORT"
    return _connect(_address(trainer, f"{trainer!r} is not a trainer; {fix}"), source)


def open_watch(target: str | None, against: Path | None = None, source: str | None = None) -> Link:
    """Follow a run's folder or a trainer. By default: this user's trainer, or the newest run."""
    if target is None:
        address = None if against else running_trainer()
        return _connect(address, source) if address else _show(_newest_run(), against, source)
    path = user_path(target)
    if path.exists():
        return _show(path, against, source)
    if against:
        raise BadInputError(f"{target}: no such run; --against races the folders of two runs")
    fix = "give a run's folder, or a trainer's HOST:PORT"
    return _connect(_address(target, f"{target}: no such run; {fix}"), source)


def latest_method(workspace: Path) -> str | None:
    """Return the built-in method of the run that was last trained in a workspace, if any."""
    try:
        record = max(workspace.glob(_RECORDS), key=_last_change)
        method = msgspec.json.decode(record.read_bytes())["config"]["method"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return str(method) if method in METHOD_NAMES else None


def _last_change(record: Path) -> float:
    return record.parent.stat().st_mtime


def _address(text: str, otherwise: str) -> Address:
    try:
        return Address.parse(text)
    except BadInputError:
        raise BadInputError(otherwise) from None


def _newest_run() -> Path:
    # Each demo has a workspace of its own.
    markers = [*DATA_HOME.glob(_RECORDS), *DATA_HOME.glob(f"*/{_RECORDS}")]
    if not markers:
        raise BadInputError(
            f"no trainer is running and {DATA_HOME} holds no run; "
            "start `p3o drive`, or give a run's folder or a trainer's HOST:PORT"
        )
    return max(markers, key=_last_change).parent


def _show(run: Path, against: Path | None, source: str | None) -> Link:
    for path in filter(None, (run, against)):
        if not (path / RUN_RECORD).is_file():
            raise BadInputError(
                f"{path} is not a run; give a folder made by `p3o transfer` or a trainer"
            )
    return _embed(f"--show={run}", *[f"--against={against}"] * bool(against), source=source)


def _embed(*options: str, source: str | None) -> Link:
    keys = own_keys()
    trainer = Embedded(*options, *[f"--source={source}"] * bool(source))
    if source:  # Nobody should drive a lap, only to learn that the file cannot be used.
        trainer.require_start()
    return Link(trainer, keys, None, source)


def _connect(address: Address, source: str | None) -> Link:
    invitation = Invitation.from_environment()
    return Link(Standalone(address), own_keys(), invitation, source)
