"""`visionkit export`: a model as ONNX or OpenVINO, checked against the torch model."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.files import replacing, write_json
from visionkit.models import ModelFile
from visionkit.reports.terminal import say, show_table
from visionkit.runtime.engines import Engine, TorchEngine, precision_name
from visionkit.runtime.export import quantise_onnx, write_onnx, write_openvino
from visionkit.runtime.libraries import import_onnxruntime, import_openvino
from visionkit.runtime.pipeline import Pipeline, stack, to_inputs
from visionkit.tasks import get_task
from visionkit.workflows.datasets import announce, read_split_index
from visionkit.workflows.runs import Run, create_run, refuse_used

TOLERANCE = 2e-3  # of an output's difference, over 1 + its size


def export(*overrides: str) -> Run:
    """Write model.onnx or model.xml, which `visionkit.load` opens. `run.summary` says how it compares with torch."""
    config = compose("export", Arguments.parse(overrides))
    refuse_used(config["output"])
    require_choice("format", require(config, "format", "onnx|openvino"), ("onnx", "openvino"))
    int8, is_onnx = precision_name(config["precision"], "float32", "int8") == "int8", config["format"] == "onnx"
    import_onnxruntime() if is_onnx else import_openvino("nncf" if int8 else "openvino")
    model = ModelFile.open(require(config, "weights", "FILE"), size=config["size"], threshold=config["threshold"])
    config["task"], pipeline, original = (
        model.card.task,
        model.pipeline(),
        TorchEngine(model.network(), "float32", pipeline=model.pipeline()),
    )
    calibration, samples = _data(config, model) if int8 else ([], [])

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        onnx, xml = Path(scratch, "model.onnx"), Path(scratch, "model.xml")
        write_onnx(onnx, original.network, pipeline, model.card)
        path = onnx if is_onnx else xml
        if not is_onnx:
            write_openvino(xml, onnx, model.card)
        difference = _difference(original, ModelFile(path, model.card).engine(precision="float32"), pipeline)
        if not difference <= TOLERANCE:
            raise VisionkitError(f"The export differs from the torch model by {difference:.2g}, so it was not kept.")
        summary: dict[str, Any] = {
            "file": path.name,
            "precision": "int8" if int8 else "float32",
            "difference": difference,
        }
        if int8:
            quantise_onnx(onnx, calibration) if is_onnx else write_openvino(xml, onnx, model.card, calibration)
            summary["scores"] = _scores(config, original, ModelFile(path, model.card).engine(), pipeline, samples)
        run = create_run(config)
        for file in [onnx] if is_onnx else [xml.with_suffix(".bin"), xml]:
            with replacing(run.dir / file.name) as partial:
                shutil.copyfile(file, partial)
    write_json(run.dir / "summary.json", summary)
    say(f"In float32, the export is within {difference:.1g} of the torch model.")
    if int8:
        say(
            f"int8 was calibrated on {len(calibration)} images, and scored on {len(samples)} {samples[0].split} images:"
        )
        show_table(summary["scores"])
    say(f"See {run.dir / path.name}")
    return run


def _difference(original: Engine, exported: Engine, pipeline: Pipeline[Any]) -> float:
    """The largest relative difference, on the traced input and on noise of another batch size and shape."""
    traced = pipeline.example()
    noise = torch.Generator().manual_seed(0)
    other = [torch.rand(2, x.shape[1], 100, 139, generator=noise) for x in traced]
    pairs = [(original.infer(*inputs), exported.infer(*inputs)) for inputs in (traced, other)]
    return float(torch.stack([((a - b).abs() / (1 + a.abs())).max() for a, b in pairs]).max())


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
    loader = get_task(config["task"]).data_module_type([], [], pipeline).loader
    inputs = (pipeline.prepare(loader.frame(pool[position]))[1] for position in chosen)
    return [to_inputs(stack([own]), torch.device("cpu")) for own in inputs], samples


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
