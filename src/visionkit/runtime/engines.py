"""The engines that run a trained network. Each has the network's own `infer`, so no caller asks which it has."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visionkit.blocks import fold
from visionkit.errors import FileError, VisionkitError, require_choice
from visionkit.runtime.libraries import import_onnxruntime, import_openvino
from visionkit.runtime.machine import gains_from_bf16
from visionkit.runtime.network import infer
from visionkit.runtime.pipeline import Pipeline, to_arrays

ENGINES = ("torch", "compile", "openvino", "onnxruntime")
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SHORT_NAMES = {"32": "float32", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def precision_name(given: object, *valid: str) -> str:
    name = _SHORT_NAMES.get(str(given), str(given))
    require_choice("precision", name, valid or ("auto", *PRECISIONS))
    return name


def for_inference(network: nn.Module) -> nn.Module:
    """Fold the network in place, and drop the parts that only the loss needs."""
    for path in getattr(network, "training_only", ()):
        parent, _, name = path.rpartition(".")
        delattr(network.get_submodule(parent), name)
    return fold(network).requires_grad_(False)


class Engine(nn.Module):
    """`infer` takes (B, C, H, W) float32 tensors in 0..1, and returns what the network's does, in float32."""

    infer: Callable[..., Tensor]


class TorchEngine(Engine):
    """Takes the network over. `device_type` is the kind of device that the engine will be moved to."""

    def __init__(
        self,
        network: nn.Module,
        precision: str = "auto",
        device_type: str = "cpu",
        compiled: bool = False,
        pipeline: Pipeline[Any] | None = None,
    ) -> None:
        super().__init__()
        self.network = for_inference(network)
        if precision == "auto" and device_type == "cuda":
            precision = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
        elif precision == "auto":
            precision = "bfloat16" if device_type == "cpu" and gains_from_bf16(network) else "float32"
        self.dtype = PRECISIONS[precision]
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):  # once, where autocast would cast them at every call
                module.to(self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._infer: Callable[..., Tensor] = partial(infer, network, pipeline)
        if compiled:  # freezing packs the weights for the CPU's kernels
            self._infer = torch.compile(
                self._infer, options={"triton.cudagraphs" if device_type == "cuda" else "freezing": True}
            )

    @torch.no_grad()
    def infer(self, *inputs: Tensor) -> Tensor:
        with nullcontext() if self.dtype == torch.float32 else torch.autocast(inputs[0].device.type, self.dtype):
            return self._infer(*inputs)


class OnnxEngine(Engine):
    """ONNX Runtime on the CPU."""

    def __init__(self, path: Path, precision: str = "auto") -> None:
        super().__init__()
        if precision not in ("auto", "float32"):
            raise VisionkitError(f"engine=onnxruntime has no {precision}. It runs a file in that file's precision.")
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # decoding and writing need the cores
        try:
            self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no type
            raise FileError(path, "is damaged, or is not an ONNX model") from error
        self._names = [entry.name for entry in self._session.get_inputs()]

    def infer(self, *inputs: Tensor) -> Tensor:
        feed = dict(zip(self._names, to_arrays(inputs), strict=True))
        return torch.from_numpy(self._session.run(None, feed)[0])


class OpenVinoEngine(Engine):
    """OpenVINO on the CPU, for its own files and for ONNX. On its own it takes bfloat16 where the CPU has that.

    The first image size gets a graph of its own, on which a batch's images run side by side. That is a third faster
    for a camera or a clip. All other sizes share one general graph, since a graph takes seconds to build.
    """

    def __init__(self, path: Path, precision: str = "auto") -> None:
        super().__init__()
        self._model, self._threads = read_openvino(path), torch.get_num_threads()
        self._settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": self._threads, "ENABLE_CPU_PINNING": False}
        if precision != "auto":
            hints = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
            self._settings["INFERENCE_PRECISION_HINT"] = hints[precision]
        self._first_size: torch.Size | None = None
        self._queues: dict[tuple[bool, bool], Any] = {}

    def infer(self, *inputs: Tensor) -> Tensor:
        self._first_size = self._first_size or inputs[0].shape[2:]
        fixed, count = inputs[0].shape[2:] == self._first_size, len(inputs[0])
        if (kind := (fixed, fixed and count > 1)) not in self._queues:
            self._queues[kind] = self._compile(inputs if fixed else (), min(count, self._threads) if fixed else 1)
        queue, arrays = self._queues[kind], to_arrays(inputs)
        outputs: dict[int, np.ndarray] = {}
        queue.set_callback(lambda request, i: outputs.update({i: request.get_output_tensor().data.copy()}))
        for i in range(count):
            queue.start_async([x[i : i + 1] for x in arrays], i, share_inputs=True)
        queue.wait_all()
        return torch.from_numpy(np.concatenate([outputs[i] for i in range(count)]))

    def _compile(self, like: Sequence[Tensor], streams: int) -> Any:
        openvino, model = import_openvino(), self._model.clone()
        if like:
            model.reshape({i: [1, *x.shape[1:]] for i, x in enumerate(like)})
        compiled = openvino.Core().compile_model(model, "CPU", self._settings | {"NUM_STREAMS": streams})
        return openvino.AsyncInferQueue(compiled, streams)


def read_openvino(path: Path) -> Any:
    try:
        return import_openvino().Core().read_model(path)
    except RuntimeError as error:
        lost = path.suffix == ".xml" and not path.with_suffix(".bin").exists()
        raise FileError(path, f"needs {path.stem}.bin beside it" if lost else "is damaged, or is no model") from error
