"""The engines that run a trained network, so that no caller asks which it has. Those here need no torch."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from visionkit.errors import FileError, VisionkitError, require_choice
from visionkit.runtime.libraries import import_onnxruntime, import_openvino, openvino_core
from visionkit.runtime.machine import thread_count
from visionkit.runtime.pipeline import to_array

if TYPE_CHECKING:
    from torch import Tensor

ENGINES = ("torch", "compile", "openvino", "onnxruntime")
PRECISIONS = ("float32", "bfloat16", "float16")
_SHORT_NAMES = {"32": "float32", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def precision_name(given: object, *valid: str) -> str:
    """The default, "auto", is float32 everywhere, so that every command and machine gives the same answers."""
    name = _SHORT_NAMES.get(str(given), str(given))
    require_choice("precision", name, valid or ("auto", *PRECISIONS))
    return "float32" if name == "auto" else name


class Engine(ABC):
    """Runs a network's `infer`. Outputs are float32, and are refused unless they are finite."""

    precision: str

    @abstractmethod
    def infer(self, *inputs: Tensor) -> Tensor:
        """For (B, C, H, W) float32 tensors in 0..1."""

    @abstractmethod
    def run(self, *batches: np.ndarray) -> np.ndarray | Tensor:
        """For (B, H, W, C) arrays, as the pipeline prepares them."""

    def not_finite(self) -> VisionkitError:
        hint = "" if self.precision == "float32" else f", or it overflows in {self.precision}: try precision=float32"
        return VisionkitError(f"The model's output is not finite. Its file is damaged or its training diverged{hint}.")


class _ArrayEngine(Engine):
    @abstractmethod
    def _forward(self, inputs: list[np.ndarray]) -> np.ndarray: ...

    def infer(self, *inputs: Tensor) -> Tensor:
        import torch

        return torch.from_numpy(self._checked([np.ascontiguousarray(to_array(x)) for x in inputs]))

    def run(self, *batches: np.ndarray) -> np.ndarray:
        planar = (np.ascontiguousarray(x.transpose(0, 3, 1, 2)) for x in batches)
        return self._checked([x / np.float32(255) if x.dtype == np.uint8 else x for x in planar])

    def _checked(self, inputs: list[np.ndarray]) -> np.ndarray:
        output = self._forward(inputs)
        if not np.isfinite(output).all():
            raise self.not_finite()
        return output


class OnnxEngine(_ArrayEngine):
    """ONNX Runtime on the CPU."""

    def __init__(self, path: Path, precision: str = "auto") -> None:
        self.precision = precision_name(precision)
        if self.precision != "float32":
            raise VisionkitError(f"engine=onnxruntime has no {precision}. It runs a file in that file's precision.")
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # decoding and writing need the cores
        try:
            self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no type
            raise FileError(path, "is damaged, or is not an ONNX model") from error
        self._names = [entry.name for entry in self._session.get_inputs()]

    def _forward(self, inputs: list[np.ndarray]) -> np.ndarray:
        return self._session.run(["output"], dict(zip(self._names, inputs, strict=True)))[0]


class OpenVinoEngine(_ArrayEngine):
    """OpenVINO on the CPU, for its own files, for ONNX files and for its models in memory.

    A batch's images run side by side, as one request each. The first image size gets a graph of its own, which is
    faster. All other sizes share one general graph, since a graph takes seconds to build.
    """

    def __init__(self, source: Path | Any, precision: str = "auto") -> None:
        model = read_openvino(source) if isinstance(source, Path) else source
        self._model = import_openvino().Model(model.get_results()[:1], model.get_parameters())  # without its NMS
        self.precision, self._threads = precision_name(precision), thread_count()
        self._settings: dict[str, Any] = {
            "INFERENCE_NUM_THREADS": self._threads,
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}[self.precision],
            "ENABLE_CPU_PINNING": False,
        }
        self._first_size: tuple[int, ...] | None = None
        self._graphs: dict[tuple[bool, bool], tuple[Any, list[Any]]] = {}  # each with its requests
        self._lock = threading.Lock()

    def _forward(self, inputs: list[np.ndarray]) -> np.ndarray:
        with self._lock:
            self._first_size = self._first_size or inputs[0].shape[2:]
            fixed, count = inputs[0].shape[2:] == self._first_size, len(inputs[0])
            if (kind := (fixed, count > 1)) not in self._graphs:
                self._graphs[kind] = self._compile(inputs if fixed else (), min(count, self._threads)), []
            graph, requests = self._graphs[kind]
            requests += [graph.create_infer_request() for _ in range(len(requests), count)]
            for i, request in enumerate(requests[:count]):
                request.start_async([x[i : i + 1] for x in inputs], share_inputs=True)
            for request in requests[:count]:
                request.wait()
            return np.concatenate([request.get_output_tensor().data for request in requests[:count]])

    def _compile(self, like: Sequence[np.ndarray], streams: int) -> Any:
        model = self._model.clone()
        if like:
            model.reshape({i: [1, *x.shape[1:]] for i, x in enumerate(like)})
        return openvino_core().compile_model(model, "CPU", self._settings | {"NUM_STREAMS": streams})


def read_openvino(path: Path) -> Any:
    try:
        return openvino_core().read_model(path)
    except RuntimeError as error:
        raise FileError(path, "is damaged, or is no model") from error
