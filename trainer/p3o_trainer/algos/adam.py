"""torch's Adam, without the second that `torch.optim.Adam` spends importing torch's compiler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam

_STATE = "exp_avg", "exp_avg_sq", "step"


class Adam(torch.optim.Optimizer):
    """It has one group of parameters. The overridden methods are those that cause the import."""

    def __init__(self, parameters: Sequence[nn.Parameter], rate: float) -> None:
        super().__init__(parameters, {"lr": rate, "fused": True})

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
        weights = [weight for weight in self._weights if weight.grad is not None]
        for weight in weights:
            if weight not in self.state:
                zeros = torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())
                self.state[weight] = dict(zip(_STATE, zeros, strict=True))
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
            lr=self.param_groups[0]["lr"],
            weight_decay=0,
            eps=1e-5,
            maximize=False,
        )

    @property
    def _weights(self) -> list[Any]:
        weights: list[Any] = self.param_groups[0]["params"]
        return weights
