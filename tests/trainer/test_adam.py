"""Our optimiser is torch's Adam."""

from copy import deepcopy

import torch

from p3o_trainer.algos.adam import Adam


def test_it_takes_torchs_steps_and_continues_from_torchs_state():
    torch.manual_seed(0)
    theirs, inputs = torch.nn.Linear(3, 2), torch.randn(5, 3)
    ours = deepcopy(theirs)
    usual = torch.optim.Adam(theirs.parameters(), 0.1, eps=1e-5, fused=True)
    adam = Adam(list(ours.parameters()), 0.1)
    for step in range(6):
        if step == 3:
            adam = Adam(list(ours.parameters()), 0.1)
            state = deepcopy(usual.state_dict()["state"])
            adam.load_state_dict(adam.state_dict() | {"state": state})
        for layer, optimiser in ((theirs, usual), (ours, adam)):
            optimiser.zero_grad()
            layer(inputs).square().sum().backward()
            optimiser.step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
        torch.testing.assert_close(adam.state_dict()["state"], usual.state_dict()["state"])
