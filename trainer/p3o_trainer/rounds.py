"""A run's rounds: one for each change of its demonstrations. Does not import torch.

`rounds.json` lists them. The last round's policy is the run's best, and each earlier round's is
kept in `rounds/`.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from p3o_teleop.errors import BadInputError
from p3o_teleop.protocol.messages import Round
from p3o_teleop.utils.files import write_atomically
from p3o_trainer.runs import Run

_RECORD = "rounds.json"


def read_rounds(run: Run) -> list[Round]:
    file = run.path / _RECORD
    try:
        return msgspec.json.decode(file.read_bytes(), type=list[Round]) if file.exists() else []
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInputError(f"{file} is damaged: {error}; delete it") from None


def write_rounds(run: Run, rounds: Sequence[Round]) -> None:
    write_atomically(run.path / _RECORD, msgspec.json.format(msgspec.json.encode(rounds)))


def round_policy(run: Run, number: int) -> Path:
    """Return the policy file of a round. Rounds count from 1."""
    count = len(read_rounds(run))
    if not 1 <= number <= count:
        fix = f"give 1 to {count}" if count else "leave the round out"
        raise BadInputError(f"{run.path} has no round {number}; {fix}")
    return run.best if number == count else kept_policy(run, number)


def begin_round(run: Run, new: Round) -> None:
    """Keep the last round's policy and start a new round. A round with no training is replaced."""
    rounds, now = read_rounds(run), run.metric_count
    if rounds and (last := rounds.pop()) and (_has_policy(last, now) or new.restores):
        kept_policy(run, len(rounds) + 1).parent.mkdir(exist_ok=True)
        write_atomically(kept_policy(run, len(rounds) + 1), run.best.read_bytes())
        is_current = last.measured_at == now
        rounds.append(last if is_current else replace(last, measured_at=None, result=None))
    write_rounds(run, [*rounds, replace(new, from_metric=now)])


def unmeasured_round(run: Run) -> int | None:
    """Return the latest round whose policy has not been measured."""
    rounds, now = read_rounds(run), run.metric_count
    if rounds and _has_policy(rounds[-1], now) and rounds[-1].measured_at != now:
        return len(rounds)
    waiting = [number for number, each in enumerate(rounds[:-1], 1) if each.measured_at is None]
    return max(waiting, default=None)


def _has_policy(last: Round, metric_count: int) -> bool:
    return last.from_metric < metric_count or last.restores is not None


def kept_policy(run: Run, number: int) -> Path:
    return run.path / "rounds" / f"{number}.safetensors"
