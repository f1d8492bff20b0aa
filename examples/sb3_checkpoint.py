"""Make a Stable-Baselines3 checkpoint with RL Zoo's CarRacing network in a few minutes.

    python examples/sb3_checkpoint.py --out model.zip
    p3o eval model.zip:skip=2

RL Zoo trains for hours. This script instead distils the shipped source policy with DAgger, on
stock CarRacing's frames. The input is RL Zoo's: two grey 64×64 frames, and a frame skip of 2.
"""

import argparse

import cv2
import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import GrayscaleObservation, ResizeObservation
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from p3o_teleop.envs.sb3 import make_vec_env
from p3o_trainer import load_policy

CARS, SKIP, MEMORY = 32, 2, 40_000


def untrained_model() -> PPO:
    def make() -> gymnasium.Env:
        env = ResizeObservation(gymnasium.make("CarRacing-v3"), (64, 64))
        return GrayscaleObservation(env, keep_dim=True)

    network = {
        "activation_fn": torch.nn.GELU,
        "net_arch": {"pi": [256], "vf": [256]},
        "log_std_init": -2,
        "ortho_init": False,
    }
    env = VecFrameStack(DummyVecEnv([make]), 2)
    return PPO("CnnPolicy", env, use_sde=True, policy_kwargs=network, seed=0, device="cpu")


def shrink(frames: np.ndarray) -> torch.Tensor:
    """Do what the two wrappers do, to a batch."""
    small = np.stack([cv2.resize(each, (64, 64), interpolation=cv2.INTER_AREA) for each in frames])
    return (torch.tensor(small).float() @ torch.tensor([0.2125, 0.7154, 0.0721])).byte()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Distil the shipped policy into SB3's PPO.")
    parser.add_argument("--out", default="model.zip")
    parser.add_argument("--updates", type=int, default=5000)
    args = parser.parse_args(argv)

    model, source = untrained_model(), load_policy("source")
    student, teacher = model.policy, source.agent
    # The same cars on the same tracks: the teacher sees its own variant, and the student stock.
    envs = [make_vec_env(CARS, seed=20_000, variant=each) for each in ("env1", source.variant)]
    frames, teacher_frames = (env.reset() for env in envs)
    stack = shrink(frames)[:, None].repeat(1, 2, 1, 1)
    inputs, labels = torch.zeros(MEMORY, 2, 64, 64, dtype=torch.uint8), torch.zeros(MEMORY, 3)
    optimiser = torch.optim.Adam(student.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, args.updates + 1)
    scale = torch.tensor([4.0, 1.0, 2.0])  # Steering matters most.

    for update in range(args.updates):
        with torch.no_grad():
            images = teacher.observe(teacher_frames, labels[:CARS], torch.ones(CARS) > 0, None)[0]
            outputs = teacher(teacher.perceive(images))[0]
            steering, pedals = teacher.action_set.steering, teacher.action_set.pedals
            steer = (3 * outputs[:, :-3]).softmax(1) @ steering.clamp(-0.42, 0.42)
            wanted = torch.cat([steer[:, None], (3 * outputs[:, -3:]).softmax(1) @ pedals], 1)
            # The student drives more of the cars as it improves.
            actions, share = wanted.clone(), CARS * update // args.updates + 1
            actions[:share] = student.get_distribution(stack[:share]).mode()
            actions[:, 0] += 0.03 * torch.randn(CARS)
        rows = (update * CARS + torch.arange(CARS)) % MEMORY
        inputs[rows], labels[rows] = stack, wanted
        for _ in range(SKIP):
            applied = actions.numpy().clip([-1, 0, 0], 1)
            frames, teacher_frames = (env.step(applied)[0] for env in envs)
        stack = torch.stack([stack[:, 1], shrink(frames)], 1)

        batch = torch.randint(min((update + 1) * CARS, MEMORY), (64,))
        error = scale * (student.get_distribution(inputs[batch]).mode() - labels[batch])
        optimiser.zero_grad()
        torch.nn.functional.smooth_l1_loss(error, torch.zeros_like(error), beta=0.3).backward()
        optimiser.step()
        schedule.step()
    model.save(args.out)


if __name__ == "__main__":
    main()
