"""An ordinary Stable-Baselines3 script for CarRacing, on the fast simulator.

    python examples/sb3_ppo.py --steps 500000

Only the line that makes the environment, with its import, is specific to this package.
"""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from p3o_teleop.envs.sb3 import make_vec_env


def main(argv: list[str] | None = None) -> PPO:
    parser = argparse.ArgumentParser(description="Train PPO on CarRacing.")
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--n-envs", type=int, default=8)
    parser.add_argument("--n-steps", type=int, default=256, help="steps of each car in a rollout")
    parser.add_argument("--eval-episodes", type=int, default=8)
    args = parser.parse_args(argv)

    # With Gymnasium: env = make_vec_env("CarRacing-v3", n_envs=args.n_envs, seed=20_000)
    env = make_vec_env(n_envs=args.n_envs, seed=20_000)

    env = VecNormalize(VecFrameStack(env, 2), norm_obs=False)
    model = PPO("CnnPolicy", env, n_steps=args.n_steps, n_epochs=4, seed=20_000, verbose=1)
    model.learn(args.steps)
    if args.eval_episodes:
        mean, std = evaluate_policy(model, env, args.eval_episodes)
        print(f"Score: {mean:.0f} ± {std:.0f}")
    return model


if __name__ == "__main__":
    main()
