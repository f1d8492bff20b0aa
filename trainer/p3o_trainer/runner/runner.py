"""Takes a run through its method's stages, a slice of work at a time."""

import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from p3o_datasets import Episode
from p3o_teleop.envs.target import load_target
from p3o_teleop.errors import BadInputError, P3OError, TooLowError
from p3o_teleop.protocol.messages import Metric
from p3o_teleop.utils.files import write_atomically
from p3o_teleop.variants import Variant
from p3o_trainer.algos.stage import Learner, Stage
from p3o_trainer.config import RunConfig
from p3o_trainer.data import NO_DEMONSTRATIONS, DemonstrationLoader, select
from p3o_trainer.envs.vector import Monitor, make_materials
from p3o_trainer.evaluation.statistics import Scores
from p3o_trainer.methods import method_of
from p3o_trainer.policy_files import PolicyLike, encode_policy, load_agent
from p3o_trainer.runner.budget import Budget, TrainState
from p3o_trainer.runner.checkpoint import Checkpoint
from p3o_trainer.runner.creation import create_run
from p3o_trainer.runner.devices import choose_device, suited_to
from p3o_trainer.runner.logger import Logger
from p3o_trainer.runner.selection import Selector
from p3o_trainer.runs import Run

SLICE_SECONDS = 0.6


class Runner:
    """Call `set_demonstrations`, then `step` until `done`, then `close`."""

    def __init__(self, run: Run) -> None:
        device = choose_device(run.config.device)
        self.run, self.method = run, suited_to(device, method_of(run.config), run.config)
        self._lock = FileLock(run.lock, timeout=1, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise BadInputError(f"{run.path} is being trained; stop that trainer first") from None
        best = load_agent(run.best, run.config.source_code)
        self._source = load_agent(run.source, run.config.source_code)
        self.agent = best.agent.to(device)
        self._checkpoint = Checkpoint(run.checkpoint, self.agent)
        self.state = self._checkpoint.load()
        for logged in run.metrics(-1):  # What was spent after the checkpoint stays spent.
            spent = self.state.spent
            spent.seconds = max(spent.seconds, logged.seconds)
            spent.frames = max(spent.frames, logged.target_frames)
        self.budget = Budget(run.config, self.method, self.agent.config.repeat)
        self._monitor = Monitor()
        self._selector = Selector(run, self.method, best, self._source, self._monitor)
        self._loader = DemonstrationLoader(self.agent.config, device)
        self._demonstrations = NO_DEMONSTRATIONS
        self._learner: Learner | None = None
        self._logger = Logger(run)
        self._clock = time.perf_counter()

    @classmethod
    def create(
        cls, path: Path, variant: Variant, config: RunConfig, source: PolicyLike | bytes = "source"
    ) -> Self:
        return cls(create_run(path, variant, config, source))

    @classmethod
    def resume(cls, path: Path) -> Self:
        return cls(Run.open(path))

    @property
    def position(self) -> TrainState:
        return self.state

    @property
    def best_score(self) -> float | None:
        return self._selector.best_score

    @property
    def done(self) -> bool:
        """Whether there is nothing to do until the demonstrations change."""
        waiting = self.method.needs_demonstrations and not len(self._demonstrations.images)
        return waiting or self.state.stage == len(self.method.stages)

    @property
    def stage(self) -> str:
        stages = self.method.stages[: self.state.stage + 1]
        return stages[-1].name if stages else "source"

    @property
    def progress(self) -> float:
        """The share of the current stage that is over."""
        if self.done or self.state.stage < 0:
            return float(self.done)
        return self.budget.progress(self.method.stages[self.state.stage], self.state)

    def set_demonstrations(self, episodes: Iterable[Episode]) -> None:
        """Learn from just these. If they are new, the stages start again from the best policy."""
        if not self.method.needs_demonstrations:
            return
        self._clock = time.perf_counter()
        run, state = self.run, self.state
        chosen, self._demonstrations = self._loader.read(select(episodes, run.config.only))
        if not chosen:
            return
        if not run.is_latest_snapshot(used := tuple(each.used for each in chosen)):
            self.budget.require_room(sum(each.frames for each in chosen))
            run.add_snapshot(used)
        if state.snapshots < len(snapshots := run.record.snapshots):
            seen = {old.episode for past in snapshots[: state.snapshots] for old in past.episodes}
            state.spent.frames += sum(each.frames for each in chosen if each.episode.id not in seen)
            state.snapshots = len(snapshots)
            if state.stage == len(self.method.stages):
                state.seconds_renewed_at = state.spent_before_stage.seconds
            if state.stage >= 0:
                self._enter(0)
        self._charge()
        self._require_success()

    def step(self) -> None:
        """Work for about a second at most."""
        if self.done:
            return
        self._clock = time.perf_counter()
        if self.state.stage < 0:
            self._log(self._score())
            self._enter(0)
        else:
            self._train(self.method.stages[self.state.stage])
        if self.done or self._checkpoint.is_due:
            self.save()
        self._charge()
        self._require_success()

    def save(self) -> None:
        self._checkpoint.save(self.state, self._learner)

    def close(self) -> None:
        try:
            self.save()
        finally:
            self._logger.close()
            self._lock.release()

    def _train(self, stage: Stage) -> None:
        state, started, losses = self.state, time.perf_counter(), []
        if not state.updates and (self.best_score or 0) >= stage.needed_below:
            self._enter(state.stage + 1)
            return
        is_due = False
        while self.progress < 1 and not is_due and time.perf_counter() - started < SLICE_SECONDS:
            learner = self._learner or self._start(stage)
            self._charge()
            losses.append(learner.update(min(self.progress, 1)))
            self.budget.update_seconds = self._charge()
            state.updates += 1
            if not (math.isfinite(losses[-1]) and self.agent.is_finite()):
                raise P3OError(
                    f"{stage.name} reached NaN at update {state.updates}, perhaps from too high "
                    f"a rate; the best policy so far is kept in {self.run.path}"
                )
            is_due = self.budget.is_score_due(stage, state.updates)
        is_over = self.progress >= 1
        if losses or (is_over and state.updates > state.updates_scored):
            rate = len(losses) * stage.decisions_per_update / (time.perf_counter() - started)
            latest = encode_policy(self.agent, self.run.variant)
            write_atomically(self.run.latest, latest, durable=False)
            scores = self._score() if is_due or is_over else None
            self._log(scores, sum(losses) / len(losses) if losses else None, rate)
        if is_over or (is_due and self.progress >= 1):
            self._enter(state.stage + 1)

    def _start(self, stage: Stage) -> Learner:
        state, target = self.state, load_target(self.run.variant)
        seed = self.run.config.seed, state.snapshots, state.stage, state.updates
        self.agent.requires_grad_(False)
        learner = stage.start(
            make_materials(
                self.agent, self._demonstrations, target, self._source, self._monitor, seed
            )
        )
        if state.updates:
            self._checkpoint.restore(learner)
        self._learner = learner
        return learner

    def _enter(self, stage: int) -> None:
        """Each stage starts from the best policy so far."""
        self.state.enter(stage)
        self._learner = None
        self._selector.restore_best()

    def _score(self) -> Scores:
        self._charge()
        scores = self._selector.score(self.budget.tracks, self.state)
        self.budget.scoring_seconds = max(self.budget.scoring_seconds / 2, self._charge())
        return scores

    def _log(self, scores: Scores | None, loss: float | None = None, rate: float = 0.0) -> None:
        metric = Metric(
            index=self.run.metric_count,
            stage=self.stage,
            seconds=round(self.state.spent.seconds, 2),
            target_frames=self.state.spent.frames,
            decisions_per_second=round(rate, 1),
            loss=loss,
            score=scores.mean if scores else None,
            ci95=scores.ci95 if scores else None,
            best=self.best_score,
            worst_tracks=self._monitor.worst_tracks(),
        )
        self._logger.log(metric)

    def _charge(self) -> float:
        """Add the frames and seconds since the last call to the totals. Return the seconds."""
        last, self._clock = self._clock, time.perf_counter()
        self.state.spent.seconds += self._clock - last
        self.state.spent.frames += self._monitor.frames
        self._monitor.frames = 0
        return self._clock - last

    def _require_success(self) -> None:
        if self.done and self.best_score is not None and self.best_score < self.method.fails_below:
            limited = self.run.config.seconds or self.run.config.frames
            raise TooLowError(
                f"training failed: the best score in {self.run.variant.name} is "
                f"{self.best_score:.0f}; check that the road can be told from the ground"
                + (", or allow more --seconds or --frames" if limited else "")
            )
