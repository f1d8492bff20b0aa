"""What scripted corrections add to one lap, for cloning and for the repaint prompt's step 1.

In each round the agent drives a new track, and the scripted driver takes the wheel for a second
whenever the car strays or stops. Only the scripted frames are imitated.

    python -m benchmarks.transfer_corrections bc env6
    python -m benchmarks.transfer_corrections p3o-repaint-step1 camouflage
"""

import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from p3o_teleop.envs.laps import nearest_tile
from p3o_teleop.envs.scripted import ScriptedDriver
from p3o_teleop.errors import TooLowError
from p3o_teleop.spec import (
    DRIVING_SEEDS,
    EPISODE_FRAMES,
    FPS,
)
from p3o_teleop.variants import load_variant
from p3o_trainer import evaluate, load_policy
from p3o_trainer.config import RunConfig
from p3o_trainer.evaluation.statistics import summarise
from p3o_trainer.experiments.laps import record, scripted_lap
from p3o_trainer.runner.runner import Runner
from p3o_trainer.threads import use_threads

SEEDS, ROUNDS, TRACKS = 3, 3, 10
STRAYED = 4.0


def corrected_episode(run, variant, track):
    policy, held_until, scripted = load_policy(run), 0, None

    def choose(environment):
        nonlocal held_until, scripted
        frame, pose, action = environment.frame, environment.pose, policy(environment.observe())
        in_trouble = nearest_tile(environment.track, pose)[1] > STRAYED or pose.speed < 5
        if in_trouble and frame >= max(held_until, FPS):
            held_until, scripted = frame + FPS, ScriptedDriver(track + frame)
        if frame < held_until:
            return scripted.act(environment.track, pose), "scripted"
        return action, "agent"

    return record(variant, track, choose, EPISODE_FRAMES)


def score_after_corrections(method, variant, seed, run):
    episodes = [scripted_lap(variant, seed, 0)]
    with closing(Runner.create(run, variant, RunConfig(method, seed=seed))) as runner:
        for round_number in range(ROUNDS + 1):
            if round_number:
                track = DRIVING_SEEDS[500_000 + ROUNDS * seed + round_number]
                episodes.append(corrected_episode(run, variant, track))
            with suppress(TooLowError):  # A low score is a result too.
                runner.set_demonstrations(episodes)
                while not runner.done:
                    runner.step()
    corrected = sum(int(episode.usable().sum()) for episode in episodes[1:])
    return evaluate(run, variant, TRACKS, cores=1).mean, corrected


if __name__ == "__main__":
    use_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        method, variant = sys.argv[1], load_variant(sys.argv[2])
        results = [
            score_after_corrections(method, variant, seed, Path(folder, str(seed)))
            for seed in range(SEEDS)
        ]
    scores = summarise(score for score, _ in results)
    print(
        f"{scores.mean:.0f} ± {scores.ci95:.0f} across seeds; (score, corrected frames): {results}"
    )
