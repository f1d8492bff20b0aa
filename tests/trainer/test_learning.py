"""Each built-in stage learns. The stages are the methods' own, with smaller sizes."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from p3o_teleop.envs.target import load_target
from p3o_teleop.spec import STEER
from p3o_trainer.algos.stage import StepResult
from p3o_trainer.data import DemonstrationLoader, select
from p3o_trainer.envs.vector import Monitor, make_materials, score_batch
from p3o_trainer.methods import METHODS
from p3o_trainer.nets.images import to_floats
from p3o_trainer.nets.policy import convolve
from p3o_trainer.nets.vae import without_dashboard
from p3o_trainer.policy_files import load_agent
from p3o_trainer.runner.checkpoint import untrained_agent

TARGET = load_target("env6")


def materials_for(method, lap):
    source = load_agent("source")
    agent = untrained_agent(METHODS[method], source.agent, 0).requires_grad_(False)
    demonstrations = DemonstrationLoader(agent.config, agent.device).load(select([lap], ()))
    return make_materials(agent, demonstrations, TARGET, source, Monitor(), [0])


def train(stage, materials, updates, **settings):
    learner = replace(stage, **settings).start(materials)
    for update in range(updates):
        learner.update(update / updates)
    return learner


@pytest.mark.parametrize(("method", "updates"), [("bc", 200), ("p3o", 60)])
def test_imitation_gets_a_lost_car_moving_along_the_road(lap, method, updates):
    materials = materials_for(method, lap)

    def score():
        return score_batch(materials.agent, TARGET, range(4), stall_frames=100).scores.mean()

    before = score()
    train(METHODS[method].stages[0], materials, updates, minibatch_size=32)
    assert score() > before + 50


class TurnLeftInTheDark:
    """Rewards steering left on darkened images and right on the others, one decision at a time."""

    def __init__(self, images):
        self.dark = torch.arange(len(images)) % 2 == 0
        self.images = torch.where(self.dark[:, None, None, None], images // 2, images)

    def observe(self):
        return self.images

    def step(self, actions):
        rewards = (torch.where(self.dark, -actions[:, STEER], actions[:, STEER]) > 0).float()
        return StepResult(rewards, torch.ones_like(self.dark), torch.zeros_like(self.dark))


@pytest.mark.parametrize("method", ["p3o-repaint", "p3o"])
def test_step_2_finds_the_rewarded_actions_through_the_frozen_source(lap, method):
    materials = materials_for(method, lap)
    env = TurnLeftInTheDark(materials.source_images(32)[:32])

    def reward():
        return env.step(materials.agent.act(env.observe())).rewards.mean()

    before = reward()
    train(METHODS[method].stages[-1], materials._replace(target=lambda *_: env), 20, num_steps=2)
    assert before < 0.7 < 0.9 < reward()


def test_lusr_learns_codes_from_which_new_images_can_be_rebuilt(lap):
    materials = materials_for("lusr", lap)
    decoder = train(METHODS["lusr"].stages[0], materials, 200, images=32, minibatch_size=4).extras[
        "decoder"
    ]
    scenes = without_dashboard(torch.cat(materials.lusr_images(32)))
    codes = materials.agent.coder(scenes)
    error = (decoder(codes.content, codes.style) - scenes).square().mean()
    assert error < 0.7 * scenes.var(0).mean()  # This is the error of the mean image.


def test_wappo_brings_the_two_variants_features_closer_than_ppo_alone_does(lap):
    def distance(**settings):
        materials = materials_for("wappo", lap)
        small = {"num_envs": 8, "num_steps": 4, "critic_minibatch_size": 32}
        train(METHODS["wappo"].stages[0], materials, 12, **small, **settings)
        source, target = (
            convolve(materials.agent.policy.encoder.convolutions, to_floats(images)).mean(0)
            for images in (materials.source_images(64), materials.demonstrations.images)
        )
        return (source - target).norm()

    assert distance() < 0.9 * distance(confusion_weight=0)


def test_pad_learns_inverse_dynamics_and_adapts_only_the_convolutions(lap):
    materials, (pretraining, adaptation) = materials_for("pad", lap), METHODS["pad"].stages
    agent = materials.agent
    env = train(pretraining, materials, 12, num_envs=8, minibatch_size=32).env
    assert agent.dynamics_loss(*env.sample(32)) < 0.8 * np.log(7 * 3)  # That is a blind guess.
    before = {name: weight.clone() for name, weight in agent.state_dict().items()}
    agent.requires_grad_(False)
    train(adaptation, materials, 2)
    changed = {name for name, each in agent.state_dict().items() if not each.equal(before[name])}
    assert changed == {name for name in before if "convolutions" in name}


def test_domain_randomisation_gives_each_episode_its_own_variant(lap):
    env = train(
        METHODS["randomised"].stages[0], materials_for("randomised", lap), 0, num_envs=4
    ).env
    seen = set(env.simulator.variants)
    for _ in range(20):  # Parked cars stall, and start new episodes.
        env.step(torch.zeros(4, 3))
    seen |= set(env.simulator.variants)
    assert len(seen) == 8 and not any(variant.mirror for variant in seen)
    assert len(env.observe().float().mean((1, 2, 3)).unique()) == 4
