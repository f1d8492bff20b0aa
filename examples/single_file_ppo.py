"""PPO for CarRacing in one file, in the style of CleanRL, on the fast simulator.

    python examples/single_file_ppo.py --steps 500000

Only the line that makes the environments is specific to this package.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor, nn
from torch.distributions import Categorical

GAMMA, GAE_LAMBDA, CLIP_RANGE = 0.99, 0.95, 0.2
EPOCHS, MINIBATCHES = 3, 8
REWARD_SCALE = 0.1


class Agent(nn.Module):
    def __init__(self, num_actions: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 16, 8, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 10 * 10, 128),
            nn.ReLU(),
        )
        self.actor, self.critic = nn.Linear(128, num_actions), nn.Linear(128, 1)

    def forward(self, frames: Tensor) -> tuple[Categorical, Tensor]:
        features = self.encoder(frames.permute(0, 3, 1, 2) / 127.5 - 1)
        return Categorical(logits=self.actor(features)), self.critic(features)[:, 0]


def main(argv: list[str] | None = None) -> Agent:
    parser = argparse.ArgumentParser(description="Train PPO on CarRacing.")
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--num-envs", type=int, default=16)
    parser.add_argument("--num-steps", type=int, default=128, help="steps of each car in a rollout")
    parser.add_argument("--episode-steps", type=int, default=1000)
    args = parser.parse_args(argv)
    task = {"num_envs": args.num_envs, "continuous": False, "max_episode_steps": args.episode_steps}
    same_step = {"autoreset_mode": AutoresetMode.SAME_STEP}

    # With Gymnasium: envs = gym.make_vec("CarRacing-v3", **task, vector_kwargs=same_step)
    envs = gym.make_vec("p3o_teleop:P3O/CarRacingFast-v0", **task, **same_step)

    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    torch.manual_seed(0)
    agent = Agent(envs.single_action_space.n)
    optimizer = torch.optim.Adam(agent.parameters(), lr=3e-4, eps=1e-5)
    shape = args.num_steps, args.num_envs
    frames = torch.zeros(*shape, *envs.single_observation_space.shape, dtype=torch.uint8)
    actions = torch.zeros(shape, dtype=torch.long)
    log_probs, values, rewards, dones, advantages = torch.zeros(5, *shape)
    observation, _ = envs.reset(seed=20_000)

    for start in range(0, args.steps, args.num_steps * args.num_envs):
        with torch.no_grad():
            for t in range(args.num_steps):
                frames[t] = torch.from_numpy(observation)
                policy, values[t] = agent(frames[t])
                actions[t] = policy.sample()
                log_probs[t] = policy.log_prob(actions[t])
                observation, reward, terminated, truncated, info = envs.step(actions[t].numpy())
                rewards[t] = REWARD_SCALE * torch.from_numpy(reward)
                dones[t] = torch.from_numpy(terminated | truncated)
                for i in np.flatnonzero(truncated & ~terminated):
                    _, final_value = agent(torch.from_numpy(info["final_obs"][i])[None])
                    rewards[t, i] += GAMMA * final_value[0]
                if "episode" in info:
                    score = info["episode"]["r"][info["_episode"]].mean()
                    print(f"step={start + (t + 1) * args.num_envs} return={score:.1f}")

            next_value, advantage = agent(torch.from_numpy(observation))[1], 0
            for t in reversed(range(args.num_steps)):
                discount = GAMMA * (1 - dones[t])
                delta = rewards[t] + discount * next_value - values[t]
                advantages[t] = advantage = delta + discount * GAE_LAMBDA * advantage
                next_value = values[t]

        batch = [x.flatten(0, 1) for x in (frames, actions, log_probs, advantages, values)]
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(batch[0])).chunk(MINIBATCHES):
                frame, action, old_log_prob, advantage, old_value = (x[rows] for x in batch)
                policy, value = agent(frame)
                value_loss = (value - old_value - advantage).square().mean()
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
                ratio = (policy.log_prob(action) - old_log_prob).exp()
                clipped = ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
                policy_loss = -torch.min(ratio * advantage, clipped * advantage).mean()
                optimizer.zero_grad()
                (policy_loss + 0.5 * value_loss - 0.01 * policy.entropy().mean()).backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                optimizer.step()

    envs.close()
    return agent


if __name__ == "__main__":
    main()
