"""Tables that compare policies, or the rounds of runs, on the same tracks."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict

from p3o_datasets.commands.inspection import report_rows
from p3o_teleop.envs.target import ENGINE_NAMES
from p3o_teleop.protocol.messages import Round
from p3o_teleop.utils.console import count
from p3o_teleop.utils.plugins import is_plugin
from p3o_trainer.evaluation.scoring import Evaluation, evaluate, target_of
from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.policy_files import needs_code, read_policy
from p3o_trainer.rounds import read_rounds, round_policy
from p3o_trainer.runs import Run


def compare_policies(
    policies: Sequence[str], variant: str | None, *, json: bool, **options: Any
) -> None:
    """Print each policy's score, and its difference from the first one's, track by track."""
    with redirect_stdout(sys.stderr):
        # Every policy is loaded first, so that a wrong name is refused at once.
        source, method = options.pop("source"), options["method"]
        coded = (
            [each for each in policies if not is_plugin(each) and needs_code(read_policy(each))]
            if is_plugin(source)
            else []
        )
        sources = {each: source if each in (coded or policies) else None for each in policies}
        target = target_of(policies[0], variant, sources[policies[0]], method)
        for policy in policies[1:]:
            target_of(policy, target, sources[policy], method)
        results = [evaluate(each, target, source=sources[each], **options) for each in policies]
    documents = []
    rows: list[dict[str, str | None]] = []
    for policy, result in zip(policies, results, strict=True):
        gain = summarise(np.subtract(result.scores, results[0].scores))
        documents.append({"policy": policy, **asdict(result), "difference": gain})
        difference = _with_interval(gain, "+") if rows else None
        rows.append({"policy": policy, **_cells(result), "difference": difference})
    name = target.variant.name
    footer = f"In {name}. {_footer(results[0], options['engine'])}"
    report_rows({"variant": name, "policies": documents}, rows, footer, csv=False, json=json)


def report_rounds(paths: Sequence[Path], *, json: bool, **options: Any) -> None:
    """Score the policy of every round of each run, and print the rounds as a table."""
    documents: list[dict[str, object]] = []
    rows = []
    for run in [Run.open(path) for path in paths]:
        rounds, before = read_rounds(run), None
        for number, each in enumerate(rounds or [Round()], 1):
            with redirect_stdout(sys.stderr):
                result = evaluate(round_policy(run, number) if rounds else run.best, **options)
            row = {
                "run": str(run.path),
                "round": number,
                "change": each.change_from(before) if rounds else None,
                "human_seconds": round(each.seconds, 1) if rounds else None,
                "takeovers": each.takeovers_since(before) if rounds else None,
            }
            documents.append(row | {"takeover_seconds": each.takeover_seconds} | asdict(result))
            rows.append({key: row[key] for key in list(row)[len(paths) == 1 :]} | _cells(result))
            before = each
    footer = _footer(result, options["engine"])
    report_rows({"rounds": documents}, rows, footer, csv=False, json=json)  # type: ignore[arg-type]


def _cells(result: Evaluation) -> dict[str, str | None]:
    laps = None if result.laps_finished is None else f"{result.laps_finished:.0%}"
    return {"laps_finished": laps, "score": _with_interval(result)}


def _with_interval(scores: Scores, sign: str = "") -> str:
    return f"{scores.mean:{sign}z.0f}" + ("" if scores.ci95 is None else f" ± {scores.ci95:.0f}")


def _footer(result: Evaluation, engine: str) -> str:
    tracks = count(len(result.scores), "test track" if result.unseen else "track")
    return f"Means and 95% intervals over the same {tracks}, on {ENGINE_NAMES[engine]}." + (
        "" if result.unseen else " They are not all test tracks, so a run may have seen them."
    )
