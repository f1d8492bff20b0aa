"""`p3o serve`."""

import signal
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import tyro

from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.protocol.address import DEFAULT_PORT, LOOPBACK, Address
from p3o_teleop.protocol.messages import Device, Failure, Listening
from p3o_teleop.utils.files import DATA_HOME
from p3o_teleop.utils.processes import Parent, lower_priority


def serve(
    *,
    workspace: Path = DATA_HOME,
    bind: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS")] = None,
    show: Annotated[Path | None, tyro.conf.arg(metavar="RUN")] = None,
    device: Device = "auto",
    embedded: bool = False,
) -> None:
    """Run the trainer service on its own, until Ctrl-C. It goes on with unfinished jobs.

    Args:
        workspace: The folder for runs, and for the trainer's copy of each job's episodes.
        bind: HOST or HOST:PORT to listen on, such as 0.0.0.0. Also prints a pairing line.
            Without it, the address is 127.0.0.1:5730.
        show: Train nothing, and let `p3o watch ADDRESS` see this run.
        device: Where to train. "auto" chooses the fastest device that works.
        embedded: How `p3o drive` starts it: low priority, any port, and it ends with its input.
    """
    if not embedded:
        address = Address.parse(LOOPBACK if bind is None else bind, DEFAULT_PORT)
        _serve(address, workspace, show, device, None, invite=bind is not None)
        return
    lower_priority()
    parent = Parent(None)
    try:
        _serve(Address(LOOPBACK, 0), workspace, show, device, parent, invite=False)
    except (P3OError, OSError) as error:
        parent.send(Failure(str(error)))


def _serve(
    address: Address,
    workspace: Path,
    show: Path | None,
    device: Device,
    parent: Parent | None,
    *,
    invite: bool,
) -> None:
    from p3o_teleop.protocol.address import announced
    from p3o_trainer.service.auth import AuthSocket, reserve
    from p3o_trainer.service.display import Display
    from p3o_trainer.service.scheduler import RunViewer, Scheduler
    from p3o_trainer.service.server import CallQueue, Server

    workspace = _require_folder(workspace.resolve())
    scheduler: Scheduler | RunViewer | None = RunViewer(show.resolve()) if show else None
    address = reserve(address)
    stop = parent.gone if parent else threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    with ExitStack() as stack:
        display = stack.enter_context(closing(Display(quiet=parent is not None, trains=not show)))
        auth = stack.enter_context(closing(AuthSocket(address, display)))
        calls = CallQueue()
        if scheduler is None:
            scheduler = Scheduler(workspace, device, display, calls.post)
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
