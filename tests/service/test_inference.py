import numpy as np

from p3o_teleop.protocol.messages import Frame
from p3o_trainer import load_policy
from p3o_trainer.service.inference import Inference

BLACK = bytes(96 * 96 * 3)


def spied_policy():
    """Return a policy, and the mean applied action that its agent gets at each decision."""
    policy, seen = load_policy(), []
    observe = policy.agent.observe

    def spy(frames, actions, first, last):
        seen.append(None if first else round(float(actions[0, 1]), 3))
        return observe(frames, actions, first, last)

    policy.agent.observe = spy
    return policy, seen


def test_the_agent_hears_of_every_action_even_if_it_joins_late_or_frames_are_dropped():
    policy, seen = spied_policy()
    inference, actions = Inference(policy), [(0, gas, 0) for gas in np.arange(12) / 20]
    for number, (start, stop) in enumerate([(0, 5), (5, 6), (6, 12)]):
        inference.answer(Frame(number, BLACK, start == 0, tuple(actions[start:stop])))
    assert seen == [None, 0.075, 0.275, 0.475]


def test_a_new_policy_takes_over_only_while_the_car_is_at_the_start():
    policies, seen = zip(*(spied_policy() for _ in range(3)), strict=True)
    inference = Inference(policies[0])
    inference.answer(Frame(0, BLACK, True))
    for number in 1, 2:
        inference.newest = policies[number]
        inference.answer(Frame(number, BLACK, False, ((0, 0.5, 0),) * 4))
    inference.answer(Frame(3, BLACK, True))
    assert seen == ([None], [None, 0.5, 0.5], [None])
