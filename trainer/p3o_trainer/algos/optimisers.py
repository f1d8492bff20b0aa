"""Adam, and Muon for hidden layers. torch's own classes take a second to import its compiler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_STATE = "exp_avg", "exp_avg_sq", "step"
_MUON_MOMENTUM = 0.85
_LEAST_HIDDEN_UNITS = 16
"""A layer with fewer outputs is an action or value layer, which Muon does not suit."""


class Adam(torch.optim.Optimizer):
    """Adam on one group of parameters. It overrides the methods that import the compiler.

    If `muon` is positive, the hidden layers' weights instead follow their orthogonalised momentum
    (Jordan et al., 2024), at that multiple of the rate.
    """

    def __init__(self, parameters: Sequence[Tensor], rate: float, muon: float = 0) -> None:
        super().__init__(parameters, {"lr": rate, "fused": True})
        self._muon = muon

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in self._weights:
            weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        state = {i: self.state[each] for i, each in enumerate(self._weights) if each in self.state}
        group = self.param_groups[0] | {"params": list(range(len(self._weights)))}
        return {"state": state, "param_groups": [group]}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate, weights = self.param_groups[0]["lr"], []
        for weight in self._weights:
            if weight.grad is None:
                continue
            if weight not in self.state:
                zeros = torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())
                self.state[weight] = dict(zip(_STATE, zeros, strict=True))
            if self._muon and weight.dim() > 1 and len(weight) >= _LEAST_HIDDEN_UNITS:
                self.state[weight]["step"] += 1
                muon_step(weight, weight.grad, self.state[weight]["exp_avg"], rate * self._muon)
            else:
                weights.append(weight)
        means, squares, steps = ([self.state[each][name] for each in weights] for name in _STATE)
        adam(
            weights,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0,
            eps=1e-5,
            maximize=False,
        )

    @property
    def _weights(self) -> list[Any]:
        weights: list[Any] = self.param_groups[0]["params"]
        return weights


def muon_step(
    weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float, iterations: int = 4
) -> None:
    """Update the momentum, and move the weight along its orthogonalised Nesterov direction."""
    direction = gradient.lerp(momentum.lerp_(gradient, 1 - _MUON_MOMENTUM), _MUON_MOMENTUM)
    weight.sub_(orthogonalised(direction, iterations), alpha=rate)


def orthogonalised(gradient: Tensor, steps: int = 5) -> Tensor:
    """Bring the singular values near 1 by Newton-Schulz steps. A vector is only normalised."""
    matrix: Tensor = gradient.reshape(len(gradient), -1) / (gradient.norm() + 1e-12)
    for _ in range(steps if min(matrix.shape) > 1 else 0):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix.view(gradient.shape)
