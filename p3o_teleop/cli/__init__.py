"""The `p3o` command. It imports only the command that was chosen."""

import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any, Literal, NoReturn

from p3o_teleop import __version__
from p3o_teleop.errors import BadInputError, P3OError, suggest

COMMANDS = {
    "demo": ("p3o_recorder.cli:demo", "record a scripted lap, train on it and show the result"),
    "drive": ("p3o_recorder.cli:drive", "drive, record episodes and watch the agent learn"),
    "watch": ("p3o_recorder.cli:watch", "watch a run or a trainer's agent drive"),
    "replay": ("p3o_recorder.cli:replay", "play, label and trim recorded episodes"),
    "data": ("p3o_datasets.commands:COMMANDS", "list, check, label, import and export episodes"),
    "serve": ("p3o_trainer.service.command:serve", "run the trainer service on its own"),
    "pretrain": ("p3o_trainer.cli:pretrain", "train a source policy with PPO"),
    "transfer": ("p3o_trainer.cli:transfer", "train on the episodes in a store"),
    "eval": ("p3o_trainer.cli:evaluate", "score a policy on unseen tracks"),
    "export": ("p3o_trainer.cli:export", "write a policy as one ONNX file"),
    "restore": ("p3o_trainer.cli:restore", "go back to the policy of a run's earlier round"),
    "leaderboard": ("p3o_trainer.leaderboard:leaderboard", "clone each driver and rank them"),
    "variants": ("p3o_teleop.cli.variants:variants", "list the variants, or check one and draw it"),
    "experiment": ("p3o_trainer.experiments.commands:experiment", "run a grid of methods"),
    "report": ("p3o_trainer.experiments.commands:report", "report on runs or on an experiment"),
    "doctor": ("p3o_recorder.doctor:doctor", "check the installation, display and gamepads"),
    "bench": ("p3o_trainer.bench.command:bench", "compare speed with other libraries"),
    "completion": ("p3o_teleop.cli:completion", "print a shell completion script"),
}
"""For each name, the import path of a function or a dict of subcommands, and a summary."""


def usage() -> str:
    rows = "\n".join(f"  {name:<13}{purpose}" for name, (_, purpose) in COMMANDS.items())
    return (
        "usage: p3o COMMAND [OPTIONS]\n\n"
        "Teach a CarRacing policy a new variant by driving one lap.\n\n"
        f"{rows}\n\n"
        "`p3o COMMAND --help` lists a command's options, and `p3o --version` gives the version."
    )


def load(name: str) -> Any:
    module, attribute = COMMANDS[name][0].split(":")
    return getattr(import_module(module), attribute)


def run(name: str, arguments: list[str]) -> None:
    if name not in COMMANDS:
        raise BadInputError(f'"{name}" is not a command; {suggest(name, COMMANDS)}')
    from p3o_teleop.cli.arguments import parse
    from p3o_teleop.utils.processes import collect_garbage_rarely

    collect_garbage_rarely()
    parse(load(name), f"p3o {name}", arguments)()


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes p3o's commands and options.

    bash: source <(p3o completion bash)

    zsh: p3o completion zsh > FOLDER/_p3o, in a folder of $fpath

    fish: p3o completion fish | source
    """
    from p3o_teleop.cli.arguments import parse

    commands = {name: load(name) for name in COMMANDS}
    parse(commands, "p3o", ["--tyro-write-completion", shell, "-"])


def fail(message: str, status: int) -> NoReturn:
    print(f"p3o: {message}", file=sys.stderr)
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help") and rest:
        name, rest = rest[0], [*rest[1:], "--help"]
    if name == "--version" and rest:
        fail("--version takes no other arguments", BadInputError.exit_status)
    if name in ("-h", "--help", "help"):
        print(usage())
        return
    if name == "--version":
        print(f"p3o-teleop {__version__}")
        return
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, TextIOWrapper):  # On Windows a pipe would take only one code page.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        run(name, rest)
    except P3OError as error:
        fail(str(error), error.exit_status)
    except BrokenPipeError:  # A reader such as `head` closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        fail(f"{place}{error.strerror or error}", 1)
    except KeyboardInterrupt:
        fail("interrupted", 130)
