import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SMALL_LFSS, picture, root_of

import visionkit
from visionkit.detection import DetectionPipeline, YOLOv7
from visionkit.models import ModelFile
from visionkit.runtime.engines import OpenVinoEngine
from visionkit.runtime.export import difference, to_openvino
from visionkit.runtime.model_file import read_model, write_model
from visionkit.runtime.torch_engine import TorchEngine
from visionkit.saliency import LFSS, SaliencyPipeline

METRICS = {"sacs": "map50", "lfss": "s_measure"}


@pytest.mark.parametrize(
    "backbone", ["pvt_v2_b0", "convnext_atto", "edgenext_xx_small", "resnet18", "mobilenetv4_conv_small"]
)
@pytest.mark.parametrize("task", METRICS)
def test_each_family_of_backbones_trains_and_folds_in_both_tasks(task, backbone):
    torch.manual_seed(0)
    if task == "sacs":
        network = YOLOv7(2, width=0.05, depth=1, levels=3, backbone=backbone, pretrained=False)
    else:
        network = LFSS(**SMALL_LFSS | {"backbone": backbone, "position_tables": "pvt" in backbone})
    images = torch.rand(2, 3, 70, 100)
    sum(x.mean() for x in network(images) if torch.is_tensor(x)).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    expected = network.eval().infer(images)
    torch.testing.assert_close(TorchEngine(network, "float32").infer(images), expected, atol=1e-3, rtol=1e-3)
    assert not hasattr(network, network.training_only[0])


@pytest.mark.parametrize("task", [*METRICS, "lfss_lite"])
def test_the_architectures_export_for_other_sizes(task):
    torch.manual_seed(0)
    if task == "sacs":
        network, pipeline = (
            YOLOv7(1, 0.05, 1, exit_activation="mish", upsampling="bicubic"),
            DetectionPipeline(64, [], []),
        )
    else:
        lite = {"backbone": "edgenext_xx_small", "position_tables": False} if task == "lfss_lite" else {}
        network, pipeline = LFSS(**SMALL_LFSS | lite), SaliencyPipeline(64)
    engine = TorchEngine(network, "float32")
    assert difference(engine, OpenVinoEngine(to_openvino(engine.network, pipeline)), pipeline) < 1e-4


@pytest.mark.parametrize(
    ("settings", "pixels"),
    [
        ({"engine": "openvino", "precision": "fp32"}, 0.01),
        ({"precision": "bf16"}, 2),
    ],
    ids=str,
)
def test_engines_and_precisions_find_the_same_boxes(sacs_run, settings, pixels):
    frame = max(
        (root_of(sacs_run) / "images/val").iterdir(), key=lambda x: visionkit.load(sacs_run.dir).predict(x).count
    )
    plain, other = (visionkit.load(sacs_run.dir, **own).predict(frame) for own in ({}, settings))
    assert plain.count and np.abs(other.boxes - plain.boxes[0]).max(1).min() < pixels


def test_openvino_keeps_a_batchs_order_at_its_first_size_and_at_others(sacs_run, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    plain, other = (
        visionkit.load(sacs_run.dir, "cpu", engine=name, precision="fp32").engine for name in ("torch", "openvino")
    )
    torch.manual_seed(0)
    for batch, height in ((5, 64), (1, 64), (3, 96), (4, 64)):
        images = torch.rand(batch, 3, height, 96) * torch.rand(batch, 1, 1, 1)
        torch.testing.assert_close(other.infer(images), plain.infer(images), atol=1e-2, rtol=1e-3)


def test_the_compiled_engine_runs_one_graph(sacs_run, monkeypatch):
    graphs, compile_ = [], torch.compile
    # The C++ compiler would take minutes.
    monkeypatch.setattr(torch, "compile", lambda f, options: compile_(f, backend=lambda g, _: graphs.append(g) or g))
    plain, compiled = (visionkit.load(sacs_run.dir, engine=name).predict(picture(0)) for name in ("torch", "compile"))
    np.testing.assert_allclose(compiled.candidates.boxes, plain.candidates.boxes, atol=1e-3)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("words", "missing"), [(("export", "format=onnx"), "onnxruntime"), (("predict", "source=a.mp4"), "av")]
)
def test_a_missing_extra_is_named(words, missing, sacs_run, cli, monkeypatch):
    Path("a.mp4").touch()
    monkeypatch.setitem(sys.modules, missing, None)
    assert f"pip install {missing}" in cli(*words, f"weights={sacs_run.dir}").err
    assert not Path("runs").exists()


@pytest.mark.parametrize("engine", ["torch", "openvino"])
def test_outputs_that_are_not_finite_are_refused(engine, sacs_run, tmp_path):
    network = visionkit.load_network(sacs_run.dir)
    network.anchors.fill_(3e38)
    write_model(tmp_path / "model.safetensors", network, read_model(sacs_run.dir / "model.safetensors")[0])
    with pytest.raises(visionkit.VisionkitError, match="output is not finite"):
        visionkit.load(tmp_path, engine=engine).predict(picture(0))


def test_only_a_long_job_is_converted_to_openvino(sacs_run):
    model = ModelFile.open(sacs_run.dir)
    assert [type(model.engine(images=n)) for n in (100, 100_000)] == [TorchEngine, OpenVinoEngine]


def test_no_telemetry_package_is_loaded():
    program = """
import json, os, sys
from visionkit.runtime.libraries import import_onnxruntime, import_openvino
import_openvino("nncf"), import_openvino(), import_onnxruntime()
print(json.dumps([os.environ["ORT_DISABLE_TELEMETRY"], [n for n, m in sys.modules.items() if m and "vino_tele" in n]]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout.splitlines()[-1]) == ["1", []]


SIGNALLED = """
import gc, signal, torch
from visionkit.runtime.engines import OpenVinoEngine
from visionkit.runtime.export import quantise_openvino, to_openvino
from visionkit.saliency import SaliencyPipeline

image = torch.rand(1, 3, 64, 64)
model = to_openvino(torch.nn.Conv2d(3, 1, 3, padding=1), SaliencyPipeline(64, depth=False))
engines = [OpenVinoEngine(model), OpenVinoEngine(quantise_openvino(model, [[image]] * 2))]
assert all(engine.infer(image).shape == (1, 1, 64, 64) for engine in engines)
while engines:
    del engines[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""


def test_a_signal_is_handled_after_openvino_models_are_gone():
    assert subprocess.run([sys.executable, "-c", SIGNALLED], capture_output=True).stdout.endswith(b"handled\n")
