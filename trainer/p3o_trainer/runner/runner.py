"""Takes a run through its method's stages, a slice at a time: scoring, logging and saving."""

import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from msgspec.structs import replace

from p3o_datasets import Episode
from p3o_teleop.errors import BadInputError, P3OError, TooLowError
from p3o_teleop.protocol.messages import Metric
from p3o_teleop.utils.files import write_atomically
from p3o_teleop.variants import Variant
from p3o_trainer.algos.stage import Learner, Stage
from p3o_trainer.config import RunConfig
from p3o_trainer.data import NO_DEMONSTRATIONS, DemonstrationLoader, select
from p3o_trainer.envs.materials import Worlds
from p3o_trainer.evaluation.statistics import Scores, summarise
from p3o_trainer.methods import method_of
from p3o_trainer.policy_files import PolicyLike, Tensors, encode_policy, load_agent, unpack
from p3o_trainer.runner import checkpoint
from p3o_trainer.runner.budget import Budget
from p3o_trainer.runner.creation import create_run
from p3o_trainer.runner.devices import choose_device, suited_to
from p3o_trainer.runner.logger import Board
from p3o_trainer.runs import Run, Snapshot

SLICE_SECONDS = 0.6
CHECKPOINT_SECONDS = 5.0
LEAST_GAIN = 2.0
"""A better score renews a stage's patience only if it is better by this much."""


class Runner:
    def __init__(self, run: Run) -> None:
        device = choose_device(run.config.device)
        self.run, self.method = run, suited_to(device, method_of(run.config), run.config)
        self._lock = FileLock(run.lock, timeout=1, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise BadInputError(f"{run.path} is being trained; stop that trainer first") from None
        self.agent, best = load_agent(run.best, run.config.source_code)
        self.best_score = best.score
        self.agent.to(device)
        self._restored: Tensors
        self.state, self._restored = checkpoint.load_checkpoint(run.checkpoint, self.agent)
        for logged in run.metrics(-1):  # what was spent after the checkpoint stays spent
            spent = self.state.spent
            spent.seconds = max(spent.seconds, logged.seconds)
            spent.frames = max(spent.frames, logged.target_frames)
        self.budget = Budget(run.config, self.method, self.agent.config.repeat)
        source = load_agent(run.source, run.config.source_code)
        self._worlds = Worlds(self.agent, run.variant, source, self.state.spent)
        self._reader = DemonstrationLoader(self.agent.config, device)
        self._demonstrations = NO_DEMONSTRATIONS
        self._learner: Learner | None = None
        self._board = Board(run.path / "tensorboard")
        self._clock = self._saved_at = time.perf_counter()

    @classmethod
    def create(
        cls, path: Path, variant: Variant, config: RunConfig, source: PolicyLike | bytes = "source"
    ) -> Self:
        return cls(create_run(path, variant, config, source))

    @classmethod
    def resume(cls, path: Path) -> Self:
        return cls(Run.open(path))

    @property
    def position(self) -> checkpoint.TrainState:
        return self.state

    @property
    def done(self) -> bool:
        """There is nothing to do until it is taught more."""
        untaught = self.method.needs_demonstrations and not len(self._demonstrations.images)
        return untaught or self.state.stage == len(self.method.stages)

    @property
    def stage(self) -> str:
        stages = self.method.stages[: self.state.stage + 1]
        return stages[-1].name if stages else "source"

    @property
    def progress(self) -> float:
        """Of the present stage."""
        if self.done or self.state.stage < 0:
            return float(self.done)
        return self.budget.progress(self.method.stages[self.state.stage], self.state)

    def set_demonstrations(self, episodes: Iterable[Episode]) -> None:
        """Learn from just these. If they are new, the stages start again from the best policy."""
        if not self.method.needs_demonstrations:
            return
        self._clock = time.perf_counter()
        run, state = self.run, self.state
        chosen, self._demonstrations = self._reader.read(select(episodes, run.config.only))
        if not chosen:
            return
        used, snapshots = tuple(each.used for each in chosen), run.record.snapshots
        if not snapshots or set(used) != set(snapshots[-1].episodes):
            self.budget.require_room(sum(each.frames for each in chosen))
            snapshots = (*snapshots, Snapshot(run.metric_count, used))
            run.write(replace(run.record, snapshots=snapshots))
        if state.snapshots < len(snapshots):
            seen = {old.episode for past in snapshots[: state.snapshots] for old in past.episodes}
            state.spent.frames += sum(each.frames for each in chosen if each.episode.id not in seen)
            state.snapshots = len(snapshots)
            if state.stage == len(self.method.stages):
                state.seconds_renewed_at = state.spent_before_stage.seconds
            if state.stage >= 0:
                self._enter(0)
        self._tick()
        self._require_success()

    def step(self) -> None:
        """Work for under a second or so."""
        if self.done:
            return
        self._clock = time.perf_counter()
        if self.state.stage < 0:
            self._log(scores=self._score())
            self._enter(0)
        else:
            self._train(self.method.stages[self.state.stage])
        if self.done or time.perf_counter() - self._saved_at > CHECKPOINT_SECONDS:
            self.save()
        self._tick()
        self._require_success()

    def save(self) -> None:
        # Until a resumed stage starts, only the old checkpoint has its optimiser.
        if self.agent.is_finite() and not (self._restored and self.state.updates):
            checkpoint.save_checkpoint(self.run.checkpoint, self.state, self.agent, self._learner)
        self._saved_at = time.perf_counter()

    def close(self) -> None:
        try:
            self.save()
        finally:
            self._board.close()
            self._lock.release()

    def _train(self, stage: Stage) -> None:
        state, started, losses = self.state, time.perf_counter(), []
        if not state.updates and (self.best_score or 0) >= stage.needed_below:
            self._enter(state.stage + 1)
            return
        is_due = False
        while self.progress < 1 and not is_due and time.perf_counter() - started < SLICE_SECONDS:
            learner = self._learner or self._start(stage)
            self._tick()
            losses.append(learner.update(min(self.progress, 1)))
            self.budget.update_seconds = self._tick()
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
            snapshot = encode_policy(self.agent, self.run.variant)
            write_atomically(self.run.latest, snapshot, durable=False)
            scores = self._score() if is_due or is_over else None
            self._log(scores, sum(losses) / len(losses) if losses else None, rate)
        if is_over or (is_due and self.progress >= 1):
            self._enter(state.stage + 1)

    def _start(self, stage: Stage) -> Learner:
        state = self.state
        seed = [self.run.config.seed, state.snapshots, state.stage, state.updates]
        self.agent.requires_grad_(False)
        self._learner = stage.start(self._worlds.materials(self._demonstrations, seed))
        if state.updates:
            checkpoint.restore(self.agent, self._learner, self._restored)
        self._restored = {}
        return self._learner

    def _enter(self, stage: int) -> None:
        """Each stage starts from the best policy so far."""
        state = self.state
        state.stage, state.spent_before_stage = stage, replace(state.spent)
        state.updates = state.updates_scored = state.scores = state.last_gain = 0
        self._learner, self._restored = None, {}
        best = self.run.best.read_bytes()
        self.agent.load_state_dict(unpack(best)[0])
        write_atomically(self.run.latest, best, durable=False)

    def _score(self) -> Scores:
        self._tick()
        state = self.state
        scores = summarise(self._worlds.score(self.budget.tracks, self.method.scores_in_source))
        self.budget.scoring_seconds = max(self.budget.scoring_seconds / 2, self._tick())
        state.scores, state.updates_scored = state.scores + 1, state.updates
        gain = math.inf if self.best_score is None else scores.mean - self.best_score
        if gain >= LEAST_GAIN:
            state.last_gain = state.scores
        if gain > 0 or self.method.scores_in_source:
            self.best_score = scores.mean
            write_atomically(
                self.run.best, encode_policy(self.agent, self.run.variant, scores.mean)
            )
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
            worst_tracks=self._worlds.worst_tracks(),
        )
        self.run.log(metric)
        self._board.log(metric)

    def _tick(self) -> float:
        """Charge the run with the time since the last tick, and return that time."""
        last, self._clock = self._clock, time.perf_counter()
        self.state.spent.seconds += self._clock - last
        return self._clock - last

    def _require_success(self) -> None:
        if self.done and self.best_score is not None and self.best_score < self.method.fails_below:
            limited = self.run.config.seconds or self.run.config.frames
            raise TooLowError(
                f"training failed: the best score in {self.run.variant.name} is "
                f"{self.best_score:.0f}; check that the road can be told from the ground"
                + (", or allow more --seconds or --frames" if limited else "")
            )
