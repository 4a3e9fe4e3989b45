"""Gradient checkpointing: a block's inner activations are computed again in the backward pass, instead of kept."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from visionkit.runtime.network import Network


def checkpoint_gradients(network: Network) -> None:
    """Make each of the network's `segments` trade time for memory. Gradients and statistics stay the same."""
    for segment in network.segments():
        segment.forward = partial(_recomputed, segment)


def _recomputed(module: nn.Module, *inputs: Any) -> Any:
    forward = partial(type(module).forward, module)
    if not module.training:
        return forward(*inputs)
    return checkpoint(
        forward, *inputs, use_reentrant=False, context_fn=lambda: (nullcontext(), _same_statistics(module))
    )


@contextmanager
def _same_statistics(module: nn.Module) -> Iterator[None]:
    """Batch norm has counted this batch once already."""
    momenta = {norm: norm.momentum for norm in module.modules() if isinstance(norm, _BatchNorm)}
    for norm in momenta:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
