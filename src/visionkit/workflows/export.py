"""`visionkit export`: a model as ONNX or OpenVINO, checked against the torch model."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.files import replacing, write_json
from visionkit.models import ModelFile
from visionkit.reports.terminal import say, show_table
from visionkit.runtime import export as convert
from visionkit.runtime.engines import Engine, OnnxEngine, OpenVinoEngine, precision_name
from visionkit.runtime.libraries import import_onnxruntime, import_openvino
from visionkit.runtime.pipeline import Pipeline
from visionkit.runtime.torch_engine import TorchEngine
from visionkit.tasks import get_task
from visionkit.workflows.datasets import announce, read_split_index
from visionkit.workflows.folders import claim
from visionkit.workflows.runs import Run


def export(
    *overrides: str,
    weights: str | Path | None = None,
    format: Literal["onnx", "openvino"] | None = None,
    precision: Literal["float32", "int8"] | None = None,
    dataset: str | Mapping[str, Any] | None = None,
    calibration_images: int | None = None,
    size: int | None = None,
    threshold: float | None = None,
    code: str | Path | Sequence[str | Path] | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    trainer: str | Mapping[str, Any] | None = None,
    output: str | Path | None = None,
) -> Run:
    """Write model.onnx or model.xml, which `visionkit.load` opens. `run.summary` says how it compares with torch."""
    config = compose("export", Arguments.parse(overrides, locals()))
    require_choice("format", require(config, "format", "onnx|openvino"), ("onnx", "openvino"))
    config["precision"] = precision_name(config["precision"], "float32", "int8")
    if config["format"] == "onnx":
        import_onnxruntime()
    else:
        import_openvino("nncf" if config["precision"] == "int8" else "openvino")
    with claim(config) as run, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        summary = _export(config, Path(scratch))
        run.save_config(config)
        for file in sorted(Path(scratch).iterdir()):  # model.bin before model.xml
            with replacing(run.dir / file.name) as partial:
                shutil.copyfile(file, partial)
        write_json(run.dir / "summary.json", summary)
    say(f"See {run.dir / summary['file']}")
    return run


def _export(config: Config, folder: Path) -> dict[str, Any]:
    """Write the files into `folder`, and return the summary."""
    weights, int8, is_onnx = (
        require(config, "weights", "FILE"),
        config["precision"] == "int8",
        config["format"] == "onnx",
    )
    model = ModelFile.open(weights, config["code"], size=config["size"], threshold=config["threshold"])
    config["task"], pipeline = model.card.task, model.pipeline()
    original, path = TorchEngine(model.network(), pipeline=pipeline), folder / f"model.{'onnx' if is_onnx else 'xml'}"
    calibration, samples = _data(config, model) if int8 else ([], [])

    if is_onnx:
        say("Tracing the network for every image size. This takes from half a minute to several.")
        convert.write_onnx(path, original.network, pipeline)
        difference = _checked(original, OnnxEngine(path), pipeline)
        if int8:
            convert.quantise_onnx(path, calibration)
        convert.finish_onnx(path, pipeline, model.card)
    else:
        graph = convert.to_openvino(original.network, pipeline)
        difference = _checked(original, OpenVinoEngine(graph), pipeline)
        if int8:
            graph = convert.quantise_openvino(graph, calibration)
        convert.write_openvino(path, graph, pipeline, model.card)

    summary = {"file": path.name, "precision": config["precision"], "difference": difference}
    if int8:
        summary["scores"] = _scores(config, original, ModelFile.open(path).engine(), pipeline, samples)
        say(f"int8 was calibrated on {len(calibration)} images, and scored on {len(samples)} {samples[0].split} ones:")
        show_table(summary["scores"])
    return summary


def _checked(original: TorchEngine, exported: Engine, pipeline: Pipeline[Any]) -> float:
    difference = convert.difference(original, exported, pipeline)
    if not difference <= convert.TOLERANCE:
        raise VisionkitError(f"The export differs from the torch model by {difference:.2g}, so it was not kept.")
    say(f"In float32, the export is within {difference:.1g} of the torch model.")
    return difference


def _data(config: Config, model: ModelFile) -> tuple[list[list[Tensor]], list[Any]]:
    """Inputs to calibrate on, and other samples to score on."""
    if not config["dataset"]["root"]:
        raise VisionkitError("precision=int8 needs dataset.root=DIR, whose images set the range of each layer.")
    index, pipeline = read_split_index(config, model.card.seen), model.pipeline()
    announce(index)
    index.adapt(pipeline)
    samples = index.split("val") or index.split("test") or index.samples
    pool = index.split("train") or samples
    chosen = np.random.default_rng(0).permutation(len(pool))[: config["calibration_images"]]
    dataset = get_task(config["task"]).data_module_type.dataset_type(pool, pipeline)
    return [[x[None] for x in dataset[position][:-1]] for position in chosen.tolist()], samples


def _scores(config: Config, before: Engine, after: Engine, pipeline: Pipeline[Any], samples: list[Any]) -> list[Any]:
    from visionkit.workflows.trainer import make_trainer, quiet_lightning, score_sets  # Lightning is slow to import

    rows = []
    with quiet_lightning():
        trainer = make_trainer(config, accelerator="cpu", precision="32-true", logger=False, enable_checkpointing=False)
        sets, quantised = (score_sets(trainer, config, engine, pipeline, samples) for engine in (before, after))
    for name in sets:
        for key in get_task(config["task"]).table_metrics:
            old, new = sets[name].metrics[key], quantised[name].metrics[key]
            rows.append({"metric": f"{name} {key}".strip(), "float32": old, "int8": new, "change": new - old})
    return rows
