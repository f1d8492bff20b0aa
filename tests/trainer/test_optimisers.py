"""The optimiser is torch's Adam, with Muon for hidden layers if asked."""

from copy import deepcopy

import torch

from p3o_trainer.algos.optimisers import Adam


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


def test_muon_moves_a_hidden_layer_equally_in_every_direction():
    torch.manual_seed(0)
    hidden, output = torch.zeros(16, 64, requires_grad=True), torch.zeros(2, 16, requires_grad=True)
    hidden.grad = torch.randn(16, 64) * torch.linspace(1, 10, 16)[:, None]
    output.grad = torch.randn(2, 16)
    Adam([hidden, output], 0.1, muon=10).step()
    assert (torch.linalg.svdvals(hidden) - 1).abs().max() < 0.35
    assert (hidden * hidden.grad).sum() < 0
    torch.testing.assert_close(output, -0.1 * output.grad.sign(), atol=1e-3, rtol=0)
