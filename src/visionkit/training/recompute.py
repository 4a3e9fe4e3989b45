"""Gradient checkpointing: a block's inner activations are computed again in the backward pass, instead of kept."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

from visionkit.runtime.network import Network
from visionkit.training.averaging import batch_norms


@contextmanager
def recomputing(network: nn.Module) -> Iterator[None]:
    """A forward pass in this context trades time for memory. Gradients and statistics stay the same."""
    segments = set(network.segments() if isinstance(network, Network) else network.children())
    found: dict[str, nn.Module] = {}
    for path, module in network.named_modules():
        inside_another = path.startswith(tuple(f"{other}." for other in found))
        if module in segments and not inside_another and not isinstance(module, nn.ModuleList | nn.ModuleDict):
            found[path] = module
    for path, module in found.items():
        network.set_submodule(path, _Recomputed(module))
    try:
        yield
    finally:
        for path, module in found.items():
            network.set_submodule(path, module)


class _Recomputed(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, *inputs: Any, **options: Any) -> Any:
        contexts = nullcontext(), self._same_statistics()
        return checkpoint(self.block, *inputs, use_reentrant=False, context_fn=lambda: contexts, **options)

    @contextmanager
    def _same_statistics(self) -> Iterator[None]:
        """Batch norm has counted this batch once already."""
        momenta = batch_norms(self.block)
        for norm in momenta:
            norm.momentum = 0.0
        try:
            yield
        finally:
            for norm, momentum in momenta.items():
                norm.momentum = momentum
