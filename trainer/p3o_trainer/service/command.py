"""The `p3o serve` command."""

import signal
import threading
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated

import tyro

from p3o_teleop.envs.target import load_target
from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol.address import DEFAULT_PORT, LOOPBACK, Address
from p3o_teleop.protocol.messages import Failure, Listening
from p3o_teleop.protocol.options import Device
from p3o_teleop.utils.files import DATA_HOME
from p3o_teleop.utils.processes import Parent, lower_priority
from p3o_teleop.variants import Variant

DISK_LIMIT_GB = 10


def _default(value: object, metavar: str | None = None) -> object:
    """Show the real default of an option that uses None to mean "not given"."""
    return tyro.conf.arg(metavar=metavar, help_behavior_hint=f"(default: {value})")


def serve(
    *,
    workspace: Annotated[Path | None, _default(DATA_HOME)] = None,
    bind: Annotated[str | None, _default(f"{LOOPBACK}:{DEFAULT_PORT}", "ADDRESS")] = None,
    show: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None,
    against: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None,
    variant: Annotated[tuple[str, ...], tyro.conf.arg(metavar="FILE.py:NAME ...")] = (),
    source: Annotated[str | None, _default("the shipped policy")] = None,
    device: Annotated[Device | None, _default("auto")] = None,
    disk_limit: Annotated[float | None, _default(DISK_LIMIT_GB, "GB")] = None,
    embedded: bool = False,
) -> None:
    """Run the trainer service on its own until Ctrl-C. It resumes unfinished jobs.

    Args:
        workspace: The folder for runs and for copies of each job's episodes.
        bind: HOST or HOST:PORT to listen on, such as 0.0.0.0. A pairing command is then printed.
        show: Train nothing, and let `p3o watch ADDRESS` see this run.
        against: With --show, another run that the agent can race.
        variant: Your own environments that the trainer may run. It trains offline for any other.
        source: The policy that new runs start from: a run of p3o pretrain, a Stable-Baselines3
            zip, or FILE.py:NAME. With --show, the FILE.py:NAME that the run was given.
        device: Where to train. "auto" chooses the fastest device that works.
        disk_limit: The disk space for each paired machine's episodes and runs.
        embedded: Used by `p3o drive`. Run at low priority on any local port, until stdin closes.
    """
    for_training = {"--workspace": workspace, "--device": device, "--disk-limit": disk_limit}
    for option, value in (for_training | {"--variant": variant or None}).items():
        if show and value is not None:
            raise BadInputError(f"--show trains nothing, so {option} has no effect; leave it out")
    if against and not show:
        raise BadInputError("--against has no effect without --show; leave it out")
    if embedded and bind is not None:
        raise BadInputError("--embedded chooses its own local port; leave out --bind")
    gigabytes = DISK_LIMIT_GB if disk_limit is None else disk_limit
    if not 0 < gigabytes <= 1e9:
        raise BadInputError("--disk-limit is a number of gigabytes above 0, such as 10")
    limit, environments = int(gigabytes * 1e9), _environments(variant)
    start = partial(
        _serve, workspace or DATA_HOME, show, against, device or "auto", limit, environments, source
    )
    if not embedded:
        address = Address.parse(LOOPBACK if bind is None else bind, DEFAULT_PORT)
        for name in variant:  # A window checks its own environment.
            load_target(name).check()
        start(address, None, invite=bind is not None)
        return
    lower_priority()
    parent = Parent(None)
    try:
        start(Address(LOOPBACK, 0), parent, invite=False)
    except (P3OError, OSError) as error:
        parent.send(Failure(str(error)))


def _environments(names: tuple[str, ...]) -> dict[Variant, str]:
    found: dict[Variant, str] = {}
    for name in names:
        variant = load_target(name).variant
        if not variant.environment:
            raise BadInputError(f"every trainer can run {name}; --variant is for a FILE.py:NAME")
        if found.setdefault(variant, name) != name:
            raise BadInputError(f"two environments are called {variant.environment}; rename one")
    return found


def _serve(
    workspace: Path,
    show: Path | None,
    against: Path | None,
    device: Device,
    disk_limit: int,
    environments: dict[Variant, str],
    source: str | None,
    address: Address,
    parent: Parent | None,
    *,
    invite: bool,
) -> None:
    from p3o_teleop.protocol.address import announced
    from p3o_trainer.service.auth import AuthSocket, reserve
    from p3o_trainer.service.display import Display
    from p3o_trainer.service.scheduler import RunViewer, Scheduler
    from p3o_trainer.service.server import CallQueue, Server
    from p3o_trainer.service.source import ServedSource

    workspace = _require_folder(workspace.resolve())
    scheduler: Scheduler | RunViewer | None = (
        RunViewer(show.resolve(), against and against.resolve(), source) if show else None
    )
    served = ServedSource.load(source, workspace) if source and not show else ServedSource()
    address = reserve(address)
    stop = parent.gone if parent else threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    with ExitStack() as stack:
        display = stack.enter_context(closing(Display(quiet=parent is not None, trains=not show)))
        auth = stack.enter_context(closing(AuthSocket(address, display)))
        calls = CallQueue()
        if scheduler is None:
            scheduler = Scheduler(
                workspace, device, disk_limit, display, calls.post, environments, served
            )
            stack.callback(scheduler.close)
            stack.enter_context(announced(auth.address))
            if parent is None:
                scheduler.resume_unfinished()
        display.log(f"listening on {auth.address}, for {show or workspace}")
        if invite:
            auth.invite()
        if parent:
            parent.saves_on_exit = True
            parent.send(Listening(auth.address.port))
        Server(auth, calls, scheduler, display).serve(stop.is_set)
        display.log("saving and stopping")


def _require_folder(workspace: Path) -> Path:
    if not next(each for each in (workspace, *workspace.parents) if each.exists()).is_dir():
        raise BadInputError(f"{workspace} is not a folder; give --workspace a folder")
    return workspace
