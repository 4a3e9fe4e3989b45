"""A folded network as an ONNX or OpenVINO model, for any batch and image size."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from visionkit.errors import VisionkitError, import_extra
from visionkit.runtime.engines import Engine
from visionkit.runtime.export_file import metadata, seal
from visionkit.runtime.libraries import import_onnxruntime, import_openvino, openvino_core
from visionkit.runtime.model_file import ModelCard
from visionkit.runtime.network import Network, infer
from visionkit.runtime.pipeline import Pipeline, to_array

TOLERANCE = 2e-3  # of an output's difference, over 1 + its size
OPSET = 18
_INPUTS = ["image", "depth"]
# What int8 covers. All else, such as box decoding and capsule routing, stays in floating point.
_INT8_TYPES = {"Convolution", "GroupConvolution", "MatMul", "Concat", "MaxPool"}


class _Inference(nn.Module):
    def __init__(self, network: nn.Module, pipeline: Pipeline[Any]) -> None:
        super().__init__()
        self.network, self.pipeline = network, pipeline

    def forward(self, image: Tensor, depth: Tensor | None = None) -> Tensor:
        return infer(self.network, self.pipeline, *([image] if depth is None else [image, depth]))


def _noise(network: nn.Module, pipeline: Pipeline[Any], batch: int, size: tuple[int, int]) -> tuple[Tensor, ...]:
    """Inputs of about this size. A plain module may need sides that its strides divide."""
    if not isinstance(network, Network):
        size = size[0] + -size[0] % 64, size[1] + -size[1] % 64
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.rand(batch, x.shape[1], *size, generator=generator) for x in pipeline.example())


@contextmanager
def _converting(form: str) -> Iterator[None]:
    """The converters warn and advise about their own workings, and their errors share no type."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "nncf"))}
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    except VisionkitError:
        raise
    except Exception as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise VisionkitError(f"The network could not be converted to {form}: {cause}") from error
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def difference(original: Any, exported: Engine, pipeline: Pipeline[Any]) -> float:
    """An export's largest relative difference from a `TorchEngine`, at two batch sizes and shapes."""
    probes = pipeline.example(), _noise(original.network, pipeline, 2, (100, 139))
    pairs = [(original.infer(*inputs), exported.infer(*inputs)) for inputs in probes]
    return max(float(((a - b).abs() / (1 + a.abs())).max()) if a.shape == b.shape else np.inf for a, b in pairs)


def write_onnx(path: Path, network: nn.Module, pipeline: Pipeline[Any]) -> None:
    """The network's `infer`, through torch.export. `finish_onnx` makes the file an export."""
    import_extra("onnxscript", "onnx")
    example, free = _noise(network, pipeline, 2, (150, 200)), torch.export.Dim.DYNAMIC
    names = _INPUTS[: len(example)]
    with _converting("ONNX"):
        # Left to capture the network itself, the ONNX exporter reasons about sides of 0 and 1, at twice the cost.
        shapes = [{0: free, 2: free, 3: free} for _ in names]
        captured = torch.export.export(_Inference(network, pipeline).eval(), example, dynamic_shapes=shapes)
        program = torch.onnx.export(
            captured, input_names=names, output_names=["output"], opset_version=OPSET, verbose=False
        )
        assert program
        shape = program.model.graph.inputs[0].shape
        assert shape
        program.rename_axes({str(shape[axis]): name for axis, name in ((0, "batch"), (2, "height"), (3, "width"))})
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # they hold the paths of this machine's source files
        program.save(path, external_data=False)


def finish_onnx(path: Path, pipeline: Pipeline[Any], card: ModelCard) -> None:
    """Add the pipeline's last steps, the card and the checksum to an ONNX file."""
    onnx = import_extra("onnx", "onnx")
    model = onnx.load(path)
    if tail := _tail(pipeline):
        tail = onnx.compose.add_prefix(tail, "finish/", rename_inputs=False, rename_outputs=False)
        model.graph.node.extend(tail.graph.node)
        model.graph.output.extend(tail.graph.output)
    onnx.helper.set_model_props(model, metadata(card))
    onnx.save(model, path)
    seal(path)


def _tail(pipeline: Pipeline[Any]) -> Any:
    if not (graph := pipeline.finishing_graph()):
        return None
    return import_extra("onnx", "onnx").parser.parse_model(f'<ir_version: 8, opset_import: ["": {OPSET}]> {graph}')


def to_openvino(network: nn.Module, pipeline: Pipeline[Any]) -> Any:
    """The network's `infer`, through OpenVINO's own converter, which is many times quicker than a way through ONNX."""
    openvino, example = import_openvino(), _noise(network, pipeline, 2, (150, 200))
    with _converting("OpenVINO"):
        shapes = [[-1, x.shape[1], -1, -1] for x in example]
        model = openvino.convert_model(_Inference(network, pipeline).eval(), example_input=example, input=shapes)
    model.output(0).set_names({"output"})
    return model


def write_openvino(path: Path, model: Any, pipeline: Pipeline[Any], card: ModelCard) -> None:
    """Save an OpenVINO model with the pipeline's last steps, the card and the checksum."""
    openvino, model = import_openvino(), model.clone()
    if tail := _tail(pipeline):
        steps = openvino_core().read_model(tail.SerializeToString())
        for user in steps.input(0).get_target_inputs():
            user.replace_source_output(model.get_results()[0].input_value(0))
        model.add_results(steps.get_results())
        model.validate_nodes_and_infer_types()
    for key, text in metadata(card).items():
        model.set_rt_info(text, key)
    openvino.save_model(model, path, compress_to_fp16=False)
    seal(path)


def _arrays(inputs: Sequence[Tensor]) -> list[np.ndarray]:
    return [np.ascontiguousarray(to_array(x)) for x in inputs]


def quantise_openvino(model: Any, calibration: Sequence[Sequence[Tensor]]) -> Any:
    """The model in int8."""
    nncf = import_openvino("nncf")
    ignored = [op.get_friendly_name() for op in model.get_ops() if not _suits_int8(op)]
    with _converting("int8"):
        return nncf.quantize(
            model,
            nncf.Dataset(calibration, _arrays),
            subset_size=len(calibration),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.Scope(names=ignored, validate=False),
        )


def _suits_int8(op: Any) -> bool:
    """Not the layers on one vector per image. They gain nothing, and on one thread OpenVINO fuses a chain of them
    into an int8 kernel that gives wrong results."""
    return op.get_type_name() in _INT8_TYPES and op.get_output_partial_shape(0).rank != 2


def quantise_onnx(path: Path, calibration: Sequence[Sequence[Tensor]]) -> None:
    """Make the convolutions of an ONNX file int8, in place."""
    import_onnxruntime()
    from onnxruntime import quantization

    feeds = (dict(zip(_INPUTS, _arrays(own), strict=False)) for own in calibration)
    with _converting("int8"):
        quantization.quant_pre_process(path, path, skip_optimization=True, skip_symbolic_shape=True)
        quantization.quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            reduce_range=True,  # with 8-bit weights, sums overflow on CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
