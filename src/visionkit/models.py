"""`visionkit.load`: one of our model files, an official one, or an export, ready to predict."""

from __future__ import annotations

import importlib.util
import tempfile
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionkit.errors import FileError, VisionkitError, require_choice
from visionkit.media.files import existing
from visionkit.runtime.engines import ENGINES, Engine, OnnxEngine, OpenVinoEngine, precision_name
from visionkit.runtime.export_file import read_export_card
from visionkit.runtime.machine import find_device, thread_count
from visionkit.runtime.model_file import Code, ModelCard, read_model, require_finite
from visionkit.runtime.pipeline import Pipeline
from visionkit.runtime.predictor import Predictor
from visionkit.tasks import get_task

if TYPE_CHECKING:  # an export predicts without torch, so all that needs it is imported where it is used
    from torch import Tensor, nn

# Input pixels for each thread, from which OpenVINO's speed repays converting the network.
LONG_JOB = 30_000_000
_EXPORTS = {".onnx": ("onnxruntime", "openvino"), ".xml": ("openvino",)}  # the engines for each, its default first


def load(
    weights: str | Path,
    device: str = "auto",
    network: nn.Module | type[nn.Module] | None = None,
    engine: str = "auto",
    precision: str = "auto",
    size: int | None = None,
    threshold: float | None = None,
    code: Code = (),
    depth_polarity: str | None = None,
) -> Predictor[Any]:
    """Open a model for prediction. This runs no code that you do not name, and downloads nothing.

    Args:
        weights: A model.safetensors, an export, the folder that holds either, or an official YOLOv7-E6E .pt file.
        device: auto, cpu or cuda.
        network: Your own network, if the model was trained with one: an instance or its class.
        engine: torch, compile, openvino or onnxruntime. By default torch, or the one that an export was made for.
        precision: float32, the default, or bfloat16 or float16, which are faster where the hardware has them.
        size: Another length for the input's longer side.
        threshold: Another score from which a detector counts boxes.
        code: The modules, .py files or classes that define a network or part of your own. They are imported.
        depth_polarity: near_bright or near_dark, for the depth maps that are given. By default it is inferred.
    """
    model = ModelFile.open(weights, code, size=size, threshold=threshold, depth_polarity=depth_polarity)
    return model.predictor(engine, precision, device, network)


def load_network(weights: str | Path, network: nn.Module | type[nn.Module] | None = None, code: Code = ()) -> nn.Module:
    """The whole network of a model file, in evaluation mode and not folded, to look inside or to build on."""
    model = ModelFile.open(weights, code)
    built: Any = model.network(network)
    built.card = model.card  # a Lightning module takes the classes, size and threshold from it
    return built


@dataclass
class ModelFile:
    """A model file of any kind. An export has no `weights`."""

    path: Path
    card: ModelCard
    weights: dict[str, Tensor] | None = None
    code: Code = ()

    @classmethod
    def open(cls, given: str | Path, code: Code = (), **settings: Any) -> ModelFile:
        """`settings` that are not None replace those of the file's pipeline."""
        if not 0 < (settings.get("threshold") or 1) <= 1:
            raise VisionkitError(f"threshold must be a score from 0 to 1, not {settings['threshold']}.")
        path = existing(given)
        if path.is_dir():
            names = [path / f"model{suffix}" for suffix in (".safetensors", *_EXPORTS)]
            path = existing(next((name for name in names if name.exists()), names[0]))
        if path.suffix.lower() == ".ckpt":
            raise FileError(path, "is a checkpoint. Give its run's folder, or use load_from_checkpoint(…).save(FILE)")
        if path.suffix.lower() in _EXPORTS:
            model = cls(path, read_export_card(path))
        elif path.suffix.lower() in (".pt", ".pth"):
            from visionkit.detection.network.official import read_official

            model = cls(path, *read_official(path))
            require_finite(model.tensors(), path)
        else:
            model = cls(path, *read_model(path))
        settings = {key: value for key, value in settings.items() if value is not None}
        if unknown := settings.keys() - {field.name for field in fields(get_task(model.card.task).pipeline_type)}:
            raise VisionkitError(f"{path} is a {model.card.task} model, which has no {min(unknown)}.")
        model.card = replace(model.card, pipeline={**model.card.pipeline, **settings})
        model.code = code
        return model

    def pipeline(self) -> Pipeline[Any]:
        try:
            return get_task(self.card.task).pipeline_type(**self.card.pipeline)
        except TypeError as error:
            raise FileError(self.path, "is not a visionkit model") from error

    def tensors(self) -> dict[str, Tensor]:
        if self.weights is None:
            raise FileError(
                self.path, "is an export, which can only predict. Give the model.safetensors that it came from"
            )
        return self.weights

    def network(self, own: nn.Module | type[nn.Module] | None = None) -> nn.Module:
        from visionkit.runtime.building import build_network, load_weights

        weights, network_type = self.tensors(), get_task(self.card.task).network_type
        try:
            network = build_network(self.card, network_type, own, self.code)
            load_weights(network, weights)
        except (TypeError, ValueError, RuntimeError) as error:
            raise FileError(self.path, f"does not fit the network: {' '.join(str(error).split())[:200]}") from error
        return network.eval()

    def engine(
        self,
        name: str = "auto",
        precision: str = "auto",
        device_type: str = "cpu",
        own: nn.Module | type[nn.Module] | None = None,
        images: int = 0,
    ) -> Engine:
        """An engine on the CPU, made ready for a device of `device_type`, and for so many `images` if that is known."""
        name, fitting = {"onnx": "onnxruntime"}.get(name, name), _EXPORTS.get(self.path.suffix.lower(), ENGINES)
        require_choice(f"engine for {self.path.name}:", name, ("auto", *fitting))
        if precision == "int8":
            raise VisionkitError(
                "int8 needs calibration: visionkit export format=openvino precision=int8 dataset.root=DIR"
            )
        precision = precision_name(precision)
        if self.weights is None:
            return (OpenVinoEngine if "openvino" in (name, fitting[0]) else OnnxEngine)(self.path, precision)

        from visionkit.runtime.export import TOLERANCE, difference, to_openvino, write_onnx
        from visionkit.runtime.torch_engine import TorchEngine, for_inference

        network, pipeline = self.network(own), self.pipeline()
        ours = own is None and not self.code  # other code may branch on values, which no recorded graph follows
        long_job = images * pipeline.size**2 >= LONG_JOB * thread_count()
        if name == "auto" and ours and long_job and device_type == "cpu" and importlib.util.find_spec("openvino"):
            original = TorchEngine(self.network(), pipeline=pipeline)
            with suppress(VisionkitError):  # nobody asked for OpenVINO, so torch serves a network that it cannot run
                converted = to_openvino(original.network, pipeline)
                if difference(original, OpenVinoEngine(converted), pipeline) <= TOLERANCE:
                    return OpenVinoEngine(converted, precision)
        if name == "openvino":
            return OpenVinoEngine(to_openvino(for_inference(network), pipeline), precision)
        if name == "onnxruntime":
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                write_onnx(Path(folder, "model.onnx"), for_inference(network), pipeline)
                return OnnxEngine(Path(folder, "model.onnx"), precision)
        compiled = name == "compile"
        return TorchEngine(network, precision, device_type, compiled, pipeline, graphs=compiled)

    def predictor(
        self, engine: str, precision: str, device: str, own: nn.Module | type[nn.Module] | None = None, images: int = 0
    ) -> Predictor[Any]:
        if self.weights is None or engine in ("openvino", "onnxruntime", "onnx"):
            if str(device) not in ("auto", "cpu"):
                raise VisionkitError(
                    "OpenVINO and ONNX Runtime run on the CPU here. For a GPU, use engine=torch or compile."
                )
            return Predictor(self.engine(engine, precision, "cpu", own), self.pipeline())

        from torch import nn

        found = find_device(device)
        built = self.engine(engine, precision, found.type, own, images)
        return Predictor(built.to(found) if isinstance(built, nn.Module) else built, self.pipeline(), found)
