"""Muon (Jordan et al., 2024), for layers that start at random. In a short run it needs far fewer steps than AdamW."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

NARROWEST = 16  # a layer with fewer inputs or outputs, such as a head, is left to AdamW
MOMENTUM = 0.9
ADAMW_RMS = 0.2  # the usual size of an AdamW update, which is matched so that one rate serves both


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, rows, columns) → the same with all singular values near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.AdamW):
    """AdamW, except that the kernels in groups marked "fresh" step along their orthogonalised momentum.

    torch's own Muon takes neither convolutions nor a second kind of parameter, and computes in bfloat16, which most
    CPUs only emulate.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._step_supports_amp_scaling = False  # so that a gradient scaler skips a step that has overflowed

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"] if group.get("fresh") else ():
                if weight.grad is not None and weight.ndim > 1 and min(len(weight), weight[0].numel()) >= NARROWEST:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update(weights, group)
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        """Weights of one shape go together, since many small products cost more than their arithmetic."""
        directions = []
        for weight in weights:
            state, gradient, weight.grad = self.state[weight], weight.grad, None  # which hides it from AdamW
            if not state:
                state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))  # AdamW's loader wants a step
            directions.append(torch.lerp(gradient, state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM))  # type: ignore[arg-type]
        steps = orthogonalise(torch.stack(directions).flatten(2))
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        rate = group["lr"] * ADAMW_RMS * max(steps.shape[1:]) ** 0.5
        torch._foreach_add_(weights, steps.unflatten(2, weights[0].shape[1:]).unbind(), alpha=-rate)
