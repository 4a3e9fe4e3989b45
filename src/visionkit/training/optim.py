"""Parameter groups, learning-rate schedules and weight averaging."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from visionkit.blocks import Backbone


@dataclass(frozen=True)
class Triangle:
    """LFSS's schedule: from `low` of the rate up to all of it at `peak` of the run, and back."""

    low: float = 0.01
    peak: float = 0.5

    def __call__(self, progress: float, epochs: float) -> float:
        height = progress / self.peak if progress < self.peak else (1 - progress) / (1 - self.peak)
        return self.low + (1 - self.low) * height


@dataclass(frozen=True)
class Cosine:
    """YOLOv7's schedule: a cosine down to `final` of the rate. Warm-up ends by `warmup_share` of even a short run."""

    final: float = 0.2
    warmup_epochs: float = 3
    warmup_share: float = 0.1

    def __call__(self, progress: float, epochs: float) -> float:
        warm = max(epochs / self.warmup_epochs, progress / self.warmup_share) if self.warmup_epochs else 1
        return min(warm, 1) * (self.final + (1 - self.final) * (1 + math.cos(math.pi * progress)) / 2)


@dataclass(frozen=True)
class Recipe:
    """How a network is optimised.

    Args:
        algorithm: A torch optimizer with all but its parameters filled in.
        schedule: The share of the rate, from the share of the run and the number of epochs that have passed.
        backbone_rate: The share of the rate for pretrained weights, and those from `init=`.
        frozen: So many of a pretrained backbone's first stages are not trained. They are the slowest, and the most
            general.
        decay_all: Whether weight decay also acts on biases, norms and learned vectors.
        ema: The final decay of the weight average that is validated and saved, or 0 for none.
        ema_ramp: The decay after n steps is ema · (1 − e^(−n/ema_ramp)).
        recalibrate: Before each validation, batch norm's statistics are measured afresh on the epoch's last so many
            batches. Running statistics lag the weights, which a very deep network in a very short run cannot bear.
    """

    algorithm: Callable[..., torch.optim.Optimizer]
    schedule: Callable[[float, float], float] = Cosine()
    backbone_rate: float = 1.0
    frozen: int = 0
    decay_all: bool = False
    ema: float = 0.0
    ema_ramp: float = 2000
    recalibrate: int = 0

    def freeze(self, network: nn.Module) -> None:
        for module in network.modules():
            if isinstance(module, Backbone) and module.pretrained:
                module.freeze(self.frozen)

    def optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        """Each group's "peak_lr" is the rate that the schedule takes a share of. "fresh" weights began at random."""
        backbones = [module for module in network.modules() if isinstance(module, Backbone)]
        pretrained = {parameter for backbone in backbones for parameter in backbone.pretrained_parameters()}
        pretrained |= {network.get_parameter(name) for name in getattr(network, "inherited", ())}
        groups: dict[tuple[bool, bool], dict[str, Any]] = {}
        for name, parameter in network.named_parameters():
            decays = self.decay_all or (parameter.ndim > 1 and name.endswith("weight"))
            group = groups.setdefault((parameter in pretrained, decays), {} if decays else {"weight_decay": 0.0})
            group.setdefault("params", []).extend([parameter] * parameter.requires_grad)
        optimizer = self.algorithm(list(groups.values()))
        for (slow, decays), group in zip(groups, optimizer.param_groups, strict=True):
            group["peak_lr"] = group["lr"] * (self.backbone_rate if slow else 1)
            group["fresh"] = decays and not slow
        return optimizer


class WeightAverage(nn.Module):
    """An exponential moving average of a network's weights and batch-norm statistics."""

    def __init__(self, network: nn.Module, decay: float, ramp: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.decay, self.ramp = decay, ramp

    @torch.no_grad()
    def update(self, network: nn.Module, steps: int) -> None:
        ours, theirs = (
            [x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()]
            for module in (self.network, network)
        )
        torch._foreach_lerp_(ours, theirs, 1 - self.decay * (1 - math.exp(-steps / self.ramp)))


@torch.no_grad()
def recalibrate(network: nn.Module, batches: Iterable[Sequence[Tensor]]) -> None:
    """Replace batch norm's running statistics by their means over these batches of the network's inputs."""
    training = network.training
    norms = {m: m.momentum for m in network.train().modules() if isinstance(m, _BatchNorm) and m.training}  # not frozen
    network.train(training)
    for norm in norms:
        norm.train()
    for count, inputs in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / count
        network(*inputs)
    for norm, momentum in norms.items():
        norm.momentum, norm.training = momentum, network.training
