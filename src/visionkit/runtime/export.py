"""ONNX and OpenVINO files. Both come from one trace, and carry the model card."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from visionkit.errors import FileError, import_extra
from visionkit.runtime.engines import read_openvino
from visionkit.runtime.libraries import import_onnxruntime, import_openvino
from visionkit.runtime.model_file import CARD_KEY, ModelCard
from visionkit.runtime.network import infer
from visionkit.runtime.pipeline import Pipeline, to_arrays

_INPUTS = ["image", "depth"]
# What int8 covers. All else, such as box decoding and capsule routing, stays in floating point.
_INT8_TYPES = {"Convolution", "GroupConvolution", "MatMul", "Concat", "MaxPool"}


class _Inference(nn.Module):
    def __init__(self, network: nn.Module, pipeline: Pipeline[Any]) -> None:
        super().__init__()
        self.network, self.pipeline = network, pipeline

    def forward(self, *inputs: Tensor) -> Tensor:
        return infer(self.network, self.pipeline, *inputs)


def write_onnx(path: Path, network: nn.Module, pipeline: Pipeline[Any], card: ModelCard) -> None:
    """Trace a folded network's `infer`, for any batch and image size."""
    example = pipeline.example()
    onnx, names = import_extra("onnx", "onnx"), _INPUTS[: len(example)]
    axes = {name: {0: "batch", 2: "height", 3: "width"} for name in names}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Inference(network, pipeline).eval(),
            tuple(example),
            path,
            input_names=names,
            output_names=["output"],
            dynamic_axes=axes | {"output": {0: "batch"}},
            opset_version=18,
            dynamo=False,
        )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {CARD_KEY: card.to_json()})
    onnx.save(model, path)


def write_openvino(path: Path, source: Path, card: ModelCard, calibration: Sequence[Sequence[Tensor]] = ()) -> None:
    """Convert the ONNX file `source`. With `calibration` inputs, it becomes int8."""
    model = read_openvino(source)
    if calibration:
        nncf = import_openvino("nncf")
        nncf.set_log_level(logging.ERROR)
        ignored = [op.get_friendly_name() for op in model.get_ops() if not _suits_int8(op)]
        model = nncf.quantize(
            model,
            nncf.Dataset(calibration, to_arrays),
            subset_size=len(calibration),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.Scope(names=ignored, validate=False),
        )
    model.set_rt_info(card.to_json(), CARD_KEY)
    import_openvino().save_model(model, path, compress_to_fp16=False)


def _suits_int8(op: Any) -> bool:
    """Not the layers on one vector per image. They gain nothing, and on one thread OpenVINO fuses a chain of them
    into an int8 kernel that gives wrong results."""
    return op.get_type_name() in _INT8_TYPES and len(op.get_output_partial_shape(0)) != 2


def quantise_onnx(path: Path, calibration: Sequence[Sequence[Tensor]]) -> None:
    """Make the convolutions of an ONNX file int8, in place."""
    import_onnxruntime()
    from onnxruntime import quantization

    feeds = (dict(zip(_INPUTS, to_arrays(own), strict=False)) for own in calibration)
    logging.disable(logging.WARNING)  # it advises steps that serve other kinds of model
    try:
        quantization.quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            reduce_range=True,  # with 8-bit weights, sums overflow on CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
    finally:
        logging.disable(logging.NOTSET)


def read_export_card(path: Path) -> ModelCard:
    if path.suffix.lower() == ".xml":
        model = read_openvino(path)
        text = model.get_rt_info(CARD_KEY).astype(str) if model.has_rt_info(CARD_KEY) else ""
    else:
        onnx = import_extra("onnx", "onnx")
        try:
            text = {p.key: p.value for p in onnx.load(path, load_external_data=False).metadata_props}.get(CARD_KEY, "")
        except Exception as error:  # protobuf's, which is no dependency of ours
            raise FileError(path, "is damaged, or is not an ONNX model") from error
    return ModelCard.from_json(text, path)
