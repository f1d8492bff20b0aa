"""WAPPO (Roy and Konidaris, 2021): PPO in the source, with features that hide the variant."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from p3o_trainer.algos.ppo import PPO, Batch, PPOLearner
from p3o_trainer.algos.stage import Count, Learner, Materials, Positive
from p3o_trainer.nets.images import to_floats
from p3o_trainer.nets.policy import convolve


class WAPPO(PPO, frozen=True, kw_only=True):
    """It takes its target frames from the demonstrations, and ignores their actions."""

    in_source: bool = True
    render_noise: bool = True
    confusion_weight: float = 3.0
    critic_steps: Count = 5
    """Critic steps per policy step."""
    critic_rate: Positive = 5e-4
    critic_clip: float = 0.01
    critic_minibatch_size: Count = 64

    def start(self, materials: Materials) -> Learner:
        return WAPPOLearner(self, materials)


class WassersteinCritic(nn.Module):
    """Return a critic. Clipped weights make it Lipschitz, as the Wasserstein loss requires."""

    def __init__(self, inputs: int, clip: float) -> None:
        super().__init__()
        self.clip, self.layers = clip, nn.Sequential()
        for before, after in pairwise((inputs, 64, 64)):
            self.layers += nn.Sequential(nn.Linear(before, after), nn.LeakyReLU())
        self.layers.append(nn.Linear(64, 1))

    def gap(self, source: Tensor, target: Tensor) -> Tensor:
        ratings: Tensor = self.layers(torch.cat([source, target]))
        return ratings[: len(source)].mean() - ratings[len(source) :].mean()

    def widen_gap(self, source: Tensor, target: Tensor, optimiser: torch.optim.Optimizer) -> None:
        optimiser.zero_grad()
        torch.autograd.backward(-self.gap(source.detach(), target.detach()))
        optimiser.step()
        for weight in self.parameters():
            weight.data.clamp_(-self.clip, self.clip)


class WAPPOLearner(PPOLearner):
    stage: WAPPO

    def __init__(self, stage: WAPPO, materials: Materials) -> None:
        super().__init__(stage, materials)
        agent, self.target_images = self.agent, materials.demonstrations.images
        self.convolutions = agent.get_submodule("policy.encoder.convolutions")
        width = self._features(self.target_images[:1]).shape[1]
        self.extras["critic"] = self.critic = WassersteinCritic(width, stage.critic_clip)
        self.critic.to(agent.device)
        self.optimisers.append(torch.optim.RMSprop(self.critic.parameters(), stage.critic_rate))

    def loss(self, batch: Batch) -> Tensor:
        count = self.stage.critic_minibatch_size
        source = self._features(batch.percepts[0][:count])
        target = self._features(
            self.target_images[torch.randint(len(self.target_images), (count,))]
        )
        for _ in range(self.stage.critic_steps):
            self.critic.widen_gap(source, target, self.optimisers[-1])
        return super().loss(batch) + self.stage.confusion_weight * self.critic.gap(source, target)

    def _features(self, images: Tensor) -> Tensor:
        return convolve(self.convolutions, to_floats(images))
