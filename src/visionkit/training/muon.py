"""Muon (Jordan et al., 2024), for layers that start at random. In a short run it needs far fewer steps than AdamW."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

NARROWEST = 16  # a layer with fewer inputs or outputs, such as a head, is left to AdamW
MOMENTUM = 0.9
ADAMW_RMS = 0.2  # the usual size of an AdamW update, which is matched so that one learning rate serves both


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, rows, columns) → the same with all singular values near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """AdamW, except that the kernels in groups marked "use_muon" step along their orthogonalised momentum.

    torch's own Muon takes neither convolutions nor a second kind of parameter, and computes in bfloat16, which most
    CPUs only emulate.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.05,
        fused: bool = True,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "fused": fused})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            by_shape, others = defaultdict(list), []
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if group.get("use_muon") and weight.ndim > 1 and min(len(weight), weight[0].numel()) >= NARROWEST:
                    by_shape[weight.shape].append(weight)
                else:
                    others.append(weight)
            for weights in by_shape.values():
                self._muon(weights, group)
            self._adamw(others, group)
        return loss

    @torch.no_grad()
    def _muon(self, weights: list[Any], group: dict[str, Any]) -> None:
        """Weights of one shape go together, since many small products cost more than their arithmetic."""
        directions = []
        for weight in weights:
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            directions.append(weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM))
        steps = orthogonalise(torch.stack(directions).flatten(2))
        lr = group["lr"] * ADAMW_RMS * max(steps.shape[1:]) ** 0.5
        for weight, step in zip(weights, steps.unflatten(2, weights[0].shape[1:]), strict=True):
            weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(step, alpha=-lr)

    @torch.no_grad()
    def _adamw(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not (state := self.state[weight]):
                state["step"] = torch.zeros((), device=weight.device if group["fused"] else "cpu")
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weight), torch.zeros_like(weight)
        means, squares, steps = ([self.state[x][key] for x in weights] for key in ("exp_avg", "exp_avg_sq", "step"))
        options = {key: group[key] for key in ("lr", "weight_decay", "eps", "fused")}
        options["beta1"], options["beta2"] = group["betas"]
        adamw(weights, [x.grad for x in weights], means, squares, [], steps, amsgrad=False, maximize=False, **options)
