"""`p3o doctor`. Each check imports what it checks, since that may be what is broken."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

from msgspec import Struct

from p3o_teleop.errors import BadInputError, P3OError
from p3o_teleop.utils import console
from p3o_teleop.utils.files import DATA_HOME, settings_folder

_TRAINER_SECONDS = 15


class Diagnosis(Struct):
    check: str
    ok: bool
    detail: str
    """What was found and, for a fault, its fix."""


def doctor(
    *,
    trainer: str | None = None,
    folder: Path = DATA_HOME,
    pad_seconds: float = 3.0,
    json: bool = False,
) -> None:
    """Check the installation, display and gamepads, and suggest a fix for each problem.

    Args:
        trainer: Also check the trainer at this HOST:PORT.
        folder: The folder for stores and runs, which must be writable.
        pad_seconds: How long to show a gamepad's axes while you move them.
        json: Write the findings as JSON.
    """
    if not 0 <= pad_seconds <= 3600:
        raise BadInputError(f"--pad-seconds is {pad_seconds}; give one from 0 to 3,600")
    checks: dict[str, Callable[[], str]] = {
        "pygame": _pygame,
        "Box2D": _box2d,
        "torch": partial(_version, "torch"),
        "simulator": _simulator,
        "display": _display,
        "pads": partial(_pads, pad_seconds),
        "folder": partial(_folder, folder, "give --store, --workspace and --out elsewhere"),
        "settings": partial(_folder, settings_folder(), "set P3O_HOME to another folder"),
    }
    if trainer:
        checks["trainer"] = partial(_trainer, trainer)
    findings = [_examine(name, check) for name, check in checks.items()]
    # Not a table, which would break the commands and paths that a person has to copy.
    lines = (
        f"{'ok' if each.ok else 'FAULT':<7}{each.check:<11}{line}"
        for each in findings
        for line in each.detail.splitlines()
    )
    console.report({"findings": findings}, "\n".join(lines), json=json)
    if faults := [finding.check for finding in findings if not finding.ok]:
        raise P3OError(f"faults in: {', '.join(faults)}")


def _examine(name: str, check: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(name, True, check())
    except P3OError as fault:
        return Diagnosis(name, False, str(fault))
    except Exception as error:
        return Diagnosis(name, False, f"{error!r}; fix any fault above, or reinstall p3o-teleop")


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        raise P3OError(f"{package} is not installed; pip install {package}") from None


def _pygame() -> str:
    if any(metadata.distributions(name="pygame")):
        raise P3OError(
            "pygame is installed beside pygame-ce, and each breaks the other; "
            "pip uninstall -y pygame && pip install --force-reinstall pygame-ce"
        )
    return _version("pygame-ce")


def _box2d() -> str:
    try:
        import Box2D
    except ImportError:
        raise P3OError(
            "Box2D cannot be imported; pip install Box2D, or on ARM Linux or ARM Windows, "
            "which have no wheel of it, pip install swig && pip install box2d-py"
        ) from None
    return f"Box2D {Box2D.__version__}, {_version('gymnasium')}"


def _simulator() -> str:
    from p3o_teleop.utils.jit import cache_folder

    if (folder := cache_folder()) is None:
        raise P3OError(
            "its compiled code cannot be kept, so every command compiles it again; "
            "set NUMBA_CACHE_DIR to a folder that you can write"
        )
    return f"{_version('numba')}, which keeps compiled code in {folder}"


def _display() -> str:
    import pygame

    from p3o_recorder.ui.window import has_display

    if not has_display():
        where = "set DISPLAY or use ssh -X" if sys.platform == "linux" else "use a desktop session"
        raise P3OError(f"none was found; {where} to drive. Training and --headless need none")
    width, height = pygame.display.get_desktop_sizes()[0]
    return f"{pygame.display.get_driver()}, {width}×{height}"


def _pads(seconds: float) -> str:
    """Report how far each axis travels while the person moves it."""
    os.environ.setdefault("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    import pygame

    if not pygame.display.get_init():  # events need one, seen or not
        os.environ["SDL_VIDEODRIVER"] = "dummy"
        pygame.display.init()
    pygame.joystick.init()
    pads = [pygame.Joystick(index) for index in range(pygame.joystick.get_count())]
    if not pads:
        return "none is plugged in; the keyboard works without one"
    axes = {(pad, axis): list[float]() for pad in pads for axis in range(pad.get_numaxes())}
    with console.progress_bar() as bar:
        console.say("Move every stick and pedal now.")
        bars = {key: bar.add_task(f"{key[0].get_name()}, axis {key[1]}", total=2) for key in axes}
        for _ in range(max(round(20 * seconds), 1)):
            time.sleep(1 / 20)
            pygame.event.pump()
            for (pad, axis), readings in axes.items():
                readings.append(pad.get_axis(axis))
                bar.update(bars[pad, axis], completed=1 + readings[-1])
    return "\n".join(
        f"{pad.get_name()}, axis {axis}: {min(readings):+.2f} to {max(readings):+.2f}"
        for (pad, axis), readings in axes.items()
    )


def _folder(folder: Path, fix: str) -> str:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        raise P3OError(f"{existing} cannot be written ({error.strerror}); {fix}") from None
    return f"{folder} can be written"


def _trainer(address: str) -> str:
    from p3o_recorder.link import open_watch
    from p3o_teleop.protocol.messages import State

    deadline = time.monotonic() + _TRAINER_SECONDS
    with open_watch(address) as link:
        while link.status.state is State.STARTING and time.monotonic() < deadline:
            time.sleep(0.05)
        status = link.status
    if status.state in (State.STARTING, State.GONE, State.REFUSED):
        raise P3OError(status.detail or f"{address} does not answer; start p3o serve there")
    return f"{address} is {status.state}"
