"""SIGKILL a recorder, a trainer and a labeller at random moments, and account for everything."""

import random
import subprocess
import time
from collections import Counter

from benchmarks.faults.rig import VARIANT, Trainer, Victim, contents, kill, lap, wait_for
from benchmarks.faults.victims import ENDLESS
from p3o_datasets import create_store, open_store
from p3o_recorder.link import open_link
from p3o_teleop.utils.processes import P3O
from p3o_trainer import load_policy
from p3o_trainer.runs import Run

LONG = {"rounds": 5, "recorder": 11, "drive": 7, "labeller": 12, "trainer": 10}
SHORT = {"rounds": 1, "recorder": 1, "drive": 0, "labeller": 2, "trainer": 1}
LOSS_SECONDS = 0.1


class Trial:
    """While any of them is killed, the trainer and a recorder of brief laps are at work."""

    def __init__(self, folder, seed, trainer):
        self.folder, self.random, self.trainer = folder, random.Random(seed), trainer
        self.store = folder / "store"
        create_store(self.store).add(lap())
        self.edits = Counter()
        self.episodes = {}
        self.worst_loss = 0.0
        self.figures = Counter()
        self.recorder = self._record()

    def kill_recorder(self):
        self._let_run(self.recorder, 3)
        self.settle_recording(self.recorder)
        self.recorder = self._record()

    def kill_drive(self):
        """A second recorder in the same store: the real command, paced or flat out."""
        options = ["--store", self.store, "--trainer", "none", "--laps", 1000]
        victim = Victim(self.folder, "drive", *options, *self.random.choice([[], ["--realtime"]]))
        self._let_run(victim, 4)
        self.settle_recording(victim)

    def kill_labeller(self):
        victim = Victim(self.folder, "label", self.store)
        victim.await_work()
        time.sleep(self.random.uniform(0, 0.3))
        _, events = victim.kill()
        self.edits.update(episode for _, kind, episode in events if kind == "edited")
        saved = Counter({each.id: int(each.labels.note or 0) for each in open_store(self.store)})
        _, last_kind, last_episode = events[-1]
        in_flight = Counter([last_episode] if last_kind == "editing" else [])
        assert saved in (self.edits, self.edits + in_flight), "a label was lost or doubled"
        self.figures["kills inside an edit"] += bool(in_flight)
        self.edits = saved

    def kill_trainer(self):
        """Mostly while it trains. Half the time its children are left to file by themselves."""
        if not self.figures["trainer kills"] or self.random.random() < 0.7:
            points = self._curve()
            wait_for(
                lambda: self._curve() not in (points, points[: len(self._curve())]), "training"
            )
            self.figures["kills while training"] += 1
        time.sleep(self.random.uniform(0, 2.5))
        assert self.trainer.process.poll() is None, self.trainer.log
        kill(self.trainer.process, with_children=self.random.random() < 0.5)
        self._check_runs()
        self.trainer.start()

    def settle_recording(self, victim):
        killed_at, events = victim.kill()
        store = open_store(self.store)
        assert not store.damaged, store.damaged
        found = {episode.id: episode.info for episode in store.everything()}
        assert self.episodes.items() <= found.items(), "an episode was lost or changed"
        self.episodes = found
        ended = {episode for _, kind, episode, _ in events if kind == "end"}
        for at, kind, episode, value in events:
            info = found.get(episode)
            kept = info and (info.frames >= value if kind == "frame" else info.ending == value)
            if not kept:
                self.worst_loss = max(self.worst_loss, killed_at - at)
        cut_short = {event[2] for event in events} & found.keys() - ended
        assert all(found[episode].ending == "interrupted" for episode in cut_short)
        self.figures["laps recovered"] += len(cut_short)

    def settle(self):
        """With nothing being killed any more, the trainer must end up with just what was made."""
        with open_link(self.trainer.address) as link:
            link.train_on(self.store, VARIANT, ENDLESS)
            wait_for(lambda: link.synced, "the last laps to arrive")
        (copy,) = self.trainer.stores()
        assert contents(copy) == contents(self.store)
        assert len(self.trainer.runs()) == 1, "a job did not come back to its run"
        self._check_runs()
        verified = subprocess.run([*P3O, "data", "verify", self.store], capture_output=True)
        assert verified.returncode == 0, verified
        assert "Traceback" not in self.trainer.log, self.trainer.log
        return self.figures + Counter(episodes=len(self.episodes), edits=self.edits.total())

    def _record(self):
        return Victim(self.folder, "record", self.store, self.trainer.address)

    def _let_run(self, victim, seconds):
        if self.random.random() < 0.85:
            victim.await_work()
        time.sleep(self.random.uniform(0, seconds))

    def _curve(self):
        return [metric for run in self.trainer.runs() for metric in Run.open(run).metrics()]

    def _check_runs(self):
        for path in self.trainer.runs():
            run = Run.open(path)
            load_policy(run.best), load_policy(run.latest)
            indices = [metric.index for metric in run.metrics()]
            assert indices == list(range(len(indices))), "the curve has a gap or a repeat"


def run_round(folder, seed, kills):
    with Trainer(folder / "trainer") as trainer:
        trial = Trial(folder, seed, trainer)
        order = list(Counter(kills).elements())
        trial.random.shuffle(order)
        try:
            for victim in order:
                getattr(trial, f"kill_{victim}")()
                trial.figures[f"{victim} kills"] += 1
            trial.settle_recording(trial.recorder)
        finally:
            trial.recorder.process.kill()
        return trial.settle(), trial.worst_loss


def run(folder, seed, rounds, **kills):
    """Each round has a new store and trainer, and this many kills of each kind."""
    results = [run_round(folder / f"{each}", f"{seed}-{each}", kills) for each in range(rounds)]
    counts, losses = zip(*results, strict=True)
    figures = dict(sum(counts, Counter())) | {"most driving lost, s": round(max(losses), 3)}
    assert max(losses) <= LOSS_SECONDS, figures
    return figures
