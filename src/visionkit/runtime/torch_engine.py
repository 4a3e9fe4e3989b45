"""The engine that runs a network in torch, on a CPU or a GPU."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visionkit.blocks import fold
from visionkit.runtime.engines import Engine, precision_name
from visionkit.runtime.network import infer
from visionkit.runtime.pipeline import Pipeline, to_inputs

MOST_GRAPHS = 4  # each holds the activations of its shape in the GPU's memory


def for_inference(network: nn.Module) -> nn.Module:
    """Fold the network in place, and drop the parts that only the loss needs."""
    for path in getattr(network, "training_only", ()):
        parent, _, name = path.rpartition(".")
        delattr(network.get_submodule(parent), name)
    return fold(network).requires_grad_(False)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make float32 on a GPU mean float32. By default cuDNN rounds it to 10 bits."""
    cudnn, products = torch.backends.cudnn, torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with cudnn.flags(cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(products)


class TorchEngine(Engine, nn.Module):
    """Takes the network over. `device_type` is the kind of device that the engine will be moved to.

    `pipeline` decodes the output of a network that has no `infer`. With `graphs`, a GPU replays CUDA graphs.
    """

    def __init__(
        self,
        network: nn.Module,
        precision: str = "auto",
        device_type: str = "cpu",
        compiled: bool = False,
        pipeline: Pipeline[Any] | None = None,
        graphs: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.precision = for_inference(network), precision_name(precision)
        self.dtype = getattr(torch, self.precision)
        self.register_buffer("_on_device", torch.empty(0), persistent=False)
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):  # once, where autocast would cast them at every call
                module.to(self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._infer: Callable[..., Tensor] = partial(infer, network, pipeline)
        if compiled:  # freezing packs the weights for the CPU's kernels
            self._infer = torch.compile(self._infer, options={"freezing": device_type == "cpu"})
        if graphs and device_type == "cuda":
            self._infer = CudaGraphs(self._infer)

    @torch.inference_mode()
    def run(self, *batches: np.ndarray) -> Tensor:
        return self.infer(*to_inputs([*map(torch.from_numpy, batches)], self.get_buffer("_on_device").device))

    @torch.no_grad()
    def infer(self, *inputs: Tensor) -> Tensor:
        device = inputs[0].device.type
        with (
            without_tf32() if device == "cuda" else nullcontext(),
            nullcontext() if self.dtype == torch.float32 else torch.autocast(device, self.dtype, cache_enabled=False),
        ):
            output = self._infer(*inputs).float()
        if not output.sum().isfinite():
            raise self.not_finite()
        return output


class CudaGraphs:
    """Records a function's kernels for each shape that comes again, and then launches them all at once.

    Any thread may call it, whereas torch.compile's own CUDA graphs belong to the thread that recorded them.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._seen: set[Any] = set()
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    @torch.inference_mode()
    def __call__(self, *inputs: Tensor) -> Tensor:
        key = inputs[0].device, *(x.shape for x in inputs)
        with self._lock, torch.cuda.device(inputs[0].device):
            if key not in self._graphs:
                if key not in self._seen or len(self._graphs) == MOST_GRAPHS:
                    self._seen.add(key)
                    return self._function(*inputs)
                self._graphs[key] = self._record(inputs)
            graph, own_inputs, output = self._graphs[key]
            for own, given in zip(own_inputs, inputs, strict=True):
                own.copy_(given)
            graph.replay()
            return output.clone()

    def _record(self, inputs: Sequence[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
        graph, own_inputs, stream = torch.cuda.CUDAGraph(), [x.clone() for x in inputs], torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # cuBLAS and cuDNN set themselves up for each thread and stream
            self._function(*own_inputs)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = self._function(*own_inputs)
        return graph, own_inputs, output
