"""Takes a run through its method's stages, a slice of work at a time."""

import io
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Set
from pathlib import Path
from statistics import fmean
from typing import Self

from filelock import FileLock, Timeout
from msgspec.structs import replace
from PIL import Image

from p3o_datasets import DamagedError, Episode
from p3o_teleop.envs.target import Target, TargetLike, load_target
from p3o_teleop.errors import BadInputError, P3OError, TooLowError
from p3o_teleop.protocol.messages import Metric
from p3o_teleop.protocol.options import Device
from p3o_teleop.utils.console import say
from p3o_teleop.utils.files import write_atomically
from p3o_teleop.utils.plugins import is_plugin
from p3o_teleop.variants import Variant
from p3o_trainer.algos.stage import Fit, Learner, NoDataError, Stage
from p3o_trainer.config import RunConfig
from p3o_trainer.data import DemonstrationLoader, Selection, round_of, select
from p3o_trainer.envs.vector import Monitor, make_materials
from p3o_trainer.evaluation.policy import LoadedPolicy
from p3o_trainer.evaluation.statistics import Scores
from p3o_trainer.methods import as_recorded, method_of, stage_of_format_1
from p3o_trainer.policy_files import PolicyLike, Saved, encode_policy, load_agent
from p3o_trainer.rounds import begin_round, read_rounds, round_policy
from p3o_trainer.runner.budget import Budget
from p3o_trainer.runner.checkpoint import Checkpoint, create_run, untrained_agent
from p3o_trainer.runner.devices import choose_device
from p3o_trainer.runner.logger import log_metric
from p3o_trainer.runner.selection import Selector
from p3o_trainer.runs import RUN_FORMAT, Run

SLICE_SECONDS = 0.6


class Runner:
    """Call `set_demonstrations`, then `step` until `done`, then `close`."""

    def __init__(
        self,
        run: Run,
        device: Device | None = None,
        method: str | None = None,
        source: str | None = None,
        targets: Iterable[Target] = (),
    ) -> None:
        """A run never names code to run, so `method` and `source` repeat any FILE.py:NAME, and a
        user's own environment must be among `targets`."""
        self.run, self._config = run, run.config_with_code(method, source)
        self.method = method_of(self._config)
        if run.record.stages is not None:
            self.method = as_recorded(self.method, run.record.stages)
        self._target = load_target(run.variant, targets)
        chosen_device = choose_device(device or run.config.device)
        self._lock = FileLock(run.lock, timeout=1, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise BadInputError(f"{run.path} is being trained; stop that trainer first") from None
        best = self._load_best()
        self._source = load_agent(run.source, self._config.source_code)
        self.agent = best.agent.to(chosen_device)
        self._checkpoint = Checkpoint(run.checkpoint, self.agent)
        self.state = self._checkpoint.load()
        if self.state.format == 1:
            stage = stage_of_format_1(self.method, self.state.stage)
            if stage == 0 and self.method.stages and not self.method.stages[0].resumable:
                self.state.enter(0)
            self.state.stage, self.state.format = stage, RUN_FORMAT
        for logged in run.metrics(-1):  # What was spent after the checkpoint stays spent.
            spent = self.state.spent
            spent.seconds = max(spent.seconds, logged.seconds)
            spent.frames = max(spent.frames, logged.target_frames)
        self.budget = Budget(
            run.config,
            self.method,
            self.agent.config.repeat,
            external=bool(run.variant.environment),
        )
        self._monitor = Monitor()
        self._selector = Selector(run, self.method, best, self._source, self._target, self._monitor)
        self._loader = DemonstrationLoader(
            self.agent.config, chosen_device, rewards=not run.config.offline
        )
        self._chosen: list[Selection] = []
        self._demonstrations = self._loader.load(self._chosen)
        self._learner: Learner | None = None
        self._clock = time.perf_counter()

    @classmethod
    def create(
        cls,
        path: Path,
        variant: TargetLike,
        config: RunConfig,
        source: PolicyLike | bytes = "source",
    ) -> Self:
        target = load_target(variant)
        run = create_run(path, target.variant, config, source)
        code = None if isinstance(source, bytes) else str(source)
        return cls(run, method=config.method, source=config.source_code or code, targets=[target])

    @classmethod
    def resume(
        cls,
        path: Path,
        device: Device | None = None,
        targets: Iterable[Target] = (),
        source: str | None = None,
    ) -> Self:
        return cls(Run.open(path), device, source=source, targets=targets)

    @property
    def best_score(self) -> float | None:
        return self._selector.best_score

    @property
    def done(self) -> bool:
        """Whether there is nothing to do until the demonstrations change."""
        return self.finished or (self.method.needs_demonstrations and not self._chosen)

    @property
    def finished(self) -> bool:
        """Whether every stage is over."""
        return self.state.stage == len(self.method.stages)

    @property
    def scored_in(self) -> Variant:
        """The variant in which `best_score` is measured."""
        return self._selector.target.variant

    @property
    def stage(self) -> str:
        stages = self.method.stages[: self.state.stage + 1]
        return stages[-1].name if stages else "source"

    @property
    def progress(self) -> float:
        """The share of the current stage that is over."""
        if self.done or self.state.stage < 0:
            return float(self.done)
        return self.budget.progress(
            self.method.stages[self.state.stage], self.state, self.best_score
        )

    def load_best(self) -> LoadedPolicy:
        """Load a separate copy of the best policy, on the CPU."""
        method = self._config.method if is_plugin(self._config.method) else None
        return LoadedPolicy(self._load_best(), self._config.source_code, method)

    def set_demonstrations(self, episodes: Iterable[Episode]) -> None:
        """Learn from just these episodes.

        If frames were added, the stages start again from the best policy. If any were withdrawn,
        that policy is discarded too, and the run starts again with a fresh budget.
        """
        if self.method.needs_demonstrations:
            self._clock = time.perf_counter()
            self._use(select(episodes, self.run.config.only))
            self._charge()
        self._require_success()

    def restore_round(self, number: int) -> None:
        """Make an earlier round's policy the best, in a new round. Training then waits for data."""
        file, rounds = round_policy(self.run, number), read_rounds(self.run)
        if number == len(rounds):
            raise BadInputError(f"round {number} is the current one; give an earlier round")
        saved = load_agent(file, self._config.source_code, self.method.agent)
        begin_round(self.run, replace(rounds[-1], restores=number, result=None, measured_at=None))
        write_atomically(self.run.best, file.read_bytes())
        self._selector.best_score = saved.header.score
        self.state.fit = self.state.problem = None
        self.state.is_restored = True
        self._enter(len(self.method.stages))
        self.save()

    def step(self) -> None:
        """Work for about a second at most."""
        if self.done:
            return
        self._clock = time.perf_counter()
        if self.state.stage < 0:
            self._log(self._score() if self.budget.scores else None)
            self._enter(0)
        else:
            try:
                self._train(self.method.stages[self.state.stage])
            except NoDataError as lack:
                if self.method.stages[self.state.stage].needed_below == math.inf:
                    say(f"{self.stage} skips a stage, because {lack}")
                self.state.fit = None
                self._enter(self.state.stage + 1)
            except DamagedError:
                if not (damaged := self._loader.damaged):
                    raise
                for error in damaged.values():
                    say(f"{error}; training continues without it")
                whole = [each for each in self._chosen if each.episode.id not in damaged]
                self._use(whole, damaged.keys())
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
            self._lock.release()

    def _load_best(self) -> Saved:
        return load_agent(self.run.best, self._config.source_code, self.method.agent)

    def _use(self, chosen: list[Selection], damaged: Set[str] = frozenset()) -> None:
        """Record a change of the data, and charge its new episodes to the budget."""
        run, state = self.run, self.state
        if not run.is_latest_snapshot(used := tuple(each.used for each in chosen)):
            self.budget.require_room(sum(each.frames for each in chosen))
            begin_round(run, round_of(chosen))
            run.add_snapshot(used)
        self._chosen, self._demonstrations = chosen, self._loader.load(chosen)
        if state.snapshots >= len(snapshots := run.record.snapshots):
            return
        state.is_restored = False
        taken, state.snapshots = snapshots[: state.snapshots], len(snapshots)
        # A kill may have left snapshots that were trained on, but that the checkpoint predates.
        learned = snapshots[max(len(taken) - 1, 0) : -1]
        if any(past.withdrawn_in(snapshots[-1]) - damaged for past in learned):
            self._start_over()
            taken = ()
        elif state.stage >= 0:
            if self.finished:
                state.seconds_renewed_at = state.spent_before_stage.seconds
            self._enter(0)
        seen = {old.episode for past in taken for old in past.episodes}
        state.spent.frames += sum(each.frames for each in chosen if each.episode.id not in seen)
        self.save()

    def _start_over(self) -> None:
        state, seed = self.state, self.run.config.seed
        self._selector.discard_best(untrained_agent(self.method, self._source.agent, seed))
        state.seconds_renewed_at, state.frames_renewed_at = state.spent.seconds, state.spent.frames
        state.fit = state.problem = None
        self._enter(-1)

    def _train(self, stage: Stage) -> None:
        state, started, losses = self.state, time.perf_counter(), []
        is_met = (self.best_score or 0) >= stage.needed_below
        is_fitted = state.fit is not None and state.fit >= stage.needed_below_fit
        if not state.updates and (is_met or is_fitted):
            self._enter(state.stage + 1)
            return
        is_due, stats = False, defaultdict[str, list[float]](list)
        while self.progress < 1 and not is_due and time.perf_counter() - started < SLICE_SECONDS:
            learner = self._learner or self._start(stage)
            self._charge()
            losses.append(learner.update(min(self.progress, 1)))
            self.budget.update_seconds = self._charge()
            state.updates += 1
            for name, value in learner.stats.items():
                if math.isfinite(value):  # JSON has no NaN.
                    stats[name].append(float(value))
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
            self._save_picture()
            if fit := self._learner.assess() if is_over and self._learner else None:
                stats["fit"] = [fit.value]
            scores = self._score(fit) if self.budget.scores and (is_due or is_over) else None
            if is_over and not self.budget.scores:
                self._selector.keep_unscored(fit, stage, state)
            self._log(scores, fmean(losses) if losses else None, rate, stats)
        if is_over or (is_due and self.progress >= 1):
            self._enter(state.stage + 1)

    def _start(self, stage: Stage) -> Learner:
        state = self.state
        target = None if self.run.config.offline else self._target
        if not stage.resumable:
            state.updates = 0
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

    def _save_picture(self) -> None:
        if self._learner and (picture := self._learner.picture()) is not None:
            Image.fromarray(picture.numpy()).save(file := io.BytesIO(), "PNG")
            write_atomically(self.run.fit_picture, file.getvalue(), durable=False)

    def _enter(self, stage: int) -> None:
        """Each stage starts from the best policy so far."""
        self.state.enter(stage)
        self._learner = None
        self._selector.restore_best()

    def _score(self, fit: Fit | None = None) -> Scores:
        self._charge()
        if self.state.stage < 0:
            scores = self._selector.score_untrained(self.budget.tracks, self.state)
        else:
            scores = self._selector.score(self.budget.tracks, self.state, fit)
        self.budget.scoring_seconds = max(self.budget.scoring_seconds / 2, self._charge())
        return scores

    def _log(
        self,
        scores: Scores | None,
        loss: float | None = None,
        rate: float = 0.0,
        stats: dict[str, list[float]] | None = None,
    ) -> None:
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
            stats={name: fmean(values) for name, values in (stats or {}).items()},
        )
        log_metric(self.run, metric)

    def _charge(self) -> float:
        """Add the frames and seconds since the last call to the totals. Return the seconds."""
        last, self._clock = self._clock, time.perf_counter()
        self.state.spent.seconds += self._clock - last
        self.state.spent.frames += self._monitor.frames
        self._monitor.frames = 0
        return self._clock - last

    def _require_success(self) -> None:
        score, needed = self.best_score, self.method.fails_below
        if self.state.is_restored or self.state.laps_finished >= 0.5:
            return
        if self.finished and self.state.problem:
            raise TooLowError(f"training failed: {self.state.problem}")
        if not self.state.standard_reward:
            return
        if self.finished and self.method.stages and score is not None and score < needed:
            limited = self.run.config.seconds or self.run.config.frames
            raise TooLowError(
                f"training failed: the best score in {self.scored_in.name} is {score:.0f}, "
                f"below {needed:g}; check that the road is visible, "
                + ("record more episodes, " if self.method.needs_demonstrations else "")
                + ("or allow more --seconds or --frames" if limited else "or try another --method")
            )
