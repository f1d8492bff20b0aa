import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from p3o_trainer.algos.align import sliced_wasserstein
from p3o_trainer.algos.lusr import forward_cycle_loss, reverse_cycle_loss
from p3o_trainer.algos.ppo import clipped_policy_loss, compute_gae
from p3o_trainer.algos.wappo import WassersteinCritic
from p3o_trainer.config import PolicyConfig
from p3o_trainer.evaluation.statistics import student_t, summarise
from p3o_trainer.nets.action_sets import DiscreteActions
from p3o_trainer.nets.images import stack_onto, to_images
from p3o_trainer.nets.vae import CONTENT, Codes


def test_advantages_match_a_case_worked_by_hand():
    rewards, values = torch.tensor([1.0, 2, 3]), torch.tensor([4.0, 2, 6, 8])
    ended = torch.tensor([False, True, False])
    # The errors are 1 + 1 - 4, 2 - 2 and 3 + 4 - 6. Nothing crosses the end after the second.
    assert compute_gae(rewards, values, ended, 0.5, 0.5).tolist() == [-2, 0, 1]
    assert compute_gae(rewards, values, ended & False, 0.5, 0.5).tolist() == [-1.1875, 3.25, 1]


def test_clipping_stops_only_the_gradient_that_would_go_further():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5], requires_grad=True)
    clipped_policy_loss(ratio, torch.tensor([1.0, -1, 1, -1]), 0.2).backward()
    assert ratio.grad.tolist() == [0, 0.25, -0.25, 0]


def test_sliced_wasserstein_ignores_order_and_measures_a_shift():
    torch.manual_seed(0)
    points = torch.randn(100, 3)
    assert sliced_wasserstein(points, points.flip(0)) < 1e-6
    # In three dimensions, a unit vector's mean projection has length 1/2.
    shifted = points + torch.tensor([2.0, 0, 0])
    assert sliced_wasserstein(points, shifted, 4000) == pytest.approx(1, abs=0.03)


def test_lusr_charges_for_content_that_hides_in_the_look_code():
    scenes = torch.tensor([0.0, 2, 10, 12]).view(4, 1, 1, 1)  # two looks, two images of each
    standard = torch.zeros(4, CONTENT), torch.zeros(4, CONTENT)

    def loss(look, content=standard):
        return forward_cycle_loss(
            scenes, Codes(*content, look), lambda _, code: code.view(4, 1, 1, 1), 2, 10.0
        )

    assert loss(torch.tensor([[1.0], [1], [11], [11]])) == pytest.approx(1 / 4 + 1 / 4)
    assert loss(scenes.view(4, 1)) == pytest.approx(0 + 4 / 4)
    away = torch.ones(4, CONTENT), torch.zeros(4, CONTENT)
    assert loss(scenes.view(4, 1), away) == pytest.approx(1 + 2 * 10 * CONTENT / 2)


def test_lusr_charges_for_a_look_that_leaks_into_the_content_code():
    def loss(leak):
        return reverse_cycle_loss(
            torch.tensor([[0.0], [3.0]]),
            encode=lambda image: Codes(image[:, :-1] + leak * image[:, -1:], None, None),
            decode=lambda content, look: torch.cat([content, look], 1),
        )

    assert loss(0) == 0
    assert loss(0.5) == pytest.approx(1.5)


def test_wappos_critic_finds_a_gap_that_grows_with_the_distance():
    def gap(distance):
        torch.manual_seed(0)
        critic, source = WassersteinCritic(4, 0.01), torch.randn(256, 4)
        optimiser = torch.optim.RMSprop(critic.parameters(), 5e-4)
        for _ in range(100):
            critic.widen_gap(source, source + distance, optimiser)
        assert max(weight.abs().max() for weight in critic.parameters()) <= 0.01
        return critic.gap(source, source + distance).item()

    assert gap(0) == pytest.approx(0, abs=1e-7)
    # No network within the clip can rate faster than 0.01³ × 64 × 64 for each unit on each axis.
    assert 0 < gap(10) < 0.01**3 * 64 * 64 * 40
    assert gap(20) / gap(10) == pytest.approx(2, rel=0.15)


@given(st.floats(-0.4, 0.4), st.floats(0, 1))
def test_analog_actions_become_labels_that_do_the_same_on_average(steer, gas):
    torch.manual_seed(0)
    action_set, wanted = DiscreteActions(PolicyConfig()), torch.tensor([steer, gas, 0])
    actions = action_set.to_actions(action_set.to_choices(wanted.expand(4000, 3)))
    actions[:, 0].clamp_(-0.4, 0.4)
    assert torch.allclose(actions.mean(0), wanted, atol=0.03)


def test_an_image_is_the_frames_mean_without_the_score():
    frames = torch.randint(256, (2, 96, 96, 3), dtype=torch.uint8)
    expected = (frames.view(2, 48, 2, 48, 2, 3).sum((2, 4)) + 2) // 4
    expected[:, 42:, :6] = 0
    assert torch.equal(to_images(frames.numpy(), PolicyConfig()), expected.byte())


def test_a_stack_never_holds_images_of_two_episodes():
    stack = None
    for step, first in enumerate([[True, True], [False, False], [False, True]]):
        stack = stack_onto(stack, torch.full((2, 1, 1, 3), step), torch.tensor(first), 2)
    assert stack[:, 0, 0, ::3].tolist() == [[1, 2], [2, 2]]


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (2, 4.303), (19, 2.093), (999, 1.962)])
def test_students_t_matches_its_tables(freedom, t):
    assert student_t(freedom) == pytest.approx(t, abs=1e-3)


def test_an_interval_uses_the_samples_deviation():
    scores = summarise([1, 2, 3])
    assert (scores.mean, scores.std) == (2, 1)
    assert scores.ci95 == pytest.approx(4.303 / math.sqrt(3), abs=1e-3)
