"""Scores the agent on the selection tracks, and keeps the best policy."""

import math
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from p3o_teleop.envs.target import Target, load_target
from p3o_teleop.spec import SELECTION_SEEDS
from p3o_teleop.utils.files import write_atomically
from p3o_trainer.algos.stage import Fit, Stage
from p3o_trainer.envs.vector import Monitor, score_batch
from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.methods import Method
from p3o_trainer.nets.agent import Agent
from p3o_trainer.policy_files import Saved, encode_policy, unpack
from p3o_trainer.runner.budget import TrainState
from p3o_trainer.runs import Run

STALL_FRAMES = 100
"""On a selection track, a car that finds no new tile for this long is not simulated further."""
MIN_GAIN = 2.0
"""A score must improve by this much to renew a stage's patience."""
_FEW_TRACKS = 8


class Selector:
    def __init__(
        self, run: Run, method: Method, best: Saved, source: Saved, target: Target, monitor: Monitor
    ) -> None:
        self._run, self._agent, self.best_score = run, best.agent, best.header.score
        self._in_source, self._only_imitates = method.scores_in_source, method.only_imitates
        self.target = load_target(source.header.variant) if self._in_source else target
        self._fails_below = method.fails_below
        self._monitor = None if self._in_source else monitor

    def score(self, tracks: int, state: TrainState, fit: Fit | None = None) -> Scores:
        """Score the agent, and save it as the best policy if it is.

        Scoring takes seconds, so an agent with a good fit replaces a failing policy meanwhile.
        """
        failing = None
        if fit and not fit.problem and (self.best_score or 0) < self._fails_below:
            failing = self._run.best.read_bytes()
            write_atomically(self._run.best, encode_policy(self._agent, self._run.variant))
        seeds = SELECTION_SEEDS[:tracks]
        result = score_batch(
            self._agent,
            self.target,
            seeds,
            STALL_FRAMES,
            self._monitor,
            to_finish=self._only_imitates,
        )
        scores = summarise(result.scores)
        if self._only_imitates:
            state.laps_finished = float(result.finished.mean())
        state.scores, state.updates_scored = state.scores + 1, state.updates
        gain = math.inf if self.best_score is None else scores.mean - self.best_score
        state.standard_reward = result.standard_reward
        if self.target.variant.environment:
            gain -= self._standard_error(result.scores, state.best_scores)
        if gain >= MIN_GAIN:
            state.last_gain = state.scores
        if gain > 0 or self._in_source or self._only_imitates:
            self.best_score, state.best_scores = scores.mean, result.scores.tolist()
            policy = encode_policy(self._agent, self._run.variant, scores.mean)
            write_atomically(self._run.best, policy)
        elif failing:
            write_atomically(self._run.best, failing)
        return scores

    def score_untrained(self, tracks: int, state: TrainState) -> Scores:
        """Score as `score` does, but on only a few tracks if the agent fails on those."""
        if tracks > 4 * _FEW_TRACKS:
            if (scores := self.score(_FEW_TRACKS, state)).mean < self._fails_below:
                return scores
            self.best_score = None
        return self.score(tracks, state)

    def _standard_error(self, scores: NDArray[np.float64], best: list[float]) -> float:
        """Return the error of the gain over the best policy. A smaller gain is mostly luck."""
        # After a kill, the checkpoint may predate the best policy.
        if (
            len(best) != len(scores)
            or len(best) < 2
            or abs(fmean(best) - (self.best_score or 0)) > 1e-3
        ):
            return 0.0
        return float((scores - best).std(ddof=1) / math.sqrt(len(best)))

    def keep_unscored(self, fit: Fit | None, stage: Stage, state: TrainState) -> None:
        """Offline, keep the agent unless its fit is poor and something was kept before it."""
        is_retry = math.isfinite(stage.needed_below_fit) and not state.problem
        if is_retry and fit is not None and state.fit is not None and fit.value < state.fit:
            return
        is_poor = fit is not None and fit.problem is not None
        if not is_poor or (state.fit is None and state.problem is None):
            write_atomically(self._run.best, encode_policy(self._agent, self._run.variant))
        if fit is not None and is_poor:
            state.problem = state.problem or fit.problem
        elif fit is not None:
            state.fit, state.problem = fit.value, None

    def discard_best(self, untrained: Agent) -> None:
        """Go back to the untrained policy. A trained one is set aside, not deleted."""
        old, new = self._run.best.read_bytes(), encode_policy(untrained, self._run.variant)
        old_weights, new_weights = unpack(old)[0], unpack(new)[0]
        if not all(weight.equal(new_weights[name]) for name, weight in old_weights.items()):
            write_atomically(self._run.previous, old)
        write_atomically(self._run.best, new)
        self.best_score = None

    def restore_best(self) -> None:
        best = self._run.best.read_bytes()
        self._agent.load_weights(unpack(best)[0])
        write_atomically(self._run.latest, best, durable=False)
