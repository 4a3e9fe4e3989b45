"""Averages that outlast a step: of the weights, and batch norm's running statistics."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

_BATCH_NORMS = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm


def batch_norms(network: nn.Module) -> dict[Any, float | None]:
    """Each batch norm in the network, with its momentum."""
    return {module: module.momentum for module in network.modules() if isinstance(module, _BATCH_NORMS)}


class WeightAverage(nn.Module):
    """An exponential moving average of a network's weights and statistics, in `network`.

    After n steps its decay is decay · (1 − e^(−n/ramp)).
    """

    def __init__(self, network: nn.Module, decay: float, ramp: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.decay, self.ramp = decay, ramp
        self._followed: tuple[Any, ...] | None = _signature(network)  # None while steps are being averaged

    def follow(self, network: nn.Module, loaded: bool = False) -> None:
        """Start again from the network's weights if something other than `update` has changed them, such as a loop of
        the user's. `loaded` says that both have just been loaded."""
        before, self._followed = self._followed, _signature(network)
        if before and not loaded and before != self._followed and before[0] == self._followed[0]:
            self.network.load_state_dict(network.state_dict())

    def update(self, network: nn.Module, steps: int) -> None:
        ours, theirs = (
            [x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point()]
            for module in (self.network, network)
        )
        get_ema_multi_avg_fn(self.decay * (1 - math.exp(-steps / self.ramp)))(ours, theirs, None)
        self._followed = None


def _signature(network: nn.Module) -> tuple[Any, ...]:
    """The parameters' number types, and a sum of their bits, which is the same on any device."""
    parameters = [x.detach() for x in network.parameters()]
    return {x.dtype for x in parameters}, int(sum(x.float().view(torch.int32).sum() for x in parameters))


@torch.no_grad()
def recalibrate(network: nn.Module, batches: Iterable[Sequence[Tensor]]) -> None:
    """Replace batch norm's running statistics by their means over these batches of the network's inputs."""
    training = network.training
    norms = {norm: momentum for norm, momentum in batch_norms(network.train()).items() if norm.training}  # not frozen
    network.train(training)
    for norm in norms:
        norm.train()
    for count, inputs in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / count
        network(*inputs)
    for norm, momentum in norms.items():
        norm.momentum, norm.training = momentum, network.training
