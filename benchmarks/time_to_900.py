"""Learning CarRacing from nothing within a time limit, by `p3o pretrain` and by Stable-Baselines3.

    python -m benchmarks.time_to_900 p3o --seconds 20
    python -m benchmarks.time_to_900 sb3 --seconds 600

Both train in env0 on the batched simulator. Their last policies are then scored on test tracks,
on Gymnasium's engine. Stable-Baselines3 has the settings that RL Zoo gives PPO for CarRacing.
"""

import json
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import fmean, median

import numpy as np
import tyro

from benchmarks.launching import launch
from p3o_teleop.spec import TRAINING_SEEDS

VARIANT = "env0"


def p3o(
    seconds: float = 20,
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4),
    tracks: int = 20,
    checkout: Path | None = None,
) -> None:
    """Train with `p3o pretrain --seconds`. `checkout` is a folder with another version."""
    checkout, scores = checkout and checkout.absolute(), []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        command = "pretrain", "--variant", VARIANT, "--seconds", seconds
        runs = [launch(*command, "--seed", s, "--out", s, checkout=checkout) for s in seeds]
        for seed, run in zip(seeds, runs, strict=True):
            result = json.loads(launch("eval", f"./{seed}", "--tracks", tracks, "--json").output)
            scores.append(result["mean"])
            text = f"{result['mean']:.0f} ± {result['ci95']:.0f} after {run.seconds:.1f} s"
            print(f"seed {seed}: {text}", flush=True)
    print(f"median {median(scores):.0f}")


def sb3(seconds: float = 600, seed: int = 0, tracks: int = 20) -> None:
    """Train with Stable-Baselines3 on one thread, until an update ends beyond the CPU seconds."""
    import torch
    from stable_baselines3.common.callbacks import ConvertCallback

    from benchmarks.zoo import DECISIONS, ZooPolicy, make_model
    from p3o_trainer import evaluate

    torch.set_num_threads(1)
    started = time.process_time()  # Its imports are not counted, though ours are.
    model = make_model(VARIANT, TRAINING_SEEDS[seed])

    def has_time(variables, _):
        if variables["n_steps"] > 0:
            return True
        recent = fmean([episode["r"] for episode in model.ep_info_buffer][-8:] or [np.nan])
        spent = time.process_time() - started
        print(f"{spent:.0f} s, {model.num_timesteps:,} decisions: {recent:.0f}", flush=True)
        return spent < seconds

    model.learn(DECISIONS, ConvertCallback(has_time))
    spent = time.process_time() - started
    result = evaluate(ZooPolicy(model), VARIANT, tracks, show_progress=False)
    print(f"{result.mean:.0f} ± {result.ci95:.0f} after {spent:.0f} s")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"p3o": p3o, "sb3": sb3}, description=__doc__)
